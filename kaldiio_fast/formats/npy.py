"""NumPy's file of one array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Part
from .._npy import SIGNATURE, NpyHeader, encode_npy, read_array, read_npy_header
from ._arrays import ArrayReader, OneRecordReader, OneRecordWriter, plain_array
from .base import Format


class NpyReader(OneRecordReader, ArrayReader):
    @functools.cached_property
    def _layout(self) -> tuple[NpyHeader, int]:
        self.source.seek(0)
        header = read_npy_header(self.source)
        self.source.require(header.size)
        if self.source.size is None:
            self.source.peek(header.size + 1)  # reaches gzip's checksum
        return header, self.source.tell()

    def check(self) -> None:
        self.describe(0)

    def describe(self, address: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        self.check_address(address)
        header, _ = self._layout
        return header.shape, header.dtype.newbyteorder("=")

    def read(self, address: int, part: Part) -> Any:
        self.check_address(address)
        header, start = self._layout

        def array_at(skipped: int, run: NpyHeader) -> NDArray[Any]:
            self.source.seek(start + skipped)
            return read_array(self.source, run)

        return self.select_stored(header, part, array_at)


class NpyWriter(OneRecordWriter):
    def encode(self, value: Any) -> list[Any]:
        return [encode_npy(plain_array(value, "an .npy file"))]


FORMAT = Format(
    "npy",
    NpyReader,
    NpyWriter,
    signatures=(SIGNATURE,),
    suffixes=(".npy",),
    keeps_keys=False,
    one_record=True,
)
