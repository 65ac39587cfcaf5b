"""lhotse's feature storage, through lhotse's own manifests, beside lilcom_chunky."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

import numpy as np

from . import speech
from .harness import OURS, Bench, check, each, throughput
from .random_access import shuffled

_PEER = "lilcom_chunky"
_TICK_POWER, _ERROR = -5, 1 / 64  # lilcom_chunky's default, and the error that it allows
_SHIFT, _ROWS = 0.01, 200
_STORAGES = {
    "arkz within 1/64": (".arkz", {"tick_power": _TICK_POWER}),
    "lossless arkz": (".arkz", {}),
    "ark": (".ark", {}),
}


def _write(lhotse: Any, name: str, path: str, options: Any, corpus: speech.Corpus) -> list[Any]:
    with lhotse.features.io.get_writer(name)(path, **options) as writer:
        return [writer.store_array(key, corpus[key], _SHIFT, 0) for key in corpus]


def _load(manifests: list[Any], starts: list[int | None]) -> Any:
    for manifest, start in zip(manifests, starts, strict=True):
        yield manifest.load() if start is None else manifest.load(start * _SHIFT, _ROWS * _SHIFT)


def _load_all(manifests: list[Any], starts: list[int | None]) -> None:
    for _ in _load(manifests, starts):
        pass


def _storage(bench: Bench, lhotse: Any, label: str, corpus: speech.Corpus, peer: bool) -> None:
    suffix, options = _STORAGES[label]
    targets = {OURS: (bench.path(f"feats{suffix}"), options)}
    if peer:
        targets[_PEER] = bench.path("feats.lca"), {"tick_power": _TICK_POWER}
    writers = {
        name: functools.partial(_write, lhotse, name, *target, corpus)
        for name, target in targets.items()
    }
    size = speech.size_of(corpus)
    work = f"{label}: writing"
    bench.compare(work, bench.time(work, writers), throughput(size))
    stored = {name: dict(zip(corpus, write(), strict=True)) for name, write in writers.items()}
    sizes = {name: os.path.getsize(path) for name, (path, _) in targets.items()}
    bench.compare(f"{label}: size", sizes, lambda count: f"{count / size:.1%}")

    keys, rng = shuffled(corpus), np.random.default_rng(0)
    ranges = [int(rng.integers(max(len(corpus[key]) - _ROWS, 0) + 1)) for key in keys]
    for what, starts in (("whole", [None] * len(keys)), (f"{_ROWS} rows", ranges)):
        runs = {}
        for name in stored:
            manifests = [stored[name][key] for key in keys]
            # lilcom passes its bound by a rounding of float32.
            allowed = _ERROR * 1.001 if name == _PEER else _ERROR if options else 0
            for key, start, found in zip(keys, starts, _load(manifests, starts), strict=True):
                wanted = corpus[key] if start is None else corpus[key][start : start + _ROWS]
                check(found.shape == wanted.shape and np.abs(found - wanted).max() <= allowed, name)
            runs[name] = functools.partial(_load_all, manifests, starts)
        work = f"{label}: shuffled loads, {what}"
        bench.compare(work, bench.time(work, runs), each(len(keys)))


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    if (lhotse := bench.optional("lhotse")) is None:
        return
    importlib.import_module("kaldiio_fast.integrations.lhotse")
    corpus = speech.repeated(features["log-mel"], bench.megabytes / 4)
    peer = bench.optional("lilcom") is not None
    for label in _STORAGES:
        bench.step(_storage, lhotse, label, corpus, peer)
