"""Reading a PFile, beside the NumPy code that people write for it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import kaldiio_fast as kf

from . import speech
from .harness import OURS, Bench, Pairs, digest, in_new_process, throughput

_HEADER = 32768


def _numpy_readers(path: str, corpus: speech.Corpus) -> dict[str, Callable[[], Pairs]]:
    """The shapes are known beforehand and nothing is checked, in the peer's favour."""
    width = next(iter(corpus.values())).shape[1]
    row = np.dtype([("numbers", ">i4", 2), ("features", ">f4", width), ("label", ">i4")])
    lengths = [len(matrix) for matrix in corpus.values()]

    def whole() -> Pairs:
        features = np.fromfile(path, row, sum(lengths), offset=_HEADER)["features"]
        pieces = np.split(features.astype(np.float32), np.cumsum(lengths)[:-1])
        return zip(corpus, pieces, strict=True)

    def by_sentence() -> Pairs:
        with open(path, "rb", buffering=0) as file:
            file.seek(_HEADER)
            for key, length in zip(corpus, lengths, strict=True):
                rows = np.frombuffer(file.read(length * row.itemsize), row)
                yield key, rows["features"].astype(np.float32)

    return {"NumPy, the whole file": whole, "NumPy, by sentence": by_sentence}


def _write(path: str, corpus: speech.Corpus) -> str:
    with kf.create(path) as table:
        for key, matrix in corpus.items():
            table[key] = matrix, matrix.argmax(axis=1)
    return path


def _reading(bench: Bench, matrices: list[Any]) -> None:
    repeated = speech.repeated(matrices, bench.megabytes).values()
    corpus = {f"speech-{number}": matrix for number, matrix in enumerate(repeated)}
    path, work = _write(bench.path("speech.pfile"), corpus), "reading a PFile"
    readers = {OURS: lambda: kf.load_ark(path), **_numpy_readers(path, corpus)}
    seconds = bench.time_readers(work, readers, digest(corpus.items()))
    bench.compare(work, seconds, throughput(speech.size_of(corpus)))


def _memory(bench: Bench, matrices: list[Any]) -> None:
    path = bench.path("speech.pfile")
    tenth = speech.repeated(matrices, os.path.getsize(path) / 1e7)
    code = (
        "import kaldiio_fast as kf\n"
        "for record in kf.load_ark(sys.argv[1]): pass\nprint(memory('VmHWM') / 1e6)"
    )
    one, ten = (in_new_process(code, p)[0] for p in (_write(bench.path("b.pfile"), tenth), path))
    bench.add_growth("a PFile ten times the size", one, ten)


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    bench.step(_reading, features["log-mel"])
    bench.untimed_step(_memory, features["log-mel"])
