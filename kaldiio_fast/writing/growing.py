"""Writes an archive whose records can be read, and survive a kill, as soon as they are given."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from typing import Any

import numpy as np

from .._core import Part
from ..errors import FormatError
from ..formats.arkz import is_unfinished_arkz
from ..formats.base import FileFormat, Loss, WriteOptions
from ..formats.detect import open_reader
from ..storage.inputs import open_file
from ..storage.outputs import Output, open_lines, open_output, staged_output
from ..storage.paths import FoundPath, is_file, size_of, store_for
from ..table.locations import read_once
from ..values.encoder import Encoder
from ..values.options import ReadOptions
from .create import NewTable
from .table_writer import TableWriter, format_for_writing


class AnyArrayEncoder(Encoder):
    """An array that a Kaldi object would not give back as it is becomes a NumPy record."""

    _as_numpy = Encoder(write_function="numpy")

    def encode(self, value: Any) -> tuple[list[Any], str | None]:
        if isinstance(value, np.ndarray):
            floats = value.dtype in (np.float32, np.float64) and value.ndim in (1, 2)
            if not (value.size and (floats or (value.dtype == np.int32 and value.ndim == 1))):
                return self._as_numpy.encode(value)
        return super().encode(value)


def _finish_killed(path: str) -> None:
    """Rewrite a block archive that lacks its end. Damage before the end is for `repair`."""
    reader = open_reader(open_file(path), ReadOptions())
    with reader.stream:
        if not is_unfinished_arkz(reader):
            return
        exact = WriteOptions(AnyArrayEncoder(), inherited_error=reader.recorded_error())
        lost = False
        with NewTable(reader.format, FoundPath(path), None, exact) as finished:
            for item in reader.salvage():
                if isinstance(item, Loss):
                    lost = True
                elif lost:
                    raise FormatError("it is damaged; `kaldiio-fast repair` can mend it", path)
                else:
                    finished[item[0]] = item[1]
    warnings.warn(f"{path} was never finished; its whole records are kept", stacklevel=4)


class GrowingArchive:
    """`path` is absolute, and names an ark or an arkz. `addresses` has every key in it."""

    def __init__(self, path: str, chosen: FileFormat, options: WriteOptions, append: bool) -> None:
        self._path, self._process = path, os.getpid()
        self.addresses: dict[str, int] = {}
        # Before anything is replaced, bad options must fail, and so must a second writer.
        TableWriter(chosen, Output(io.BytesIO(), path, owned=False), None, options).close()
        if is_file(path):
            store_for(path).hold(path).release()
        if append and size_of(path):
            _finish_killed(path)
            if (found := format_for_writing(FoundPath(path), append)) is not chosen:
                raise ValueError(f"{path} is in the {found.name} format, and not {chosen.name}")
            reader = open_reader(open_file(path), ReadOptions())
            with reader.stream:
                self.addresses.update(reader.entries())
        else:
            with staged_output(path):  # a new file, so that whoever reads the old one can go on
                pass
        self._listing, hold = io.StringIO(), store_for(path).hold(path)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(hold.release)
            output = open_output(FoundPath(path), append=True)
            on_failure.callback(output.close)
            self._writer = TableWriter(chosen, output, open_lines(self._listing), options)
            self._writer.holds = [hold]
            self._writer.flush()
            on_failure.pop_all()

    def write(self, key: str, value: Any) -> None:
        """For one thread at a time."""
        self._listing.truncate(self._listing.seek(0))
        self._writer.write(key, value)
        self._writer.flush()
        self.addresses[key] = int(self._listing.getvalue().rpartition(":")[2])

    def read(self, key: str) -> Any:
        return read_once(open_file(self._path), self.addresses[key], Part(), ReadOptions())

    def is_ours(self) -> bool:
        """False in a forked child, where `addresses` goes stale."""
        return self._process == os.getpid()

    def close(self) -> None:
        self._writer.close()
