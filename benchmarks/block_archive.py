"""The block archive beside gzip TFRecord and other ways to store features."""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kaldiio_fast as kf

from . import speech, tensorflow_peer
from .harness import (
    NATIVE,
    OURS,
    Bench,
    Pairs,
    check,
    consume,
    digest,
    drop_from_cache,
    each,
    in_new_process,
    markdown,
    optional,
    throughput,
)
from .random_access import hidden_share, lookups, shuffled

GZIP, LOSSY, MAX_ERROR = "gzip TFRecord", "arkz, max_error=1/64", 1 / 64
Stores = dict[str, tuple[str, Callable[[], Pairs]]]


def _write(path: str, corpus: speech.Corpus, **options: Any) -> str:
    with kf.create(path, **options) as table:
        for key, value in corpus.items():
            table[key] = value
    return path


def _sizes(bench: Bench, features: dict[str, list[Any]]) -> None:
    for (name, matrices), target in zip(features.items(), (0.85, 0.92, 0.94), strict=True):
        corpus = {f"utt{number:07d}": matrix for number, matrix in enumerate(matrices)}
        raw = speech.size_of(corpus)
        ours = os.path.getsize(_write(bench.path("size.arkz"), corpus))
        theirs = os.path.getsize(_write(bench.path("size.tfrecord.gz"), corpus))
        check(digest(kf.load_ark(bench.path("size.arkz"))) == digest(corpus.items()), name)
        work, beside = f"lossless size, {name}", f"{GZIP}, {theirs / raw:.3f}"
        bench.judge(work, f"{ours / raw:.3f}", beside, ours / theirs, "{:.3f}", at_most=target)


def _blobs(
    path: str, corpus: speech.Corpus, pack: Callable[[Any], bytes], unpack: Callable[[bytes], Any]
) -> tuple[str, Callable[[], Pairs]]:
    """A codec that has no container gets the cheapest one: its blobs in a row."""
    packed = {id(matrix): matrix for matrix in corpus.values()}
    blobs = {identity: pack(matrix) for identity, matrix in packed.items()}
    plan = [(key, len(blobs[id(matrix)]), matrix.shape) for key, matrix in corpus.items()]
    with open(path, "wb") as file:
        file.writelines(blobs[id(matrix)] for matrix in corpus.values())

    def read() -> Pairs:
        with open(path, "rb", buffering=0) as file:
            for key, size, shape in plan:
                yield key, unpack(file.read(size)).reshape(shape)

    return path, read


def _stores(bench: Bench, corpus: speech.Corpus) -> Stores:
    stores: Stores = {}
    for name, file, options in [
        ("arkz", "a.arkz", {}),
        (LOSSY, "lossy.arkz", {"max_error": MAX_ERROR}),
        ("ark", "a.ark", {}),
        ("CM ark", "cm.ark", {"compression_method": 2}),
    ]:
        path = _write(bench.path(file), corpus, **options)
        stores[name] = path, functools.partial(kf.load_ark, path)
    path = stores["arkz"][0]
    stores["arkz, two threads"] = path, functools.partial(kf.prefetch, path, threads=2)
    if blosc := optional("blosc2"):
        options = {"codec": blosc.Codec.LZ4HC, "clevel": 5, "typesize": 4, "nthreads": 1}
        stores["Blosc2"] = _blobs(
            bench.path("blosc"),
            corpus,
            lambda matrix: blosc.compress2(matrix, **options),
            lambda blob: np.frombuffer(blosc.decompress2(blob, nthreads=1), np.float32),
        )
    if lilcom := optional("lilcom"):
        pack = functools.partial(lilcom.compress, tick_power=-5)
        unpack = lilcom.decompress
        stores["lilcom"] = _blobs(bench.path("lilcom"), corpus, lambda m: pack(m.copy()), unpack)
    return stores


def _inflate(path: str) -> Iterator[bytes]:
    codec = zlib.decompressobj(31)
    with open(path, "rb") as file:
        while data := file.read(1 << 18):
            yield codec.decompress(data)


def _largest_error(name: str, pairs: Pairs, corpus: speech.Corpus) -> float:
    errors = {key: float(np.abs(value - corpus[key]).max()) for key, value in pairs}
    check(errors.keys() == corpus.keys(), name)
    allowed = {LOSSY: MAX_ERROR, "lilcom": 1.01 * MAX_ERROR, "CM ark": np.inf}.get(name, 0)
    check(max(errors.values()) <= allowed, name)
    return max(errors.values())


def _plot(path: Path, points: dict[str, tuple[float, float, float, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 5), layout="constrained")
    for axes, column, title in zip(
        figure.subplots(1, 2, sharey=True), (2, 3), ("Warm cache", "Cold cache"), strict=True
    ):
        for number, (name, point) in enumerate(points.items()):
            marker = "^" if point[1] else "o"
            axes.scatter(point[0], point[column], 70, f"C{number}", marker=marker, label=name)
        axes.set(title=title, xlabel="size over float32", yscale="log", xlim=(0, 1.08))
        axes.set(ylabel="GB/s decoded")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside right", title="triangles are lossy"
    )
    figure.savefig(path, dpi=90)


def _reading(bench: Bench, corpus: speech.Corpus) -> None:
    raw, stores = speech.size_of(corpus), _stores(bench, corpus)
    if optional("tensorflow"):
        for name, compression in ((GZIP, "GZIP"), ("plain TFRecord", "")):
            stores[name] = tensorflow_peer.best_store(bench.path(name), corpus, compression)

    def files(name: str) -> list[Path]:
        path = Path(stores[name][0])
        return sorted(path.iterdir()) if path.is_dir() else [path]

    errors = {name: _largest_error(name, read(), corpus) for name, (_, read) in stores.items()}
    runs = {
        name: functools.partial(lambda r: consume(r()), read) for name, (_, read) in stores.items()
    }
    warm = bench.time(runs)
    cold = bench.time(runs, lambda: drop_from_cache(*(f for name in stores for f in files(name))))
    sizes = {name: sum(file.stat().st_size for file in files(name)) / raw for name in stores}
    points = {n: (sizes[n], errors[n], raw / warm[n] / 1e9, raw / cold[n] / 1e9) for n in stores}
    header = "Storage", "Size", "Largest error", "Warm, GB/s", "Cold, GB/s"
    rows = [[name, *(f"{value:.3g}" for value in point)] for name, point in points.items()]
    print(f"\n## storage\n\n{markdown(header, rows)}")
    if bench.plot:
        _plot(bench.plot, points)

    def against(work: str, ours: str, peer: str, target: float) -> None:
        if peer in warm:
            bench.compare(
                work, {OURS: warm[ours], peer: warm[peer]}, throughput(raw), {peer: target}
            )

    against("reading lossless, one thread", "arkz", GZIP, 12)
    against("reading lossless, two threads", "arkz, two threads", GZIP, 20)
    if GZIP in stores:
        inflate = bench.time(
            {"zlib": lambda: [sum(map(len, _inflate(str(f)))) for f in files(GZIP)]}
        )
        seconds = {OURS: warm["arkz"], "bare zlib inflate": inflate["zlib"]}
        bench.compare("reading lossless, one thread", seconds, throughput(raw), {})
    beside = f"Kaldi's CM, {sizes['CM ark']:.3f}"
    bench.judge("size with max_error=1/64", "", beside, sizes[LOSSY], "{:.3f}", at_most=0.25)
    against("reading with max_error=1/64", LOSSY, "lilcom", 8)
    hidden_share(bench, "reading time hidden", kf.open(stores["arkz"][0]), shuffled(corpus) * 4)


def _writing(bench: Bench, corpus: speech.Corpus) -> None:
    ours, theirs = bench.path("w.arkz"), bench.path("w.tfrecord.gz")
    writers: dict[str, Callable[[], object]] = {OURS: lambda: _write(ours, corpus, threads=1)}
    if optional("tensorflow"):
        examples = tensorflow_peer.serialised(corpus)  # made beforehand, in the peer's favour
        writers[GZIP] = lambda: tensorflow_peer.write(theirs, examples, "GZIP")
    seconds = bench.time(writers)
    check(digest(kf.load_ark(ours)) == digest(corpus.items()), "writing")
    bench.compare("writing, one thread", seconds, throughput(speech.size_of(corpus)), {GZIP: 3})


def _vectors(bench: Bench, matrices: list[Any]) -> None:
    corpus = speech.vectors(matrices, bench.megabytes * 250, 256)
    keys, scp = shuffled(corpus), bench.path("v.scp")
    ark, arkz = _write(bench.path("v.ark"), corpus, scp=scp), _write(bench.path("v.arkz"), corpus)
    share = os.path.getsize(arkz) / os.path.getsize(ark)
    bench.judge(f"size of {len(keys):,} vectors", "", "their ark", share, "{:.3f}", at_most=1)
    tables = {OURS: kf.open(arkz)}
    if native := optional(NATIVE):
        tables[NATIVE] = native.RandomAccessFloatVectorReader(f"scp:{scp}")
    readers = {name: functools.partial(lookups, table, keys) for name, table in tables.items()}
    seconds = bench.time_readers(readers, digest(lookups(corpus, keys)))
    bench.compare("random lookups of them", seconds, each(len(keys)), {NATIVE: 1})


def _memory(bench: Bench, corpus: speech.Corpus) -> None:
    ark = _write(bench.path("m.ark"), corpus)
    code = (
        "from kaldiio_fast.cli import main\n"
        "assert main(['convert', '--force', *sys.argv[1:]]) == 0\nprint(memory('VmHWM') / 1e6)"
    )
    one, ten = (in_new_process(code, *[ark] * n, bench.path("m.arkz"))[0] for n in (1, 10))
    bench.add_growth("converting ten times the data", one, ten)


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    matrices = features["log-mel"]
    _sizes(bench, features)
    _reading(bench, speech.repeated(matrices, bench.megabytes / 2))
    _writing(bench, speech.repeated(matrices, bench.megabytes / 10))
    _vectors(bench, matrices)
    _memory(bench, speech.repeated(matrices, bench.megabytes / 4))
