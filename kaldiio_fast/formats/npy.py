"""Reads and writes NumPy's file of one array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Part
from ..threads import cached_property
from ..values.npy import NpyHeader, encode_npy, read_array, read_npy_header
from .arrays import ArrayReader, OneRecordReader, OneRecordWriter, plain_array


class NpyReader(OneRecordReader, ArrayReader):
    @cached_property
    def _layout(self) -> tuple[NpyHeader, int]:
        self.stream.seek(0)
        header = read_npy_header(self.stream)
        self.stream.require(header.size)
        if self.stream.size is None:
            self.stream.peek(header.size + 1)  # reaches gzip's checksum
        return header, self.stream.tell()

    def check(self) -> None:
        self.shape_and_type(0)

    def shape_and_type(self, address: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        self.check_address(address)
        header, _ = self._layout
        return header.shape, header.dtype.newbyteorder("=")

    def reads_rows_alone(self) -> bool:
        return not self._layout[0].fortran_order

    def read(self, address: int, part: Part) -> Any:
        self.check_address(address)
        header, start = self._layout

        def array_at(skipped: int, run: NpyHeader) -> NDArray[Any]:
            self.stream.seek(start + skipped)
            return read_array(self.stream, run)

        return self.select_stored(header, part, array_at)


class NpyWriter(OneRecordWriter):
    def encode(self, value: Any) -> list[Any]:
        return encode_npy(plain_array(value, "an .npy file"))
