"""What a row of the wide suite is, and the tables that its rows share."""

from __future__ import annotations

import functools
import itertools
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import kaldiio_fast as kf

from .. import speech
from ..harness import OURS, Bench, exhaust

Run = Callable[[], Any]


def plain(value: Any) -> Any:
    """Return a result in a form that compares equal whichever library gave it."""
    if isinstance(value, np.ndarray):
        return value.shape, value.astype(np.float32).tobytes()
    if isinstance(value, dict):
        return plain(value.items())
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        items = [plain(item) for item in value]
        is_vector = items and all(type(item) is int for item in items)
        return plain(np.array(items)) if is_vector else items
    return value


def finished(result: Any) -> None:
    """Run a reader to its end."""
    if isinstance(result, Iterator):
        exhaust(result)


class Row(NamedTuple):
    """One piece of work. `outcome` turns what a run returns into what all runs must agree on."""

    work: str
    runs: dict[str, Run]
    outcome: Callable[[Any], Any]


def row(work: str, ours: Run, outcome: Callable[[Any], Any] = plain, **peers: Run | None) -> Row:
    return Row(work, {OURS: ours} | {name: run for name, run in peers.items() if run}, outcome)


def program(*words: str) -> Run:
    """Return a run of one of Kaldi's programs, which gives its standard output."""
    return lambda: subprocess.run(words, check=True, capture_output=True, text=True).stdout


@dataclass
class Kind:
    """A table of one kind of record, and how each library names that kind."""

    name: str
    values: dict[str, Any]
    stem: str  # of its files
    native: str = "FloatMatrix"  # in kaldi_native_io's class names
    kind: str | None = None
    copier: str | None = None  # Kaldi's program
    text: bool = False
    compression_method: int | None = None

    @property
    def reading(self) -> dict[str, Any]:
        return {"kind": self.kind} if self.kind else {}

    @property
    def writing(self) -> dict[str, Any]:
        return self.reading | {"compression_method": self.compression_method}

    @functools.cached_property
    def ark(self) -> str:
        ark, scp = f"{self.stem}.ark", f"{self.stem}.scp"
        kf.save_ark(ark, self.values, scp, text=self.text, **self.writing)
        return ark

    @property
    def scp(self) -> str:
        return self.ark.removesuffix(".ark") + ".scp"

    @functools.cached_property
    def shuffled(self) -> list[str]:
        keys = list(self.values)
        return [keys[number] for number in np.random.default_rng(0).permutation(len(keys))]


def kinds_of_record(bench: Bench, matrices: list[Any]) -> dict[str, Kind]:
    """Return tables of real speech, or of what stands in for its labels, by their names."""
    frames, many = np.concatenate(matrices), 50 * bench.megabytes
    long = list(speech.repeated(matrices, bench.megabytes / 10).values())
    states = list(speech.alignments(matrices, many // 20, 300).values())

    def pieces(count: int, *shape: int) -> list[Any]:
        return list(np.resize(frames, (max(count, 1), *shape)))

    words = [[f"word{state}" for state in each[:12]] for each in states]
    posteriors = [[[(int(state), 1.0)] for state in each[:50]] for each in states[:200]]
    audio = [(16000, (1000 * each).astype(np.int16)) for each in pieces(many // 100, 48000)]
    feats = {"copier": "copy-feats"}
    vector = {"native": "FloatVector", "copier": "copy-vector"}
    ints = {"native": "Int32Vector", "copier": "copy-int-vector"}
    tables: dict[str, tuple[Iterable[Any], dict[str, Any]]] = {
        "five matrices": (pieces(5, 100, 13), feats),
        "4 x 13 matrices": (pieces(many, 4, 13), feats),
        "utterances": (long, feats),
        "an hour": (pieces(1, 900 * bench.megabytes, 80), feats),
        "one column": (pieces(many // 10, 500, 1), feats),
        "5,000 columns": (pieces(many // 1000, 50, 5000), feats),
        "double matrices": ([m.astype(np.float64) for m in long[::4]], {"native": "DoubleMatrix"}),
        "CM utterances": (long[::4], {"compression_method": 2}),
        "CM of five rows": (pieces(many // 4, 5, 80), {"compression_method": 2}),
        "vectors": (pieces(many, 256), vector),
        "alignments": (states, ints),
        "text matrices": (pieces(many // 500, 100, 40), feats | {"text": True}),
        "text vectors": (pieces(many // 50, 256), vector | {"text": True}),
        "text alignments": (states, ints | {"text": True, "kind": "int-vector"}),
        "integers": (range(many), {"native": "Int32", "kind": "int"}),
        "floats": (np.resize(frames, many).tolist(), {"native": "Float", "kind": "float"}),
        "tokens": (list(itertools.chain(*words)), {"native": "Token", "kind": "token"}),
        "transcripts": (words * 5, {"native": "TokenVector", "kind": "token-vector"}),
        "posteriors": (posteriors, {"native": "Posterior", "kind": "posterior"}),
        "nested integers": (
            [each.reshape(-1, 10).tolist() for each in states],
            {"native": "Int32VectorVector", "kind": "int-vector-vector"},
        ),
        "waves": (audio, {"native": "Wave", "copier": "wav-copy"}),
    }
    return {
        name: Kind(
            name,
            {f"utt{number:07d}": value for number, value in enumerate(values)},
            bench.path(f"kind{position}"),
            **how,
        )
        for position, (name, (values, how)) in enumerate(tables.items())
    }
