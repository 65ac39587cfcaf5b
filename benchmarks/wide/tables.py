"""Each kind of record in an ark: read, looked up, written and converted."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kaldiio_fast as kf

from ..harness import Bench
from .rows import Kind, Row, Run, plain, program, row


def native_value(kind: Kind) -> Callable[[Any], Any] | None:
    """Return what copies kaldi_native_io's value, where its next read would overwrite it."""
    if kind.native == "Wave":
        return lambda wave: (int(wave.sample_freq), wave.data.numpy()[0].copy())
    return np.array if kind.native.startswith(("FloatM", "FloatV", "DoubleM")) else None


def native_pairs(kind: Kind, rspecifier: str) -> Iterator[tuple[str, Any]]:
    import kaldi_native_io

    with getattr(kaldi_native_io, f"Sequential{kind.native}Reader")(rspecifier) as reader:
        if own := native_value(kind):
            yield from ((key, own(value)) for key, value in reader)
        else:
            yield from reader


def native_lookup(kind: Kind) -> Callable[[str], Any]:
    import kaldi_native_io

    table = getattr(kaldi_native_io, f"RandomAccess{kind.native}Reader")(f"scp:{kind.scp}")
    own = native_value(kind)
    return (lambda key: own(table[key])) if own else table.__getitem__


def _native_writing(kind: Kind, wspecifier: str, synced: tuple[str, ...] = ()) -> Run:
    import kaldi_native_io as native

    name, values = kind.native, kind.values
    if kind.compression_method:
        name, method = "CompressedMatrix", native.CompressionMethod.kSpeechFeature
        values = {key: (matrix, method) for key, matrix in values.items()}

    def write() -> None:
        with getattr(native, f"{name}Writer")(wspecifier) as writer:
            for key, value in values.items():
                if name == "Wave":
                    samples = native.FloatMatrix(value[1][None].astype(np.float32))
                    value = native.WaveData(value[0], samples)
                writer[key] = value
        for path in synced:  # as `create` does
            with open(path) as file:
                os.fsync(file.fileno())

    return write


def _fill(writer: Any, values: dict[str, Any]) -> None:
    with writer:
        for key, value in values.items():
            writer[key] = value


def _reading_rows(kind: Kind) -> Iterator[Row]:
    import omniio.kaldi as omniio

    name, ark, scp, keys, how = kind.name, kind.ark, kind.scp, kind.shuffled, kind.reading
    # omniio knows no unmarked kind, and its compressed matrices and text have other values.
    peer = None if kind.kind or kind.compression_method or kind.text else omniio
    of_ark = {"native": lambda: native_pairs(kind, f"ark:{ark}")}
    of_ark["omniio"] = peer and (lambda: peer.load_ark(ark))
    of_scp = {"native": lambda: native_pairs(kind, f"scp:{scp}")}
    of_scp["omniio"] = peer and (lambda: peer.load_scp_sequential(scp))
    by_key = {"native": lambda: map(native_lookup(kind), keys)}
    by_key["omniio"] = peer and (lambda: map(peer.load_scp(scp, max_cache_fd=4).__getitem__, keys))
    yield row(f"load_ark: {name}", lambda: kf.load_ark(ark, **how), **of_ark)
    yield row(f"prefetch: {name}", lambda: kf.prefetch(ark, **how), **of_ark)
    yield row(f"ReadHelper: {name}", lambda: iter(kf.ReadHelper(f"scp:{scp}", **how)), **of_scp)
    yield row(f"open: {name}", lambda: map(kf.open(scp, **how).__getitem__, keys), **by_key)
    yield row(f"load_scp: {name}", lambda: map(kf.load_scp(scp, **how).__getitem__, keys), **by_key)


def _writing_rows(kind: Kind, target: str) -> Iterator[Row]:
    import omniio.kaldi as omniio

    name, values, how, ark, scp = kind.name, kind.values, kind.writing, target, f"{target}.scp"
    spec = f"ark,scp{',t' if kind.text else ''}:{ark},{scp}"

    def written(_: None) -> Any:
        pairs = kf.load_scp_sequential(scp, **kind.reading)
        # Kaldi's text has only seven digits.
        return [(key, np.shape(value)) for key, value in pairs] if kind.text else plain(pairs)

    peers: dict[str, Run | None] = {"native": _native_writing(kind, spec)}
    if not (kind.kind or kind.compression_method or kind.text):
        peers["omniio"] = lambda: omniio.save_ark(ark, values, scp)
    synced = _native_writing(kind, spec, (ark, scp))
    saving = how | {"scp": scp, "text": kind.text}
    yield row(f"save_ark: {name}", lambda: kf.save_ark(ark, values, **saving), written, **peers)
    yield row(
        f"WriteHelper: {name}", lambda: _fill(kf.WriteHelper(spec, **how), values), written, **peers
    )
    yield row(
        f"create: {name}", lambda: _fill(kf.create(ark, **saving), values), written, native=synced
    )


def _converting_rows(kind: Kind, folder: str) -> Iterator[Row]:
    def converting(work: str, suffix: str, *flags: str, **how: Any) -> Row:
        target = f"{folder}/converted{suffix}"
        # Kaldi writes an ark under any name. It is synced, as ours is.
        copy = " ".join([str(kind.copier), *flags, 'ark:"$0" ark:"$1" && sync "$1"'])
        return row(
            f"convert {work}: {kind.name}",
            lambda: kf.convert(kind.ark, target, force=True, **kind.reading, **how),
            lambda _: plain(kf.load_ark(target)),
            Kaldi=program("sh", "-c", copy, kind.ark, target),
        )

    yield converting("to ark", ".ark")
    yield converting("to arkz", ".arkz")
    if kind.copier == "copy-feats":
        flags = "--compress=true", "--compression-method=2"
        yield converting("to CM", ".ark", *flags, compression_method=2)


def _small_calls(kinds: dict[str, Kind]) -> Iterator[Row]:
    import omniio.kaldi as omniio

    vectors = kinds["vectors"]
    table, lookup, keys = kf.open(vectors.scp), native_lookup(vectors), vectors.shuffled
    groups = [keys[first : first + 8] for first in range(0, min(len(keys), 2000), 8)]
    loop = lambda: ([lookup(key) for key in group] for group in groups)  # noqa: E731
    yield row("read_many of eight vectors", lambda: map(table.read_many, groups), native=loop)
    stacked = lambda: map(np.stack, loop())  # noqa: E731
    yield row("stack of eight vectors", lambda: map(table.stack, groups), native=stacked)
    with open(vectors.scp) as lines:
        locations = [line.split()[1] for line in lines]

    def in_stored_order(module: Any) -> Iterator[Any]:
        files: dict[str, Any] = {}
        yield from (module.load_mat(location, fd_dict=files) for location in locations)
        for file in files.values():
            file.close()

    work = "load_mat with fd_dict: vectors"
    yield row(work, lambda: in_stored_order(kf), omniio=lambda: in_stored_order(omniio))
    ours, theirs = kf.load_scp(vectors.scp), omniio.load_scp(vectors.scp)
    yield row("The keys of load_scp", lambda: list(ours), omniio=lambda: list(theirs))
    yield row(
        "`in` of load_scp",
        lambda: [k in ours for k in keys],
        omniio=lambda: [k in theirs for k in keys],
    )


def rows(bench: Bench, kinds: dict[str, Kind]) -> Iterator[Row]:
    for kind in kinds.values():
        yield from _reading_rows(kind)
        yield from _writing_rows(kind, bench.path("written.ark"))
        if kind.copier:
            yield from _converting_rows(kind, str(bench.folder))
    yield from _small_calls(kinds)
