"""Cuts a table's records, in order, into runs of about equal bytes, reading next to nothing."""

from __future__ import annotations

import collections
import itertools

import numpy as np
from numpy.typing import NDArray

from .._core import TableReader, segment_fields, split_location
from ..storage.names import as_file_name
from ..table.survey import Numbers, in_disk_order, places_of, survey
from ..threads import current_token, map_in_threads

Sizes = NDArray[np.float64]  # with 0 for one that is unknown

_DOUBTFUL_GAP = 4  # times the median, beyond which a list may have left records out
_SAMPLE = 256
_ASKING_THREADS = 16


def shard_bounds(reader: TableReader, shards: int) -> list[int]:
    """Return the position that each shard starts at, and then the number of records."""
    if not (count := len(reader.index)):
        return [0] * (shards + 1)
    sizes = _stored_sizes(reader) if reader.index.recordings is None else _durations(reader)
    known = sizes > 0
    sizes[~known] = sizes[known].mean() if known.any() else 1
    ends = np.cumsum(sizes)
    cuts = np.searchsorted(ends - sizes / 2, ends[-1] * np.arange(1, shards) / shards)
    bounds = [0]
    for number, cut in enumerate(cuts.tolist(), 1):  # none is empty while records are left
        bounds.append(min(max(min(cut, count - shards + number), bounds[-1] + 1), count))
    return [*bounds, count]


def _durations(reader: TableReader) -> Sizes:
    _, starts, ends, _ = segment_fields(reader.index, np.arange(len(reader.index))).T
    return np.maximum(ends - starts, 0)  # type: ignore[no-any-return]


def _stored_sizes(reader: TableReader) -> Sizes:
    places = places_of(reader, np.arange(len(reader.index)))
    sizes = np.zeros(len(places))
    if len(native := np.flatnonzero(places[:, 0] >= 0)):
        native = native[in_disk_order(places[native])]
        sizes[native] = _sizes_in_archives(reader, native, places[native])
    if len(others := np.flatnonzero(places[:, 0] < 0)):
        sizes[others] = _shares_of_files(reader, others)
    return sizes


def _sizes_in_archives(reader: TableReader, positions: Numbers, places: Numbers) -> Sizes:
    """Estimate the sizes of records that are in disk order. Those of one block share its size."""
    archives, offsets, likely = places.T
    firsts = np.flatnonzero(np.r_[True, (np.diff(archives) != 0) | (np.diff(offsets) != 0)])
    counts = np.diff(np.r_[firsts, len(places)])
    gaps = np.r_[np.where(np.diff(archives[firsts]) == 0, np.diff(offsets[firsts]), 0), 0]
    likely = np.maximum.reduceat(likely, firsts)
    sizes: Sizes = (np.where(likely > 0, likely, gaps) / counts).repeat(counts)
    if not sizes.any():  # each has an archive to itself
        return _shares_of_files(reader, positions)
    is_doubtful = (sizes == 0) | (sizes > _DOUBTFUL_GAP * np.median(sizes[sizes > 0]))
    sound = np.flatnonzero(~is_doubtful)
    sample, doubtful = sound[:: -(-len(sound) // _SAMPLE)], np.flatnonzero(is_doubtful)
    rows = np.maximum(survey(reader, positions[np.r_[sample, doubtful]])[:, 0], 1)
    by_rows = rows[len(sample) :] * np.median(sizes[sample] / rows[: len(sample)])
    sizes[doubtful] = np.where(sizes[doubtful] > 0, np.minimum(sizes[doubtful], by_rows), by_rows)
    return sizes


def _shares_of_files(reader: TableReader, positions: Numbers) -> Sizes:
    """A file's size is shared equally among its records. What a command gives is unknown."""
    paths = [split_location(reader.index.location_at(n))[0] for n in positions.tolist()]
    counts = collections.Counter(paths)
    names, shares = [name for name in counts if not name.endswith("|")], dict[str, float]()

    def measure(first: int) -> None:
        token = current_token()
        for name in itertools.islice(names, first, None, _ASKING_THREADS):
            token.check()
            shares[name] = reader.archives.name_of(as_file_name(name)).size() / counts[name]

    map_in_threads(measure, range(min(len(names), _ASKING_THREADS)))  # each answer may be a request
    return np.array([shares.get(path, 0.0) for path in paths])
