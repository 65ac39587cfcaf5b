"""One stream of a loader: its keys, its lengths and its values."""

from __future__ import annotations

import copy
import math
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import KeyIndex, Part, is_audio, pooled_array, survey_records
from ..errors import FormatError, Problem, problem_of
from ..table.ahead import number_column, survey
from ..table.columns import Column, index_of
from ..table.table import Table, by_recording, reader_of
from .rows import as_rows, is_text, row_shape_of
from .sharding import Numbers
from .sources import open_stream_source

_MOST_BYTES_ON_TRUST = 16 << 20  # what a header or an index alone may size
_LABEL_TYPES = (int, float, np.number, np.bool_)


class Stream:
    """`positions` says where each utterance is in the table, once the streams are joined."""

    audio = False  # settled with `lengths`
    is_labels = False  # likewise: each value is one number, and Python holds them all
    text = False
    _column: Any = None  # the labels by position, unless they are looked up in a dict
    _confirmed_rows = 0  # the most that a record was seen to have
    _prepared = False  # from the index alone, so lengths are looked up as they are needed
    _untried: Any = None  # a source whose commands may yet turn out to give posteriors

    def __init__(self, name: str, source: Any, like: KeyIndex | None = None) -> None:
        """A mapping that has just the keys of `like` needs no index of its own."""
        self.name = name
        self._mapping = open_stream_source(source)
        self.reader = reader_of(self._mapping)
        if self.reader or isinstance(self._mapping, Column):
            self.index: KeyIndex = (self.reader or self._mapping).index  # type: ignore[union-attr]
        elif like is not None and like.has_just(self._mapping):
            self.index = like
        else:
            self.index = index_of(self._mapping)
        self.text = self._holds_text()
        if isinstance(source, (str, os.PathLike, list, tuple)) and self.index.has_commands():
            self._untried = source
        self.positions: Numbers = np.empty(0, np.int64)
        self._lengths: Numbers | None = None
        self.dtype: np.dtype[Any] = np.dtype(np.float32)
        self.row_shape: tuple[int, ...] = ()
        self.scalar = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_native" in state:  # pickled by release 0.1.0
            self.reader = reader_of(self.__dict__.pop("_native"))
            self.index = self.reader.index if self.reader else index_of(state["index"])

    def _holds_text(self) -> bool:
        if self.reader:
            return self.reader.archives.options.kind in ("token", "token-vector")
        if not isinstance(self._mapping, (dict, Column)):  # whose lookups may cost anything
            return False
        values = (value for value in self._mapping.values() if not isinstance(value, list) or value)
        return is_text(next(values, None))

    @property
    def is_users_own(self) -> bool:
        return not (self.reader or type(self._mapping) is dict or isinstance(self._mapping, Column))

    @property
    def is_native(self) -> bool:
        """Whether workers put its records straight into a batch."""
        return self.reader is not None and self.measured and not self.text

    def _ask(self, read: Callable[[Any], Any]) -> Any:
        """Call `read` with the reader, and again if only now the records show their kind."""
        try:
            return read(self.reader)
        except FormatError as error:
            if self._untried is None or problem_of(error) is not Problem.KIND_NEEDED:
                raise
        self._mapping = open_stream_source(self._untried, run_commands=True)
        self.reader = reader_of(self._mapping)
        return read(self.reader)

    def value(self, position: int, rows: slice | None = None) -> Any:
        if self.reader:
            return self._ask(lambda reader: reader.read(position, rows))
        value, name = self._mapping[self.index.key_at(position)], f"stream {self.name!r}"
        if rows is None:
            return copy.deepcopy(value)  # a transform or a trainer may change it in place
        if is_audio(value):
            return value[0], Part(rows).cut(value[1], name, -1)
        return Part(rows).cut(value, name, -1)

    def values(self, positions: list[int]) -> list[Any]:
        if self.reader and len(positions) > 1:
            return list(self._ask(lambda reader: Table(reader).read_many(positions, threads=1)))
        return list(map(self.value, positions))

    def array(self, position: int, rows: slice | None = None) -> NDArray[Any]:
        return as_rows(self.value(position, rows), self.name, self.index.key_at(position))

    def error(self, reason: str, position: int) -> FormatError:
        return FormatError(reason, f"stream {self.name!r}", self.index.key_at(position))

    @property
    def lengths(self) -> Numbers:
        return self.measure()

    def measure(self) -> Numbers:
        """Return each utterance's rows. Learning them also settles `dtype` and `row_shape`."""
        if self._lengths is None:  # threads that race here find the same, and this is set last
            self._lengths = self._survey()
        return self._lengths

    def prepare(self) -> None:
        """Settle `dtype` and `row_shape`, so that workers can fill batches."""
        if self.measured:
            return
        example = self.index.example() if self.reader and len(self.positions) else -1
        if example < 0 or not self._stands_for_all(example):
            self.measure()

    def _stands_for_all(self, example: int) -> bool:
        """The index says that all records are like this one, so no other need be looked at."""
        assert self.reader
        if self.reader.stages:  # which may have nothing for a key that the loader leaves out
            example = int(self.positions[0])
        if self.text or survey_records(self.reader, np.array([example]), False)[0, 0] <= 0:
            return False
        shape, self.dtype = self._shape_and_type(example)
        self.row_shape, self._prepared = row_shape_of(shape), True
        return True

    def lengths_of(self, utterances: Numbers) -> Numbers:
        if self._lengths is None and self._prepared and self.reader:
            lengths = survey_records(self.reader, self.positions[utterances])[:, 0]
            if (lengths >= 0).all():
                return lengths.copy()
        return self.lengths[utterances]

    @property
    def measured(self) -> bool:
        return self._prepared or self._lengths is not None

    def reading_order(self, utterances: Numbers) -> Numbers:
        return by_recording(self.index, self.positions[utterances])

    def keep(self, kept: NDArray[np.bool_]) -> None:
        self.positions = self.positions[kept]
        self._lengths = None if self._lengths is None else self._lengths[kept]

    def _shape_and_type(self, position: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if self.reader:
            shape, dtype, rate = self._ask(lambda reader: reader.describe(position))
            self.audio |= bool(rate)
            if not dtype.hasobject:
                return shape, dtype
        value = self.value(position)
        self.audio |= is_audio(value)
        array = as_rows(value, self.name, self.index.key_at(position))
        return array.shape, array.dtype

    def _find_labels(self) -> bool:
        """Settle `dtype` if the values are single numbers, with no look at each in turn."""
        source = self._mapping
        if isinstance(source, Column):
            self._column = source.numbers
        elif self.reader and self.reader.archives.options.kind in ("int", "float", "double"):
            self._column = None if self.index.has_commands() else self._read_column()
        elif isinstance(source, dict) and len(types := set(map(type, source.values()))) == 1:
            if not issubclass(held := types.pop(), _LABEL_TYPES):
                return False
            self.dtype = np.dtype(held)
            return self.dtype.kind in "fiub" and (held is not int or max(source.values()) < 1 << 63)
        if self._column is not None:
            self.dtype = self._column.dtype
        return self._column is not None

    def _read_column(self) -> NDArray[Any]:
        assert self.reader
        is_whole = self.reader.archives.options.kind == "int"
        column = np.zeros(len(self.index), np.int64 if is_whole else np.float64)
        positions = np.sort(self.positions, kind="stable")  # as listed, so mostly as stored
        numbers: Any = number_column(self.reader, positions)
        if numbers is None:
            numbers = Table(self.reader).read_many(positions, threads=1)
        column[positions] = numbers
        return column

    def labels(self, utterances: Numbers, keys: list[str]) -> NDArray[Any]:
        """A dict is looked into anew, since a trainer may change its labels between epochs."""
        if self._column is not None:
            return self._column.take(self.positions[utterances])  # type: ignore[no-any-return]
        # With the keys hashed first, one tight loop lets the lookups' cache misses overlap.
        hash(tuple(keys))
        found = operator.itemgetter(*keys)(self._mapping)
        given = np.array(found if len(keys) > 1 else [found])
        labels = given.astype(self.dtype, copy=False)
        if labels is not given and self.dtype.kind != "f" and (wrong := labels != given).any():
            reason = f"its label has become {given[wrong][0]}, which {self.dtype} cannot hold"
            raise FormatError(reason, f"stream {self.name!r}", keys[wrong.argmax()])
        return labels

    def _survey(self) -> Numbers:
        if self.text:
            return np.array([len(self.value(at)) for at in self.positions.tolist()], np.int64)
        if self._find_labels():
            self.is_labels = self.scalar = True
            return np.ones(len(self.positions), np.int64)
        if self.reader is None:
            found = np.full((len(self.positions), 3), -1, np.int64)
        else:
            found = survey(self.reader, self.positions)
        # One utterance stands for all that the native pass found to be alike.
        native = np.flatnonzero(found[:, 0] > 0)
        _, examples = np.unique(found[native, 1] << 8 | found[native, 2], return_index=True)
        asked = np.sort(np.concatenate([native[examples], np.flatnonzero(found[:, 0] < 0)]))
        asked = asked[self.reading_order(asked)]
        first_shape, types = None, set()
        for number in asked.tolist() or range(len(found[:1])):
            shape, dtype = self._shape_and_type(int(self.positions[number]))
            found[number, 0] = shape[0] if shape else 1
            if not found[number, 0] and len(asked) > 1:
                continue  # Kaldi gives every empty matrix the shape (0, 0)
            if first_shape is None:
                first_shape = shape
            if (shape[1:], len(shape)) != (first_shape[1:], len(first_shape)):
                reason = f"the shape {shape} does not go with an earlier one, {first_shape}"
                raise self.error(reason, int(self.positions[number]))
            types.add(dtype)
        self.scalar, self.row_shape = first_shape == (), row_shape_of(first_shape or ())
        self.dtype = np.result_type(*types) if types else self.dtype
        return found[:, 0].copy()

    def confirm(self, utterances: Numbers, size: int) -> None:
        """Before their claims size an array, see that the longest of these has its last row."""
        if size <= _MOST_BYTES_ON_TRUST or not self.reader or self.scalar:
            return
        lengths = self.lengths_of(utterances)
        position, rows = int(self.positions[utterances[lengths.argmax()]]), int(lengths.max())
        if rows > 2 * self._confirmed_rows:
            if self.array(position, slice(rows - 1, rows)).shape != (1, *self.row_shape):
                raise self.error("its shape has changed since the loader was made", position)
            self._confirmed_rows = rows

    def confirm_empty(self) -> None:
        """Read the records that `lengths=` calls empty, for a loader that would pass them over."""
        if self.reader and self.reader.archives.trusted:
            for position in self.positions[self.lengths == 0].tolist():
                self.value(position)

    def allocate(self, utterances: Numbers, shape: tuple[int, ...]) -> NDArray[Any]:
        self.confirm(utterances, math.prod(shape) * self.dtype.itemsize)
        return pooled_array(shape, self.dtype)

    def held_rows(self, holder: list[Any], position: int, rows: slice) -> Any:
        if not holder:
            key = self.index.key_at(position)
            value = self.reader.read(position) if self.reader else self._mapping[key]
            holder[:] = value[0] if is_audio(value) else None, as_rows(value, self.name, key)
        rate, array = holder
        return array[rows] if rate is None else (rate, array[rows])
