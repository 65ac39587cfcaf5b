"""Converts one shard, on any worker. It may run twice at once, or again after being killed."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import io
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import __version__
from .._core import KeyIndex, TableReader, index_part, segment_fields
from ..storage.access import Access, using
from ..storage.local import usable_cpus
from ..storage.paths import FoundPath, facts_of, is_file, join, store_for
from ..storage.workers import thread_count
from ..table.ahead import Numbers
from ..table.files import TableFiles
from ..table.table import Table
from ..values.options import ReadOptions
from .conversion import Conversion
from .convert_input import IndexedInput
from .convert_options import ConvertOptions
from .overwriting import Outputs, files_in
from .shard_receipts import Receipt, digest_of, portable_stamp, read_receipt, write_receipt
from .shard_warnings import collected_warnings, this_process

_LOOK_SECONDS = 1.0  # between a worker's looks at whether the run is still going
_ATTEMPTS = 5
_LOST_A_RACE = errno.EEXIST, errno.EAGAIN
_NOT_IN_THE_BYTES = dict.fromkeys(
    ("root", "segments", "labels", "transcripts", "threads", "force", "progress", "flags")
)


class TablePart:
    """Some records of a table, with nothing of its index or its files that they do not need."""

    def __init__(self, reader: TableReader, positions: Numbers) -> None:
        files: Any = reader.archives
        self.index, self.root = index_part(reader.index, positions), files.root
        paths = set(self.index.archives())
        self._options: ReadOptions = files.options
        self._identities = {path: _identity_of(files, path) for path in paths}
        self._indexed, self._doubted = files.indexed & paths, files.doubted & paths

    def open(self, options: ReadOptions | None = None) -> TableReader:
        known = {path: identity for path, identity in self._identities.items() if identity}
        files = TableFiles(
            options or self._options, self.root, 0, None, known, self._indexed, self._doubted
        )
        return TableReader(self.index, files)

    def state(self) -> Iterator[object]:
        """Yield what is the same for as long as the records are."""
        index, everything = self.index, np.arange(len(self.index))
        yield index.spaced_keys(everything)
        if index.recordings is not None:
            yield segment_fields(index, everything).tobytes()
            index = index.recordings
        yield "\n".join(map(index.location_at, range(len(index))))
        for file in map(str, files_in(index, self.root)):
            yield file, portable_stamp(file) or uuid.uuid4()  # a pipe may give anything
        if index.has_commands():
            yield self.root
            commands = map(index.location_at, filter(index.is_command, range(len(index))))
            words = {word for text in commands for word in re.findall(r"[^\s'\"|<>=;]+", text)}
            yield [
                portable_stamp(join(self.root, word)) for word in sorted(words) if "://" not in word
            ]


def _identity_of(files: TableFiles, path: str) -> object:
    try:
        return files.open_archive(path).identity
    except OSError:  # which reading the record reports, with its key
        return None


def _addresses(keys: KeyIndex, scp: bytes) -> Numbers:
    """Return each key's address from the shard's own lines, or -1 where it was skipped."""
    listed = re.findall(rb":(\d+)\n", scp)
    addresses, written = np.full(len(keys), -1, "<i8"), np.arange(len(keys))
    if len(listed) < len(keys):
        ahead = enumerate(keys.spaced_keys(written).split())
        names = (line.partition(b" ")[0] for line in scp.split(b"\n")[:-1])
        written = np.fromiter((next(n for n, k in ahead if k == name) for name in names), np.int64)
    addresses[written] = np.fromiter(map(int, listed), np.int64, len(listed))
    return addresses


class Run(NamedTuple):
    """What all the shards of one call share."""

    origin: str
    note: str  # a file that exists for as long as the call wants its shards
    old_list: str | None  # which must not outlast the shards that it points into
    listing: bool
    skipping: bool  # Kaldi's "p"
    shards: int
    process: tuple[str, int]
    access: Access


class ShardResult(NamedTuple):
    receipt: Receipt
    skipped: bool
    warnings: list[str]


class _DoneByTwin(Exception):
    def __init__(self, receipt: Receipt) -> None:
        self.receipt = receipt


class ShardTask:
    """A worker calls `convert`. `name` is for messages, and all other paths are absolute."""

    def __init__(
        self,
        run: Run,
        name: str,
        outputs: Outputs,
        options: ConvertOptions,
        records: TablePart,
        companions: Mapping[str, TablePart],
    ) -> None:
        self._run, self.name, self._outputs, self._options = run, name, outputs, options
        self.records, self._companions = records, companions
        self._ark, self._next_look = str(outputs.ark), 0.0

    def convert(self) -> ShardResult:
        elsewhere = self._run.process != this_process()
        with using(self._run.access), collected_warnings(elsewhere) as warnings:
            self._check_wanted()
            work = self._work()
            if receipt := self._finished(work):
                return ShardResult(receipt, True, [])
            return ShardResult(self._convert_beside_twins(work), False, warnings)

    def _work(self) -> str:
        options = vars(self._options) | _NOT_IN_THE_BYTES
        options["format_options"] = sorted(self._options.format_options.items())
        key_list = self._options.format_options.get("key_list")
        parts = [self.records, *self._companions.values()]
        return digest_of(
            [
                (
                    __version__,
                    options,
                    self._outputs,
                    self._run.listing,
                    self._run.skipping,
                    isinstance(key_list, str) and portable_stamp(key_list),
                ),
                list(self._companions),
                self._conversion().files(),
                *(digest_of(part.state()) for part in parts),
            ]
        )

    def _finished(self, work: str) -> Receipt | None:
        receipt = read_receipt(self._ark)
        return receipt if receipt and receipt.vouches_for(work) else None

    def _conversion(self) -> Conversion:
        share = min(max(usable_cpus() // self._run.shards, 1), thread_count(None))
        options = dataclasses.replace(self._options, threads=self._options.threads or share)
        return Conversion(self.name, self._outputs, options)

    def _convert_beside_twins(self, work: str) -> Receipt:
        """Twins write the same bytes, so it does not matter whose stay."""
        attempts = 0
        while True:
            attempts += 1
            try:
                return self._convert(work)
            except _DoneByTwin as twin:
                return twin.receipt
            except OSError as error:
                if receipt := self._finished(work):
                    return receipt
                if error.errno not in _LOST_A_RACE or attempts == _ATTEMPTS:
                    raise

    def _convert(self, work: str) -> Receipt:
        conversion, receipt = self._conversion(), Receipt(self._run.origin, work)
        lines = io.BytesIO() if self._run.listing else None

        def before_appearing() -> None:
            self._check_wanted()
            if twins := self._finished(work):
                raise _DoneByTwin(twins)
            if (old := self._run.old_list) and is_file(old):
                store_for(old).remove(old)
            write_receipt(self._ark, receipt)  # if we are killed now, the name is known to be ours

        reader = self.records.open(self._options.for_reading(conversion.format))
        with contextlib.ExitStack() as stack:
            stack.callback(reader.archives.close)
            for name, part in self._companions.items():
                conversion.companions.tables[name] = stack.enter_context(Table(part.open()))
            source = IndexedInput(reader, conversion.write_options().threads, self._run.skipping)
            tally = conversion.run(
                source, lines=lines, on_record=self._look, on_complete=before_appearing
            )
        addresses = _addresses(self.records.index, lines.getvalue()).tobytes() if lines else b""
        done = receipt._replace(tally=tally, addresses=addresses).stamped(conversion.files())
        write_receipt(self._ark, done)
        return done

    def _look(self) -> None:
        if time.monotonic() >= self._next_look:
            self._check_wanted()

    def _check_wanted(self) -> None:
        if not facts_of(FoundPath(self._run.note)):
            raise RuntimeError(
                f"its worker does not find {self._run.note}. Either the worker cannot reach that "
                "folder, or this run has ended, or a later run has taken over the same target"
            )
        self._next_look = time.monotonic() + _LOOK_SECONDS
