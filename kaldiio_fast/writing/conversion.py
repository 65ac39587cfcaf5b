"""Copies records into one target. A sharded conversion runs one of these for each shard."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from .._core import Stored, StoredRun, is_audio
from ..errors import FormatError
from ..formats.base import Described, Record, WriteOptions
from ..formats.registry import ARK
from ..formats.write_effects import UnusedInWriting, kind_written
from ..storage.paths import Target, is_regular
from ..storage.specifiers import is_specifier, parse_specifier
from ..storage.workers import do_nothing, thread_count
from ..table.table import reader_of
from ..values.audio import encode_float_wav
from ..values.options import FormatOptions
from .companions import Companions
from .comparison import compare
from .convert_input import Input
from .convert_options import ConvertOptions
from .create import NewTable, options_for, writer_of
from .overwriting import Outputs
from .progress import with_progress
from .scattered import ScatteredWriter
from .table_writer import format_for_writing
from .usage import UsageError, as_usage_errors, count_text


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


def _count_in(record: Record) -> int:
    return record[1].count if isinstance(record[1], StoredRun) else 1


def _bytes_in(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_bytes_in, value))
    return len(value.data) if isinstance(value, Stored) else int(getattr(value, "nbytes", 0))


class Conversion:
    """Making one checks the options and writes nothing. `name` is the target as it was given."""

    def __init__(self, name: str, outputs: Outputs, options: ConvertOptions) -> None:
        self._name, self._outputs, self._options = name, outputs, options
        self._said: dict[str, Any] = {}  # by the latest record's file, such as HTK's kind
        self._scattered = None
        encoder = options.encoder(outputs.text)
        with as_usage_errors():
            as_ark = encoder if is_specifier(name) else None
            self.format = format_for_writing(outputs.ark or "-", False, options.format, as_ark)
            formats = FormatOptions(options.format, **options.for_writing(self.format))
            unused = UnusedInWriting(encoder, formats, flags=options.flags, kind_is_read=True)
            self._how = WriteOptions(encoder, formats, inherited=self._said, unused=unused)
            if outputs.ark is None:
                permissive = "p" in parse_specifier(name).switches
                self._scattered = ScatteredWriter(outputs.scp or "", self._how, permissive)
        self._rounds = not self._scattered and "max_error" in self.format.write_options
        self._check()
        self.companions = Companions(options, ARK if self._scattered else self.format)

    def _check(self) -> None:
        options, it = self._options, "DST" if self._options.flags else "the target"
        if options.verify and not is_regular(self._outputs.ark):
            raise UsageError(f"{options.spell('verify')} reads {it} back, so it must be one file")
        if options.max_error and not self._rounds:
            raise UsageError(
                f"{options.spell('max_error')} needs a block archive: name {it} .arkz, "
                f"or use {options.spell('format', 'arkz')}"
            )

    def files(self) -> list[str]:
        """Return every name that is written to."""
        own = self._scattered.targets() if self._scattered else self._outputs.files()
        return [*own, *self.companions.files()]

    def run(
        self,
        source: Input,
        *,
        lines: Target | None = None,
        on_record: Callable[[], None] | None = None,
        on_complete: Callable[[], None] = do_nothing,
    ) -> Tally:
        """`lines` stands in for the scp. A hook may raise to keep the files from appearing."""
        verify = self._options.verify
        if self._options.compression_method and not self._outputs.text:
            what = f"what {self._options.spell('compression_method')} writes"
            source.reading.unused.warn(["dtype"], what)
        with contextlib.ExitStack() as stack:
            self.companions.open(stack)
            if source.reading.on_index:
                for reader in filter(None, map(reader_of, self.companions.tables.values())):
                    source.reading.on_index(reader.index)
            reading = contextlib.closing(self._records(source, self._takes_runs(source), on_record))
            records: Iterator[Record] = stack.enter_context(reading)
            if scattered := self._scattered:
                stack.push(lambda error, *_: scattered.close(complete=error is None))
                return self._copy(records, scattered)
            how = self.write_options(source.inherited_error() if self._rounds else 0)
            if self.format.one_record:  # its writer starts from what the record's file says
                records = itertools.chain(list(itertools.islice(records, 1)), records)

            def inspect(path: str) -> None:
                self._verify(self._records(source, False, on_record), path, how)
                on_complete()

            with as_usage_errors():
                ark, scp = self._outputs.ark or "", lines or self._outputs.scp
                table = NewTable(self.format, ark, scp, how, inspect=inspect if verify else None)
            tally = self._copy(records, writer_of(stack.enter_context(table)))
            if self._rounds:
                source.warn_of_error_beyond(how.inherited_error)
            if not verify:
                on_complete()
            return tally

    def write_options(self, inherited_error: float = 0) -> WriteOptions:
        with as_usage_errors():
            return self._how._replace(
                threads=thread_count(self._options.threads),
                formats=options_for(self.format, self._options.for_writing(self.format)),
                inherited_error=inherited_error,
            )

    def _takes_runs(self, source: Input) -> bool:
        """Whether stored records go to the target as they are, with no look at each."""
        if self.format.name not in ("ark", "arkz") or self._scattered or self.companions.names:
            return False
        # Whether any other option acts is seen from the records, one at a time.
        to_write, to_read = self._how.watch().names, source.reading.unused.names
        return to_write <= {"level", "codec"} and to_read <= {"root", "dtype"}

    def _records(
        self, source: Input, in_runs: bool, on_record: Callable[[], None] | None
    ) -> Generator[Record, None, None]:
        with source.records(in_runs) as run:
            for key, value in with_progress(run, self._options.progress, source.count, _count_in):
                if on_record:
                    on_record()
                self._said.clear()
                if isinstance(value, Described):
                    self._said.update(value.options)
                    value = value.value
                yield key, self._storable_audio(key, value) if is_audio(value) else value

    def _storable_audio(self, key: str, audio: Any) -> Any:
        """Writers take integer samples only, so floats come as a finished record."""
        options = self._options
        if audio[1].dtype.kind != "f" or not (options.audio or options.segments):
            return audio
        try:
            if options.audio is None:
                raise FormatError(
                    f"its recording decodes to floats; choose {options.spell('audio', 'int16')}, "
                    f"which is exact for 16-bit sources, or {options.spell('audio', 'float32')}"
                )
            return Stored(encode_float_wav(audio), "wave")
        except FormatError as error:
            raise FormatError(error.reason, options.segments or self._name, key) from None

    def _copy(self, records: Iterable[Record], writer: Any) -> Tally:
        count = size = as_npy = 0
        for key, value in records:
            if isinstance(value, StoredRun):
                count, size = count + value.count, size + value.size
                writer.write_run(value)
            else:
                count, size = count + 1, size + _bytes_in(value)
                writer.write(key, value := self.companions.route(key, value))
                as_npy += self.format is ARK and kind_written(value, self._how.encoder) == "NPY"
        if count:
            self.companions.check_written()
        return Tally(count, size, as_npy)

    def _verify(self, records: Iterable[Record], path: str, how: WriteOptions) -> None:
        wanted = ((key, self.companions.kept(key, value)) for key, value in records)
        compare(wanted, path, self.format, how, self._name)

    def warn_of_result(self, tally: Tally) -> None:
        spell, format = self._options.spell, self.format
        if tally.as_npy:
            warnings.warn(
                f"Kaldi cannot read {count_text(tally.as_npy)} here, stored as NPY; "
                f"{spell('dtype', 'float32')} makes Kaldi's own matrices and vectors of floats",
                stacklevel=4,
            )
        if not (format.keeps_keys or format.one_record or self._outputs.scp):
            message = f"the {format.name} format stores no keys; {spell('scp', 'FILE')} keeps them"
            warnings.warn(message, stacklevel=4)
