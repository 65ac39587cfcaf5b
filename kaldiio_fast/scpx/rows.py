"""Spools a compiled list's rows to disk, and writes the file once they have all come."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._core import SCPX_MAX_TEXT, crc32c, hash_row_keys, lay_out_rows, seal_units
from ..storage.names import Name
from ..storage.outputs import Output, spool_beside
from . import format as scpx

ROWS_AT_ONCE = 1 << 16
_HEAD = np.dtype(
    [
        ("check", "<u4"),
        ("archive", "<i4"),
        ("address", "<i8"),
        ("stored_size", "<u4"),
        ("rows", "<u4"),
        ("cols", "<u4"),
        ("witness", "<u4"),
        ("codes", "u1", 3),  # kind, type and number of axes
        ("witnessed", "u1"),
        ("key_size", "<u2"),
        ("extra_size", "<u2"),
    ]
)
_OFFSET = np.dtype("<i8")
_LEAST_WIDTH = 8

Heads = NDArray[Any]


SLOTS = 10
_KEYS_A_BUCKET = 7
_RUN = 1 << 19
_PAIR = np.dtype([("hash", "<u8"), ("position", "<u4")])
_BUCKET = np.dtype([("check", "<u4"), ("positions", "<u4", SLOTS), ("tags", "<u2", SLOTS)])


def read_array(file: IO[bytes], dtype: np.dtype[Any], first: int, count: int) -> NDArray[Any]:
    file.seek(first * dtype.itemsize)
    return np.frombuffer(file.read(count * dtype.itemsize), dtype)


class HashedKeys:
    """Builds the hash table on disk, so that only a 256th of it is ever in memory.

    It takes every key's hash by `add`, and is asked only after `finish`.
    """

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._spooled, self._count = spool, 0, 0
        self._waiting: list[NDArray[np.uint64]] = []
        self._runs: list[NDArray[np.int64]] = []  # for each, where its parts start and end

    def add(self, hashes: NDArray[np.uint64]) -> None:
        self._waiting.append(hashes)
        self._count += len(hashes)
        if self._count - self._spooled >= _RUN:
            self.finish()

    def finish(self) -> None:
        if self._count == self._spooled:
            return
        hashes, self._waiting = np.concatenate(self._waiting), []
        order = np.argsort((hashes >> np.uint64(56)).astype(np.uint8), kind="stable")
        run = np.empty(len(hashes), _PAIR)
        run["hash"], run["position"] = hashes[order], order + self._spooled
        starts = np.searchsorted(run["hash"] >> np.uint64(56), np.arange(257, dtype=np.uint64))
        self._spool.write(run.data)
        self._runs.append(starts + self._spooled)
        self._spooled = self._count

    @property
    def homes(self) -> int:
        return self._count // _KEYS_A_BUCKET + 1

    def _parts(self) -> Iterator[NDArray[Any]]:
        """Yield all pairs in the order of their hashes."""
        step = max(256 * _RUN // 2 // max(self._count, 1), 1)
        for first in range(0, 256 if self._runs else 0, step):
            spans = ((run[first], run[min(first + step, 256)]) for run in self._runs)
            part = np.concatenate([read_array(self._spool, _PAIR, a, b - a) for a, b in spans])
            if len(part):
                yield part[np.argsort(part["hash"])]

    def _slotted(self) -> Iterator[tuple[NDArray[Any], NDArray[np.int64]]]:
        """Yield the pairs with their slots. Each takes the first free one from its home on."""
        free = 0
        for part in self._parts():
            homes = (part["hash"] >> np.uint64(32)) * np.uint64(self.homes) >> np.uint64(32)
            before = np.arange(len(part))
            wanted = np.maximum(homes.astype(np.int64) * SLOTS - before, free)
            slots = np.maximum.accumulate(wanted) + before
            free = int(slots[-1]) + 1
            yield part, slots

    def survey(self) -> tuple[int, list[list[int]]]:
        """Return the number of buckets, and the positions of each set of keys with one hash."""
        count, alike = self.homes, dict[int, set[int]]()
        for part, slots in self._slotted():
            count = max(count, int(slots[-1]) // SLOTS + 1)
            for at in np.flatnonzero(part["hash"][1:] == part["hash"][:-1]).tolist():
                found = alike.setdefault(int(part["hash"][at]), set())
                found.update(part["position"][at : at + 2].tolist())
        return count, [sorted(positions) for positions in alike.values()]

    def buckets(self, count: int) -> Iterator[NDArray[np.uint8]]:
        """Yield `count` buckets in all, as rows of bytes without their checks."""
        first, unfinished = 0, np.zeros(1, _BUCKET)
        for part, slots in self._slotted():
            numbers, places = np.divmod(slots - first * SLOTS, SLOTS)
            buckets = np.zeros(numbers[-1] + 1, _BUCKET)
            buckets[:1] = unfinished
            buckets["positions"][numbers, places] = part["position"] + 1
            buckets["tags"][numbers, places] = part["hash"].astype(np.uint16)
            first, unfinished = first + len(buckets) - 1, buckets[-1:].copy()
            yield buckets[:-1].view(np.uint8).reshape(-1, _BUCKET.itemsize)
        rest = np.concatenate([unfinished, np.zeros(count - first - 1, _BUCKET)])
        yield rest.view(np.uint8).reshape(-1, _BUCKET.itemsize)


def _text_sizes(heads: Heads) -> NDArray[np.int64]:
    return np.add(heads["key_size"], heads["extra_size"], dtype=np.int64)  # type: ignore[no-any-return]


class _Summary:
    """What the header says of all rows."""

    def __init__(self) -> None:
        self.count = self.checksum = self.keys_checksum = 0
        self.digest = hashlib.blake2b(digest_size=16)
        self.sizes = np.zeros(SCPX_MAX_TEXT + 1, np.int64)  # how many texts have each
        self.flags, self._last = scpx.IN_DISK_ORDER, (-1, 0)
        self._example, self._model, self._alike = -1, np.zeros(1, _HEAD), True

    def add(self, heads: Heads, texts: bytes, keys: bytes) -> None:
        self.checksum = zlib.crc32(texts, zlib.crc32(heads.view(np.uint8).data, self.checksum))
        self.keys_checksum = zlib.crc32(keys, self.keys_checksum)
        self.digest.update(keys)
        self.sizes += np.bincount(_text_sizes(heads), minlength=len(self.sizes))
        self._note_order(heads)
        self._note_shapes(heads)
        self.count += len(heads)

    def _note_order(self, heads: Heads) -> None:
        archives = np.diff(heads["archive"], prepend=self._last[0])
        addresses = np.diff(heads["address"], prepend=self._last[1])
        if ((archives < 0) | ((archives == 0) & (addresses < 0))).any():
            self.flags &= ~scpx.IN_DISK_ORDER
        if (heads["archive"] < 0).any():
            self.flags |= scpx.HAS_WHOLE_FILES
        self._last = int(heads["archive"][-1]), int(heads["address"][-1])

    def _note_shapes(self, heads: Heads) -> None:
        filled = heads[heads["rows"] > 0]
        if self._example < 0 and len(filled):
            self._example = self.count + int((heads["rows"] > 0).argmax())
            self._model = filled[:1].copy()
        self._alike = bool(
            self._alike
            and heads["codes"][:, 2].all()
            and (filled["codes"] == self._model["codes"]).all()
            and (filled["cols"] == self._model["cols"]).all()
        )

    def note_range(self) -> None:
        self._alike = False

    @property
    def example(self) -> int:
        return self._example if self._alike else -1

    @property
    def width(self) -> int:
        """The room for text in a row. All fit, unless a few would more than double the rows."""
        mean = int(self.sizes @ np.arange(len(self.sizes))) // max(self.count, 1)
        return max([_LEAST_WIDTH, *np.flatnonzero(self.sizes[: 2 * mean + 41]).tolist()])


class RowSpool:
    """Rows in the order of their positions. Its files lie beside the local file `near`."""

    def __init__(self, near: Name | None) -> None:
        self._near = near
        self._files = [spool_beside(near) for _ in range(4)]
        self._heads, self._starts, self._texts, hashes = self._files
        self._hashes, self._text_size, self.summary = HashedKeys(hashes), 0, _Summary()

    def close(self) -> None:
        for file in self._files:
            file.close()

    def add(self, heads: NDArray[Any], texts: bytes) -> None:
        if not len(heads := heads.view(_HEAD)):
            return
        if self.summary.count + len(heads) > scpx.MOST_KEYS:
            raise OverflowError(f"a table holds at most {scpx.MOST_KEYS:,} keys")
        hashes, keys = hash_row_keys(heads.view(np.uint8), texts)
        self._hashes.add(hashes)
        self.summary.add(heads, texts, keys)
        sizes = _text_sizes(heads)
        ends = np.cumsum(sizes)
        if (np.frombuffer(texts, np.uint8)[ends[heads["extra_size"] > 0] - 1] == ord("]")).any():
            self.summary.note_range()
        self._heads.write(heads.view(np.uint8).data)
        self._starts.write((ends - sizes + self._text_size).data)
        self._text_size += self._texts.write(texts)

    def _read(self, first: int, count: int) -> tuple[Heads, bytes]:
        heads = read_array(self._heads, _HEAD, first, count)
        self._texts.seek(int(read_array(self._starts, _OFFSET, first, 1)[0]))
        return heads, self._texts.read(int(_text_sizes(heads).sum()))

    def _pieces(self) -> Iterator[tuple[Heads, bytes]]:
        for first in range(0, self.summary.count, ROWS_AT_ONCE):
            yield self._read(first, ROWS_AT_ONCE)

    def location_at(self, position: int) -> tuple[int, int, bytes]:
        """Return a row's archive, its address, and its range or whole file."""
        heads, text = self._read(position, 1)
        return heads["archive"][0], heads["address"][0], text[heads["key_size"][0] :]

    def key_at(self, position: int) -> str:
        heads, text = self._read(position, 1)
        return text[: heads["key_size"][0]].decode("utf-8", "surrogateescape")

    def finish(self) -> list[list[int]]:
        """Return the positions of each key that came more than once, in order."""
        self._hashes.finish()
        self._buckets, alike = self._hashes.survey()
        by_key: dict[str, list[int]] = {}
        for position in (position for positions in alike for position in positions):
            by_key.setdefault(self.key_at(position), []).append(position)
        return sorted(positions for positions in by_key.values() if len(positions) > 1)

    def without(self, repeats: list[list[int]], dropped: list[list[int]]) -> RowSpool:
        """Return a finished spool in which each key has its first position and its last row.

        The keys at the `dropped` positions are left out altogether.
        """
        changes: dict[int, int | None] = {at: None for found in repeats for at in found[1:]}
        changes.update((found[0], found[-1]) for found in repeats)
        changes.update((found[0], None) for found in dropped)
        spool, start, waiting = RowSpool(self._near), 0, []
        for end in [*sorted(changes), self.summary.count]:
            spans = [(at, min(ROWS_AT_ONCE, end - at)) for at in range(start, end, ROWS_AT_ONCE)]
            spans += [] if (last := changes.get(end)) is None else [(last, 1)]
            for first, count in spans:
                waiting.append(self._read(first, count))
                if count > 64 or len(waiting) > 1024:
                    spool._add_all(waiting)
            start = end + 1
        spool._add_all(waiting)
        spool.finish()
        return spool

    def _add_all(self, pieces: list[tuple[Heads, bytes]]) -> None:
        heads = np.frombuffer(b"".join(heads.tobytes() for heads, _ in pieces), _HEAD)
        self.add(heads, b"".join(texts for _, texts in pieces))
        pieces.clear()

    def _header(self, table: bytes) -> scpx.Header:
        summary, width = self.summary, self.summary.width
        header = scpx.Header(
            flags=summary.flags,
            size=0,
            keys=summary.count,
            example=summary.example,
            table_size=len(table),
            width=width,
            homes=self._hashes.homes,
            buckets=self._buckets,
            seal=zlib.crc32(table, summary.checksum),
            keys_checksum=summary.keys_checksum,
            digest=summary.digest.digest(),
            table_checksum=crc32c(table),
        )
        spilled = summary.sizes[width + 1 :] @ (4 + np.arange(width + 1, len(summary.sizes)))
        return header._replace(size=header.spill_at + int(spilled))

    def write(self, output: Output, table: bytes) -> None:
        """Write the file from start to end, with no seek. `table` is that of the archives."""
        header = self._header(table)
        output.write([header.pack(), table])
        offset = header.rows_at

        def write_units(units: NDArray[np.uint8]) -> None:
            nonlocal offset
            seal_units(units, header.seal, offset)
            output.write([units.reshape(-1).data])
            offset += units.size

        with spool_beside(self._near) as spill:
            for heads, texts in self._pieces():
                spill_at = header.spill_at + spill.tell()
                rows, longer = lay_out_rows(
                    heads.view(np.uint8), texts, header.width, header.seal, spill_at
                )
                write_units(rows)
                spill.write(longer)
            for buckets in self._hashes.buckets(header.buckets):
                write_units(buckets)
            spill.seek(0)
            while data := spill.read(1 << 20):
                output.write([data])
