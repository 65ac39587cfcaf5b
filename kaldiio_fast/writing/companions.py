"""Carries what some formats store beside the features: transcripts and labels."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core import Stored
from ..errors import FormatError
from ..formats.base import Bundle, FileFormat
from ..loaders.streams import as_rows, open_stream_source
from ..table.opening import open as open_any
from ..table.sources import TableSource, sources_of
from ..table.word_lines import words_of
from ..values.encoder import Encoder
from .convert_options import ConvertOptions
from .create import create
from .overwriting import Outputs, outputs_of
from .usage import UsageError


class _Sort(NamedTuple):
    """How a companion is kept in a table of its own."""

    kind: str | None
    open: Callable[[str], Any]
    from_table: Callable[[Any, str], Any]  # of a value and its key
    to_table: Callable[[Any], Any]


def _storable_labels(labels: NDArray[Any]) -> Any:
    """Kaldi has no integer matrix, so several labels a frame go as an NPY record."""
    if labels.ndim == 1 or labels.dtype.kind == "f":
        return labels
    return Stored(b"".join(Encoder(write_function="numpy").encode(labels)[0]), "NPY")


_SORTS = {
    "labels": _Sort(
        None,
        open_stream_source,
        lambda labels, key: as_rows(labels, "labels", key),
        _storable_labels,
    ),
    "transcripts": _Sort(
        "token-vector",
        lambda source: open_any(source, kind="token-vector"),
        lambda words, key: " ".join(words),
        words_of,
    ),
}


class Companions:
    """A table that an option names is an input if the target holds such things.

    `tables` are the inputs that are open, and `outputs` say where the others are written.
    """

    def __init__(self, options: ConvertOptions, target: FileFormat) -> None:
        given = {"labels": options.labels, "transcripts": options.transcripts}
        named = {name: table for name, table in given.items() if table}
        self.names, self._target, self._spell = list(named), target, options.spell
        self._to_read = {name: named[name] for name in named if name in target.companions}
        self.tables: dict[str, Mapping[str, Any]] = {}
        self.outputs: dict[str, Outputs] = {}
        for name in (name for name in named if name not in target.companions):
            self.outputs[name] = outputs_of(named[name])
            if self.outputs[name].ark is None:
                raise UsageError(f"{named[name]!r} must name an archive")
        self._writers: dict[str, Any] = {}
        self._unwritten = set(self.outputs)
        self._dropped: set[str] = set()

    def sources(self) -> list[TableSource]:
        return sources_of(list(self._to_read.values()))

    def files(self) -> list[str]:
        return [file for outputs in self.outputs.values() for file in outputs.files()]

    def open_inputs(self, stack: contextlib.ExitStack) -> None:
        for name, source in self._to_read.items():
            if name not in self.tables:
                self.tables[name] = stack.enter_context(_SORTS[name].open(source))

    def open(self, stack: contextlib.ExitStack) -> None:
        self.open_inputs(stack)
        for name, (ark, scp, text) in self.outputs.items():
            table = create(ark or "", scp=scp, kind=_SORTS[name].kind, text=text)
            self._writers[name] = stack.enter_context(table)

    def kept(self, key: str, value: Any) -> Any:
        """Return the record with the companions that the target is to hold."""
        value, held = Bundle.of(value)
        held = {name: held[name] for name in held if name in self._target.companions}
        for name, table in self.tables.items():
            if key not in table:
                raise FormatError(f"this key has no {name}", self._to_read[name], key)
            held[name] = _SORTS[name].from_table(table[key], key)
        return Bundle(value, held) if held else value

    def route(self, key: str, value: Any) -> Any:
        """Write the companions that go to tables of their own, and return what is `kept`."""
        if not self.names and type(value) is not Bundle:
            return value
        held = Bundle.of(value).companions
        for name, writer in self._writers.items():
            if name in held:
                writer[key] = _SORTS[name].to_table(held[name])
                self._unwritten.discard(name)
            else:
                self._warn(name, f"{key!r}, and perhaps others, has no {name} to write")
        for name in held.keys() - {*self._target.companions, *self._writers}:
            self._warn(name, f"leaving the {name} behind; {self._spell(name, 'TABLE')} keeps them")
        return self.kept(key, value)

    def check_written(self) -> None:
        """An empty table must not replace one that the user meant as an input."""
        for name in self._unwritten:
            raise UsageError(
                f"the {self._target.name} format holds no {name}, so {self._spell(name)} names an "
                f"output, but the sources have no {name} to write"
            )

    def _warn(self, name: str, message: str) -> None:
        if name not in self._dropped:
            self._dropped.add(name)
            warnings.warn(message, stacklevel=1)
