"""Carries what some formats store beside the features: transcripts and labels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core import Stored
from ..errors import FormatError, UsageError
from ..formats.base import Bundle, FileFormat
from ..importing import load
from ..options import ReadOptions, WriteOptions, spelled
from ..storage.names import Name, Storage
from ..storage.outputs import Writing
from ..table.opening import Sources
from ..table.table import Table, reader_of
from ..table.words import words_of
from ..values.encoder import Encoder
from ..writing.writer import TableWriter, format_for_writing
from .checks import Targets


class _Sort(NamedTuple):
    """How a companion is kept in a table of its own."""

    kind: str | None
    from_table: Callable[[Any, str], Any]  # of a value and its key
    to_table: Callable[[Any], Any]


def _storable_labels(labels: NDArray[Any]) -> Any:
    """Return labels as an ark can hold them.

    Kaldi has no integer matrix, so several labels a frame go as an NPY record.
    """
    if labels.ndim == 1 or labels.dtype.kind == "f":
        return labels
    parts, _ = Encoder(WriteOptions(write_function="numpy")).encode(labels)
    return Stored(b"".join(parts), "NPY")


def _labels_as_rows(labels: Any, key: str) -> Any:
    return load(".loaders.streams").as_rows(labels, "labels", key)


_SORTS = {
    "labels": _Sort(None, _labels_as_rows, _storable_labels),
    "transcripts": _Sort("token-vector", lambda words, key: " ".join(words), words_of),
}


class Companions:
    """Routes labels and transcripts between a conversion's records and tables of their own.

    `inputs` name the tables whose values go into the target, and `outputs` those that get the
    values of the sources. Both are keyed by "labels" or "transcripts".
    """

    def __init__(
        self,
        inputs: Mapping[str, str],
        outputs: Mapping[str, Targets],
        target: FileFormat,
        storage: Storage,
        as_flags: bool,
    ) -> None:
        self._inputs, self.outputs, self._target = inputs, outputs, target
        self._storage, self._as_flags = storage, as_flags
        for sort in inputs:
            if sort not in target.companions:
                raise UsageError(
                    f"the {target.name} format holds no {sort}, so {self._spell(sort)} has nowhere "
                    f"to put them; {self._spell(f'write_{sort}')} writes those of the sources"
                )
        for sort, targets in outputs.items():
            if targets.ark is None:
                raise UsageError(f"{self._spell(f'write_{sort}')} must name an archive")
        self.tables: dict[str, Table] = {}  # the inputs that are open
        self._writers: dict[str, TableWriter] = {}
        self.notes: dict[str, str] = {}  # on what was left behind

    def __bool__(self) -> bool:
        return bool(self._inputs or self.outputs)

    def _spell(self, name: str, value: object = None) -> str:
        return spelled(name, value, as_flag=self._as_flags)

    def _open(self, source: str, kind: str | None = None, format: str | None = None) -> Table:
        return Table(Sources(source, ReadOptions(kind, format=format), self._storage).indexed())

    def input_files(self) -> Iterator[Name]:
        """Yield every file behind the inputs, which have been opened."""
        for sort, table in self.tables.items():
            yield from Sources(self._inputs[sort], ReadOptions(), self._storage).names()
            reader = reader_of(table)
            yield from reader.archives.names_in(reader.index)

    def output_files(self) -> list[Name]:
        return [file for targets in self.outputs.values() for file in targets.files()]

    def open_inputs(self, stack: contextlib.ExitStack) -> None:
        for sort in self._inputs.keys() - self.tables.keys():
            if sort == "labels":  # which may be posteriors, as in a loader
                table = load(".loaders.streams").open_stream_source(self._inputs[sort], self._open)
            else:
                table = self._open(self._inputs[sort], _SORTS[sort].kind)
            self.tables[sort] = stack.enter_context(table)

    def open_outputs(self, stack: contextlib.ExitStack) -> None:
        for sort, targets in self.outputs.items():
            assert targets.ark is not None
            options = WriteOptions(targets.text, kind=_SORTS[sort].kind, as_flags=self._as_flags)
            format = format_for_writing(targets.ark, options, targets.named_as_ark)
            writer = TableWriter(targets.ark, targets.scp, format, options, Writing(durable=True))
            self._writers[sort] = writer
            stack.callback(writer.abort)

    def kept(self, key: str, value: Any) -> Any:
        """Return the record with the companions that the target is to hold."""
        value, held = Bundle.of(value)
        held = {sort: held[sort] for sort in held if sort in self._target.companions}
        for sort, table in self.tables.items():
            if key not in table:
                raise FormatError(f"this key has no {sort}", self._inputs[sort], key)
            held[sort] = _SORTS[sort].from_table(table[key], key)
        return Bundle(value, held) if held else value

    def route(self, key: str, value: Any) -> Any:
        """Write the companions that go to tables of their own, and return what is `kept`."""
        if type(value) is not Bundle and not (self.tables or self._writers):
            return value
        held = Bundle.of(value).companions
        for sort, writer in self._writers.items():
            if sort in held:
                writer.write(key, _SORTS[sort].to_table(held[sort]))
            else:
                self.notes.setdefault(sort, f"{key!r}, and perhaps others, has no {sort} to write")
        for sort in held.keys() - {*self._target.companions, *self._writers}:
            advice = f"{self._spell(f'write_{sort}', 'TABLE')} keeps them"
            self.notes.setdefault(sort, f"leaving the {sort} behind; {advice}")
        return self.kept(key, value)

    def check_written(self) -> None:
        """Refuse an output that got nothing, although there were records."""
        for sort, writer in self._writers.items():
            if not writer.count:
                option = self._spell(f"write_{sort}")
                raise UsageError(f"the sources have no {sort} for {option} to write")

    def commit(self) -> None:
        for writer in self._writers.values():
            writer.commit()
