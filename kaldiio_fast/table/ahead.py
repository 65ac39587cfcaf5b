"""Reads ahead of a table's records in disk order: their headers, or whole stretches of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import (
    UNREAD,
    CallJob,
    FillPool,
    Stretches,
    SurveyJob,
    TableReader,
    read_number_column,
    record_places,
    survey_records,
    unopened_archives,
)
from ..storage.workers import MOST_IN_FLIGHT, Workers, do_nothing, thread_count

Numbers = NDArray[np.int64]

_FEW_HEADERS = 4  # which cost less than starting threads
_HEADERS_AT_ONCE = 1 << 20
_NUMBERS_A_THREAD = 1 << 15
_KEY_ROOM = 260  # an ark's record is checked against the key in front of it
_LONGEST_GAP = 4096
_LONGEST_STRETCH = 8 << 20
_LARGEST_RECORD = 16 << 20


def in_disk_order(places: Numbers) -> Numbers:
    """Return the order that sorts what `record_places` gave."""
    archives, offsets = np.diff(places[:, 0]), np.diff(places[:, 1])
    if ((archives > 0) | ((archives == 0) & (offsets >= 0))).all():
        return np.arange(len(places))
    return np.lexsort((places[:, 1], places[:, 0]))


def side_by_side(
    call: Callable[[int], object], count: int, cancel: Callable[[], object] = do_nothing
) -> None:
    workers = Workers(pool := FillPool(), 1, cancel)
    try:
        workers.grow(pool, min(count, MOST_IN_FLIGHT))
        pool.submit(job := CallJob(call, count))
        pool.wait(job)
    finally:
        workers.stop()


def places_of(reader: TableReader, positions: Numbers) -> Numbers:
    """Like `record_places`, with the archives opened side by side, since each opening may wait."""
    positions = np.ascontiguousarray(positions)
    if len(unopened := np.array(unopened_archives(reader, positions), np.int64)) > 1:
        side_by_side(lambda n: record_places(reader, unopened[n : n + 1]), len(unopened))
    return record_places(reader, positions)


def number_column(reader: TableReader, positions: Numbers) -> NDArray[np.float64] | None:
    """Like `read_number_column`, with a long column shared among threads."""
    if (count := min(len(positions) // _NUMBERS_A_THREAD, thread_count(None))) < 2:
        return read_number_column(reader, positions)
    parts: list[Any] = np.array_split(positions, count)

    def read(number: int) -> None:
        parts[number] = read_number_column(reader, parts[number])

    side_by_side(read, count)
    return None if any(part is None for part in parts) else np.concatenate(parts)


def survey(reader: TableReader, positions: Numbers) -> Numbers:
    """Like `survey_records`, with many reads in flight for what the index does not tell."""
    found = survey_records(reader, positions, len(positions) <= _FEW_HEADERS)
    if not len(unread := np.flatnonzero(found[:, 0] == UNREAD)):
        return found
    pool = FillPool()
    workers = Workers(pool, thread_count(None), reading=[reader])
    try:
        for start in range(0, len(unread), _HEADERS_AT_ONCE):
            places = places_of(
                reader, positions[numbers := unread[start : start + _HEADERS_AT_ONCE]]
            )
            order = in_disk_order(places)
            numbers, headers = numbers[order], np.full((len(order), 3), -1, np.int64)
            pool.submit(job := SurveyJob(reader, positions[numbers], places[order], headers))
            pool.wait(job)
            found[numbers] = headers
    finally:
        workers.stop()
    return found


def stretches_of(reader: TableReader, positions: Numbers, most_bytes: int) -> Numbers:
    """Return the archive, start and end of each run of these records that lie side by side."""
    places = places_of(reader, np.sort(positions))
    known = (places[:, 0] >= 0) & (places[:, 2] > 0) & (places[:, 2] <= _LARGEST_RECORD)
    places = places if known.all() else places[known]
    if not len(places):
        return places
    archives, offsets, sizes = places.T.take(in_disk_order(places), axis=1)
    starts, ends = np.maximum(offsets - _KEY_ROOM, 0), offsets + sizes + 1
    is_apart = (np.diff(archives) != 0) | (starts[1:] > ends[:-1] + _LONGEST_GAP)
    firsts = np.flatnonzero(np.r_[True, is_apart])
    # Neighbours that are too many for one read are cut into about equal parts.
    counts = np.diff(np.r_[firsts, len(starts)])
    lengths = np.maximum.reduceat(ends, firsts) - starts[firsts]
    part_sizes = -(-lengths // -(-lengths // _LONGEST_STRETCH))
    parts = (starts - starts[firsts].repeat(counts)) // part_sizes.repeat(counts)
    is_first = np.r_[True, is_apart | (np.diff(parts) != 0)]
    added = ends - np.where(is_first, starts, np.r_[0, ends[:-1]])
    fitting = np.searchsorted(np.cumsum(np.maximum(added, 0)), most_bytes, "right")
    if not len(firsts := np.flatnonzero(is_first[:fitting])):
        return places[:0]
    ends = np.maximum.reduceat(ends[:fitting], firsts)
    return np.stack([archives[firsts], starts[firsts], ends], axis=1)


def fetching(reader: TableReader, positions: Numbers, most_bytes: int) -> TableReader:
    """Return a reader that gets these records by whole stretches, and any others as usual."""
    return reader.over(Stretches(stretches_of(reader, positions, most_bytes)))
