"""Copies records into one target. A sharded conversion runs one of these for each shard."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._core import Listing, ListLines, Stored, StoredRun, TableReader, index_part
from ..errors import FormatError, UsageError, as_usage_errors, count_text
from ..formats.base import Described, Record
from ..formats.detect import ARK, ARKZ
from ..importing import load
from ..options import FORMAT_OPTIONS, ReadOptions, WriteOptions, spelled
from ..storage.compression import lines_of
from ..storage.names import Name, Storage
from ..storage.outputs import Output, Writing
from ..table.opening import Sources
from ..table.prefetch import ReadAhead
from ..table.source import Skipping
from ..threads import ClosableIterator, do_nothing, thread_count
from ..writing.one_record import FilePerKeyWriter
from ..writing.writer import TableWriter, check_table, format_for_writing
from .checks import Targets, compare
from .companions import Companions

T = TypeVar("T")

_READ_AHEAD = 16 << 20


class Job(NamedTuple):
    """What a conversion was asked to do, apart from its sources and its target."""

    reading: ReadOptions
    writing: WriteOptions
    storage: Storage
    segments: Name | None
    companion_inputs: Mapping[str, str]
    companion_outputs: Mapping[str, Targets]
    keys: Name | tuple[str, ...] | None
    shard: tuple[int, int] | None
    threads: int | None
    verify: bool
    force: bool
    progress: bool

    def spell(self, name: str, value: object = None) -> str:
        return spelled(name, value, as_flag=self.reading.as_flags)


class Converted(NamedTuple):
    """What `convert` did. The counts include the shards that an earlier run had finished."""

    records: int
    record_bytes: int  # as they were read
    file_bytes: int | None  # of the archives, unless they went to a pipe or to a file each
    skipped_shards: int = 0


class Tally(NamedTuple):
    records: int
    record_bytes: int
    as_npy: int  # how many of an ark's records Kaldi has no form for


@contextlib.contextmanager
def progress_bar(shown: bool, total: int | None) -> Iterator[Callable[[int], object]]:
    """Yield a function that is told how many more records are done."""
    if not shown:
        yield lambda _: None
        return
    with load("tqdm").tqdm(total=total, unit=" records", leave=False) as bar:
        yield bar.update


class WantedKeys:
    """The subset of the records that `keys` chooses. They stay in the sources' order."""

    def __init__(self, keys: Name | tuple[str, ...]) -> None:
        self._name: str | None = None
        self._lines: dict[str, int | None] = {}  # where each key is first listed
        if isinstance(keys, Name):
            with lines_of(keys.open()).stream as stream:
                self._name, lines = stream.name, ListLines(stream, may_be_empty=True)
                for key, _ in lines:
                    self._lines.setdefault(key, lines.line)
        else:
            self._lines = dict.fromkeys(keys)
            if others := [key for key in self._lines if not isinstance(key, str)]:
                raise TypeError(f"keys are strings, and {others[0]!r} is not")
        if not self._lines:
            warnings.warn(f"{self._name or 'keys='} lists no key, so none is copied", stacklevel=5)

    def part_of(self, reader: TableReader) -> TableReader:
        index, wanted = reader.index, self._lines
        if index.compiled is None:  # a key may be repeated
            positions = np.flatnonzero(np.fromiter(map(wanted.__contains__, index), bool))
        else:  # only these keys' pages are read
            positions = np.unique(np.fromiter(map(index.find, wanted), np.int64))
            positions = positions[positions >= 0]
        self._require_all(set(index.keys_at(positions)))
        return TableReader(index_part(index, positions), reader.archives)

    def among(self, records: Iterable[Record]) -> Generator[Record, None, None]:
        """Yield the wanted records. An absent key is an error after the last."""
        found = set()
        for key, value in records:
            if key in self._lines:
                found.add(key)
                yield key, value
        self._require_all(found)

    def _require_all(self, found: Container[str]) -> None:
        if absent := [key for key in self._lines if key not in found]:
            more = f", nor {len(absent) - 1:,} more of those listed" if absent[1:] else ""
            reason = f"the sources do not have this key{more}"
            raise FormatError(reason, self._name, absent[0], line=self._lines[absent[0]])


class Input:
    """The records that a conversion reads. They can be gone through again unless they are piped."""

    count: int | None = None
    unique_keys = False  # the writer must refuse a key twice, since no index has checked them

    def excuse_repeats(self) -> bool:
        """Raise if a key is ambiguous. Return whether that could be checked in full."""
        return False

    def records(self, ahead: Callable[..., ReadAhead], in_runs: bool) -> ClosableIterator[Record]:
        """Return the records in order.

        With `in_runs`, a value may be a StoredRun of short records, under its first key.
        """
        raise NotImplementedError

    def inherited_error(self) -> float:
        """Return how far the records were rounded already, as far as that shows before reading."""
        raise NotImplementedError

    def check_error_within(self, recorded: float) -> None:
        """Raise if reading has shown that they were rounded further than the target says."""


class IndexedInput(Input):
    def __init__(self, reader: TableReader, skipping: Skipping) -> None:
        self._reader, self._skipping, self.count = reader, skipping, len(reader.index)

    def records(self, ahead: Callable[..., ReadAhead], in_runs: bool) -> ClosableIterator[Record]:
        return ahead(in_runs).table(self._reader, skipping=self._skipping)

    def inherited_error(self) -> float:
        return float(self._reader.archives.largest_error(self._reader.index))


class StreamedInput(Input):
    def __init__(self, sources: Sources, wanted: WantedKeys | None) -> None:
        self._sources, self._wanted = sources, wanted
        self.unique_keys = len(sources) > 1 or any(source.named_as_list for source in sources)

    def excuse_repeats(self) -> bool:
        if not (self.unique_keys and all(source.can_reopen for source in self._sources)):
            return False
        self._sources.unopened_copy().indexed(stored_repeats="all").archives.close()
        self.unique_keys = False
        return True

    def records(self, ahead: Callable[..., ReadAhead], in_runs: bool) -> ClosableIterator[Record]:
        if self._wanted is None:
            return ahead(in_runs).sources(self._sources)
        records = ahead(False).sources(self._sources)  # a run shows only its first key
        return ClosableIterator(self._wanted.among(records), records.close)

    def inherited_error(self) -> float:
        return self._sources.largest_error()

    def check_error_within(self, recorded: float) -> None:
        for source in self._sources:
            if (error := source.error_met()) > recorded:
                raise FormatError(
                    f"a later part of this pipe was rounded by up to {error:g}, which the target's "
                    "header cannot say any more; give the source as a file",
                    str(source),
                )


def _count_in(value: Any) -> int:
    return value.count if type(value) is StoredRun else 1


def _bytes_in(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_bytes_in, value))
    return len(value.data) if isinstance(value, Stored) else int(getattr(value, "nbytes", 0))


class Conversion:
    """Copies an input into one target. Making one checks the options, and writes nothing.

    `name` is the target as it was given, for messages.
    """

    def __init__(self, name: str, targets: Targets, job: Job) -> None:
        self._name, self._targets, self._job = name, targets, job
        options = job.writing._replace(text=job.writing.text or targets.text)
        self._file_per_key = None
        with as_usage_errors():
            archive = targets.ark or job.storage.parse("-", writing=True)
            self.format = format_for_writing(archive, options, targets.named_as_ark)
            # An option that can be read or written need suit only the sources.
            unsuited: dict[str, Any] = {
                option: None
                for option in options.format_options()
                if FORMAT_OPTIONS[option].reading
                and self.format.name not in FORMAT_OPTIONS[option].writing
            }
            self.options = options._replace(threads=thread_count(job.threads), **unsuited)
            self.reading = job.reading._replace(
                target_format=self.format.name,
                described=targets.ark is None or self.format.one_record,
                decodes_matrices=job.reading.decodes_matrices or not self.format.native,
            )
            self._check()
            if targets.ark is None:
                assert targets.scp is not None
                self._file_per_key = FilePerKeyWriter(
                    targets.scp, self.options, targets.permissive, durable=True
                )
            else:
                check_table(self.format, targets.ark, targets.scp, self.options, append=False)
        self.companions = Companions(
            job.companion_inputs,
            job.companion_outputs,
            ARK if self._file_per_key else self.format,
            job.storage,
            job.reading.as_flags,
        )

    def _check(self) -> None:
        job, ark = self._job, self._targets.ark
        it = "DST" if job.reading.as_flags else "the target"
        if job.verify and not (ark and ark.is_regular()):
            raise UsageError(f"{job.spell('verify')} reads {it} back, so it must be one file")
        if self.options.max_error and (self.format is not ARKZ or ark is None):
            raise UsageError(
                f"{job.spell('max_error')} needs a block archive: name {it} .arkz, "
                f"or use {job.spell('format', 'arkz')}"
            )

    def files(self) -> list[Name]:
        """Return every name that is written to."""
        own = self._file_per_key.targets() if self._file_per_key else self._targets.files()
        return [*own, *self.companions.output_files()]

    def run(
        self,
        source: Input,
        *,
        listing: Listing | None = None,
        on_record: Callable[[], None] = do_nothing,
        on_complete: Callable[[], None] = do_nothing,
    ) -> Tally:
        """Copy the records. `listing` stands in for the scp.

        A hook may raise to keep the files from appearing.
        """
        with contextlib.ExitStack() as stack:
            self.companions.open_inputs(stack)
            self.companions.open_outputs(stack)
            in_runs = self.format.native and not (
                self._file_per_key or self.companions or self.options.needs_kaldis_bytes
            )
            options = self.options
            if self.format is ARKZ:
                options = options._replace(inherited_error=source.inherited_error())
            records: Iterator[Record] = stack.enter_context(
                contextlib.closing(self._records(source, in_runs, on_record))
            )
            if self._file_per_key:
                tally = self._copy(records, self._file_per_key, source)
                self.companions.commit()
                return tally
            if self.format.one_record:  # its writer starts from what the record's file says
                records = itertools.chain(first := list(itertools.islice(records, 1)), records)
                if first and isinstance(first[0][1], Described):
                    options = options.with_defaults(first[0][1].options).only_for(self.format.name)
            writer = self._open_writer(options, listing, source.unique_keys)
            stack.callback(writer.abort)
            tally = self._copy(records, writer, source)
            if self.format is ARKZ:
                source.check_error_within(options.inherited_error)

            def inspect(written: Output) -> None:
                if self._job.verify:
                    self._verify(self._records(source, False, on_record), written, options)
                on_complete()

            writer.commit(inspect=inspect)
            self.companions.commit()
            return tally

    def _open_writer(
        self, options: WriteOptions, listing: Listing | None, unique_keys: bool
    ) -> TableWriter:
        ark, scp = self._targets.ark, self._targets.scp if listing is None else listing
        assert ark is not None
        how = Writing(durable=True, read_back=self._job.verify)
        with as_usage_errors():
            return TableWriter(ark, scp, self.format, options, how, unique_keys)

    def _records(
        self, source: Input, in_runs: bool, on_record: Callable[[], None]
    ) -> Generator[Record, None, None]:
        def ahead(in_runs: bool) -> ReadAhead:
            return ReadAhead(self.options.threads, _READ_AHEAD, in_runs)

        shown = self._job.progress
        with (
            source.records(ahead, in_runs) as records,
            progress_bar(shown, source.count) as advance,
        ):
            for key, value in records:
                on_record()
                yield key, value
                if shown:
                    advance(_count_in(value))

    def _copy(
        self, records: Iterable[Record], writer: TableWriter | FilePerKeyWriter, source: Input
    ) -> Tally:
        def write_again(error: FormatError, write: Callable[..., None], *arguments: Any) -> None:
            # The writer cannot tell a key that two sources share from one that an archive repeats.
            if not (isinstance(writer, TableWriter) and source.excuse_repeats()):
                raise error
            writer.allow_repeated_keys()
            write(*arguments)

        count = size = 0
        for key, value in records:
            if type(value) is StoredRun and isinstance(writer, TableWriter):
                count, size = count + value.count, size + value.size
                try:
                    writer.write_run(value)
                except FormatError as error:
                    write_again(error, writer.write_run, value)
                continue
            said = None
            if type(value) is Described:
                value, said = value
            count, size = count + 1, size + _bytes_in(value)
            value = self.companions.route(key, value)
            try:
                writer.write(key, Described(value, said) if said and self._file_per_key else value)
            except FormatError as error:
                write_again(error, writer.write, key, value)
        if count:
            self.companions.check_written()
        return Tally(count, size, writer.encoder.npy_records if self.format is ARK else 0)

    def _verify(self, records: Iterable[Record], written: Output, options: WriteOptions) -> None:
        assert written.readable is not None
        values = (
            (key, value.value if type(value) is Described else value) for key, value in records
        )
        wanted = ((key, self.companions.kept(key, value)) for key, value in values)
        compare(wanted, written.readable, self.format, options, self._name)

    def warn_of_result(self, tally: Tally, notes: Iterable[str]) -> None:
        spell, format = self._job.spell, self.format
        for note in notes:
            warnings.warn(note, stacklevel=4)
        if tally.as_npy:
            warnings.warn(
                f"Kaldi cannot read {count_text(tally.as_npy)} here, stored as NPY; "
                f"{spell('dtype', 'float32')} makes Kaldi's own matrices and vectors of floats",
                stacklevel=4,
            )
        if not (format.keeps_keys or format.one_record or self._targets.scp):
            message = f"the {format.name} format stores no keys; {spell('scp', 'FILE')} keeps them"
            warnings.warn(message, stacklevel=4)


class JobSources:
    """A job's sources, with the keys and the segments that choose among their records."""

    def __init__(self, sources: Sources, job: Job) -> None:
        self.sources, self._job = sources, job
        self.skipping = sources[0].skipping if sources and sources.permissive else None
        others = [job.segments, *(source.name for source in sources)]
        if str(job.keys) == "-" and "-" in map(str, others):
            raise UsageError(f"standard input cannot give both {job.spell('keys')} and records")
        sources.check_root()
        self._wanted = None if job.keys is None else WantedKeys(job.keys)
        self._indexed: TableReader | None = None

    def index(self) -> TableReader:
        """Return a reader of the chosen records. If all have "p", none is read to find them."""
        segments = self._job.segments
        self._indexed = reader = self.sources.indexed(
            reading_first=self.skipping is None,
            stored_repeats="all" if segments is None else "last",
            segments=segments,
        )
        return self._wanted.part_of(reader) if self._wanted else reader

    def as_input(self) -> Input:
        """Stream the records, or index them first where they must be counted or read twice."""
        if self._needs_index():
            reader = self.index()
            if self._job.shard:
                number, total = self._job.shard
                first, end = (len(reader.index) * n // total for n in (number - 1, number))
                reader = TableReader(
                    index_part(reader.index, np.arange(first, end)), reader.archives
                )
            return IndexedInput(reader, self.skipping)
        return StreamedInput(self.sources, self._wanted)

    def _needs_index(self) -> bool:
        job, sources = self._job, self.sources
        in_files = all(source.can_reopen for source in sources)
        if job.shard or job.segments is not None or (job.verify and not in_files):
            return True
        only_lists = all(
            (in_files or source.named_as_list) and source.is_list for source in sources
        )
        if self._wanted:  # the other records then need not be read
            return in_files or only_lists
        # A list costs little to index, which checks its keys and gives the progress bar its total.
        return only_lists and in_files

    def files(self) -> Iterator[Name | None]:
        """Yield every file that is read."""
        if self._indexed is None:
            yield from self.sources.files()
        else:
            yield from self.sources.names()
            yield from self._indexed.archives.names_in(self._indexed.index)
        yield self._job.segments
        yield self._job.keys if isinstance(self._job.keys, Name) else None
