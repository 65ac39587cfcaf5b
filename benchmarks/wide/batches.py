"""The loaders and PyTorch's adapter, beside a plain loop over kaldi_native_io."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import kaldiio_fast as kf

from ..harness import Bench
from .rows import Kind, Row, row
from .tables import native_lookup


def _padded(values: list[Any]) -> Any:
    out = np.zeros((len(values), max(map(len, values)), *values[0].shape[1:]), values[0].dtype)
    for padded, value in zip(out, values, strict=True):
        padded[: len(value)] = value
    return out


def _batch_row(kind: Kind, size: int, streams: int = 1, transform: Any = None) -> Row:
    names, keys = [f"x{number}" for number in range(streams)], list(kind.values)[:4000]
    how = {"transform": {"x0": transform}} if transform else {}
    loader = kf.BatchLoader(dict.fromkeys(names, kind.scp), size, keys=keys, **how)
    lookup = native_lookup(kind)
    read = (lambda key: transform(lookup(key))) if transform else lookup

    def loop() -> Iterator[Any]:
        for first in range(0, len(keys), size):
            some = keys[first : first + size]
            yield {name: _padded([np.asarray(read(key)) for key in some]) for name in names}

    extras = (f", {streams} streams" if streams > 1 else "") + (
        ", transformed" if transform else ""
    )
    work = f"Batches of {size}{extras}: {kind.name}"
    return row(work, lambda: (batch.data for batch in loader), loop=loop)


def _frame_row(kind: Kind, size: int) -> Row:
    loader, lookup = kf.FrameLoader({"x": kind.scp}, size), native_lookup(kind)

    def loop() -> Iterator[Any]:
        frames = np.concatenate([lookup(key) for key in kind.values])
        return ({"x": frames[first : first + size].copy()} for first in range(0, len(frames), size))

    return row(f"FrameLoader of {size}: {kind.name}", lambda: iter(loader), loop=loop)


def _dataset_row(torch: Any, kind: Kind) -> Row:
    from kaldiio_fast.integrations.torch import TableDataset

    dataset, lookup, keys = TableDataset({"x": kind.scp}), native_lookup(kind), list(kind.values)
    return row(
        f"TableDataset: {kind.name}",
        lambda: (dataset[number]["x"] for number in range(len(keys))),
        lambda tensors: [np.asarray(tensor).tobytes() for tensor in tensors],
        loop=lambda: (torch.from_numpy(lookup(key)) for key in keys),
    )


def rows(bench: Bench, kinds: dict[str, Kind]) -> Iterator[Row]:
    for name in ("4 x 13 matrices", "vectors", "alignments", "utterances", "CM utterances"):
        for size in (1, 4, 256):
            yield _batch_row(kinds[name], size)
    yield _batch_row(kinds["one column"], 32, streams=8)
    yield _batch_row(kinds["text alignments"], 32)
    for name in ("4 x 13 matrices", "utterances"):
        yield _batch_row(kinds[name], 32, transform=np.negative)
        yield _frame_row(kinds[name], 256)
    is_wanted = "TableDataset" in bench.only or not bench.only  # PyTorch takes long to import
    if is_wanted and (torch := bench.optional("torch")):
        for name in ("vectors", "utterances"):
            yield _dataset_row(torch, kinds[name])
