"""Every reading and writing call of the drop-in names, for each kind of record, beside its peer."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kaldiio_fast as kf
from kaldiio_fast import kaldi_io, matio

from . import speech
from .harness import OURS, Bench, best_of_turn, check, each, exhaust

_TURN_SECONDS = 0.03
_SHIFTS = itertools.cycle(range(300_000, 304_096, 592))
_HEADLINES = {  # these also get a row of their own, with the times
    ("load_mat", "vector"),
    ("load_mat", "matrix"),
    ("load_mat with fd_dict", "vector"),
    ("load_mat with fd_dict", "matrix"),
    ("read_token, read_kaldi", "vector"),
    ("save_ark to open files", "vector"),
    ("save_ark, appending by path", "vector"),
}


class Files(NamedTuple):
    """One kind of record, written once for the readers."""

    values: dict[str, Any]
    saving: dict[str, Any]
    ark: str
    scp: str
    locations: list[str]  # shuffled, as training asks for them
    target: str  # for the writers


# Of a module. A reader returns an iterator, and a writer None, or else a way to read back.
Call = Callable[[Any, Files], Any]


def _kinds(matrices: list[Any]) -> dict[str, tuple[list[Any], dict[str, Any]]]:
    frames = np.concatenate(matrices)
    long = [np.resize(frames[900 * n :], (900, frames.shape[1])) for n in range(2)] * 8
    vectors = list(speech.vectors(matrices, 200, 256).values())
    alignments = list(speech.alignments(matrices, 100, 800).values())
    # The calls only copy samples, so scaled features stand in for three seconds of sound.
    audio = [(16000, np.resize(1000 * matrix, 48000).astype(np.int16)) for matrix in long]
    posteriors = [[[(int(state), 1.0)] for state in states] for states in alignments[:10]]
    return {
        "vector": (vectors, {}),
        "matrix": (long, {}),
        "double matrix": ([matrix.astype(np.float64) for matrix in long], {}),
        "CM": (long, {"compression_method": 2}),
        "int vector": (alignments, {}),
        "text vector": (vectors[:30], {"text": True}),
        "text matrix": ([matrix[:30] for matrix in long[:4]], {"text": True}),
        "WAV": (audio, {}),
        "AUDIO": (audio[:4], {"write_function": "soundfile"}),
        "NPY": (long, {"write_function": "numpy"}),
        "posterior": (posteriors, {"kind": "posterior"}),
    }


def _with_fd_dict(module: Any, files: Files) -> Iterator[Any]:
    held: dict[str, Any] = {}
    for location in files.locations:
        yield module.load_mat(location, fd_dict=held)
    held[files.ark].close()


def _by_token(module: Any, files: Files) -> Iterator[Any]:
    calls = matio if module is kf else module.matio
    read_key = calls.read_token if module is kf else calls._read_key
    read_value = calls.read_kaldi if module is kf else calls.read_object
    with open(files.ark, "rb") as file:
        for _ in files.values:
            yield read_key(file) and read_value(file)


def _to_open_files(module: Any, files: Files) -> None:
    with open(files.target, "wb") as ark, open(files.target + ".scp", "w") as scp:
        for key, value in files.values.items():
            module.save_ark(ark, {key: value}, scp=scp, **files.saving)


def _appending(module: Any, files: Files) -> None:
    for number, (key, value) in enumerate(files.values.items()):
        scp = files.target + ".scp"
        module.save_ark(files.target, {key: value}, scp=scp, append=number > 0, **files.saving)


def _write_helper(module: Any, files: Files) -> None:
    saving = dict(files.saving)
    words = "ark,scp,t" if saving.pop("text", False) else "ark,scp"
    with module.WriteHelper(f"{words}:{files.target},{files.target}.scp", **saving) as writer:
        for key, value in files.values.items():
            writer[key] = value


def _save_mat(module: Any, files: Files) -> None:
    with open(files.target, "wb") as file:
        for key, value in files.values.items():
            file.write(key.encode() + b" ")
            module.save_mat(file, value, **files.saving)


def _save_mat_by_path(module: Any, files: Files) -> Callable[[], Iterator[Any]]:
    paths = [f"{files.target}.{key}" for key in files.values]
    for path, value in zip(paths, files.values.values(), strict=True):
        module.save_mat(path, value, **files.saving)
    return lambda: map(kf.load_mat, paths)


def _values(pairs: Iterator[tuple[str, Any]]) -> Iterator[Any]:
    return map(operator.itemgetter(1), pairs)


_KALDIIO_CALLS: dict[str, Call] = {
    "load_mat": lambda m, f: map(m.load_mat, f.locations),
    "load_mat with fd_dict": _with_fd_dict,
    "load_ark": lambda m, f: _values(m.load_ark(f.ark)),
    "load_scp, each key": lambda m, f: map(m.load_scp(f.scp).__getitem__, f.values),
    "load_scp_sequential": lambda m, f: _values(m.load_scp_sequential(f.scp)),
    "ReadHelper, ark": lambda m, f: _values(m.ReadHelper(f"ark:{f.ark}")),
    "ReadHelper, scp": lambda m, f: _values(m.ReadHelper(f"scp:{f.scp}")),
    "read_token, read_kaldi": _by_token,
    "save_ark": lambda m, f: m.save_ark(f.target, f.values, f.target + ".scp", **f.saving),
    "save_ark to open files": _to_open_files,
    "save_ark, appending by path": _appending,
    "WriteHelper": _write_helper,
    "save_mat to an open file": _save_mat,
    "save_mat by path": _save_mat_by_path,
}


def _kaldi_io_calls(name: str) -> dict[str, Call]:
    def by_key(module: Any, files: Files) -> Iterator[Any]:
        read = getattr(module, f"read_{name}")
        with open(files.ark, "rb") as file:
            for _ in files.values:
                yield module.read_key(file) and read(file)

    def write(module: Any, files: Files) -> None:
        with open(files.target, "wb") as file:
            for key, value in files.values.items():
                getattr(module, f"write_{name}")(file, value, key=key)

    return {
        "read_* of a location": lambda m, f: map(getattr(m, f"read_{name}"), f.locations),
        "read_key, read_*": by_key,
        "read_*_ark": lambda m, f: _values(getattr(m, f"read_{name}_ark")(f.ark)),
        "read_*_scp": lambda m, f: _values(getattr(m, f"read_{name}_scp")(f.scp)),
        "write_*": write,
    }


_KALDI_IO_NAMES = {
    **dict.fromkeys(["matrix", "double matrix", "CM", "text matrix"], "mat"),
    **dict.fromkeys(["vector", "text vector"], "vec_flt"),
    "int vector": "vec_int",
    "posterior": "post",
}


def _numbers(value: Any) -> Any:
    """Libraries differ in type and scale where the format leaves that open."""
    array = np.asarray(value[1] if isinstance(value, tuple) else value)
    return array / 32768 if array.dtype == np.int16 else array


def _order(count: int) -> list[int]:
    return list(np.random.default_rng(0).permutation(count))


def _is_right(call: Call, module: Any, files: Files, shuffled: bool) -> bool:
    found = call(module, files)
    kind = files.saving.get("kind")
    found = found() if callable(found) else found or _values(kf.load_ark(files.target, kind=kind))
    found, wanted = list(found), list(_values(kf.load_ark(files.ark, kind=kind)))
    wanted = [wanted[number] for number in _order(len(wanted))] if shuffled else wanted
    # The peers' compressed matrices differ from Kaldi's by up to a step of the code.
    slack = 0.2 if "compression_method" in files.saving and module not in (kf, kaldi_io) else 0
    return len(found) == len(wanted) and all(
        np.allclose(_numbers(one), _numbers(other), rtol=1e-6, atol=slack)
        for one, other in zip(found, wanted, strict=True)
    )


def _turn(run: Callable[[], object], seconds: float) -> float:
    """Each value is dropped before the next is read, as in a loop over utterances."""

    def whole() -> None:
        if isinstance(values := run(), Iterator):
            exhaust(values)

    # The kernel's copy can be slow at a few addresses, so each turn's arrays get other ones.
    _shift = np.empty(next(_SHIFTS), np.uint8)
    return best_of_turn(whole, min(seconds, _TURN_SECONDS))


def _ratio(times: float) -> str:
    return f"{times:.0f}" if times >= 10 else f"{times:.2f}"


def _cell(bench: Bench, work: tuple[str, str], call: Call, files: Files, *modules: Any) -> str:
    """Return how many times faster we are, or a dash where the peer cannot do it right."""
    ours, peer = modules
    shuffled = work[0].startswith(("load_mat", "read_* of"))
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # kaldi_io prints what it skips
            if peer is not None and not _is_right(call, peer, files, shuffled):
                return "-"
    except Exception:  # each library refuses in its own way
        return "-"
    check(_is_right(call, ours, files, shuffled), ", ".join(work))
    named = {OURS: ours, **({peer.__name__.partition(".")[0]: peer} if peer else {})}
    runs = {name: functools.partial(call, module, files) for name, module in named.items()}
    turns = {name: functools.partial(_turn, run, bench.turn) for name, run in runs.items()}
    seconds = bench.best(", ".join(work), turns)
    if work in _HEADLINES:
        bench.compare(f"{work[0]}: a {work[1]}", seconds, each(len(files.values)))
    return f"{_ratio(seconds[[*named][1]] / seconds[OURS])}" if peer else ""


def _applies(call: str, saving: dict[str, Any]) -> bool:
    """`save_mat` has no text and no `write_function`, and kaldi_io writes neither text nor CM."""
    if call.startswith("save_mat"):
        return not saving.keys() - {"compression_method"}
    return call != "write_*" or not saving.keys() - {"kind"}


def _grid(bench: Bench, kinds: dict[str, Files], ours: Any, peer_name: str) -> None:
    peer, cells = bench.optional(peer_name), dict[str, list[str]]()
    for kind, files in kinds.items():
        calls = _KALDIIO_CALLS if ours is kf else _kaldi_io_calls(_KALDI_IO_NAMES[kind])
        for name, call in calls.items():
            applies = _applies(name, files.saving)
            cell = _cell(bench, (name, kind), call, files, ours, peer) if applies else "-"
            cells.setdefault(name, []).append(cell)
    rows = [(f"`{name}`", *row) for name, row in cells.items()]
    bench.tables[f"times as fast as {peer_name}"] = ("Call", *kinds), rows


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    kinds = {}
    for number, (kind, (values, saving)) in enumerate(_kinds(features["log-mel"]).items()):
        table = {f"utt{n:07d}": value for n, value in enumerate(values)}
        ark, scp = bench.path(f"{number}.ark"), bench.path(f"{number}.scp")
        kf.save_ark(ark, table, scp, **saving)
        locations = [line.split()[1] for line in Path(scp).read_text().splitlines()]
        locations = [locations[number] for number in _order(len(locations))]
        kinds[kind] = Files(table, saving, ark, scp, locations, bench.path("out.ark"))
    bench.step(
        _grid, {kind: kinds[kind] for kind in kinds if kind != "posterior"}, kf, "omniio.kaldi"
    )
    bench.step(
        _grid,
        {kind: kinds[kind] for kind in kinds if kind in _KALDI_IO_NAMES},
        kaldi_io,
        "kaldi_io",
    )
