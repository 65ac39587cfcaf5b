"""HTK's parameter file: a 12-byte header and one big-endian matrix."""

from __future__ import annotations

import functools
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Part, take_big_endian_rows
from ..errors import FormatError
from ..values.encoder import flat_bytes
from .arrays import ArrayReader, OneRecordReader, OneRecordWriter, float32_matrix
from .base import Described, FileFormat

_HEADER = struct.Struct(">iihH")  # frames, period in 100 ns, bytes a frame, kind
_BASE_KIND, _CHECKSUMMED = 0o77, 0o10000
_REFUSED_FLAGS = {0o2000: "compressed (_C)", 0o40000: "VQ (_V)"}
_REFUSED_KINDS = {0: "WAVEFORM", 5: "IREFC", 10: "DISCRETE"}  # these hold 16-bit integers
_USER = 9


def _check_kind(kind: int) -> None:
    flagged = (name for flag, name in _REFUSED_FLAGS.items() if kind & flag)
    if name := next(flagged, _REFUSED_KINDS.get(kind & _BASE_KIND)):
        raise FormatError(f"HTK files of the {name} kind are not supported")


class HtkReader(OneRecordReader, ArrayReader):
    @functools.cached_property
    def _header(self) -> tuple[int, int, int, int]:
        self.stream.seek(0)
        frames, period, frame_size, kind = _HEADER.unpack(self.stream.take(_HEADER.size))
        _check_kind(kind)
        if frames < 0 or frame_size % 4 or frame_size < (frames > 0):
            raise FormatError(f"this is no HTK header: {frames} frames of {frame_size} bytes")
        size = frames * frame_size + 2 * bool(kind & _CHECKSUMMED)
        self.stream.require(frames * frame_size)
        # The count of frames has no checksum, and a low one must not give a short matrix.
        if self.stream.size is None:
            longer = len(self.stream.peek(size + 1)) > size
        else:
            longer = self.stream.size > _HEADER.size + size
        if longer:
            raise FormatError(f"more data follows the {frames} frames that the HTK header claims")
        return frames, period, frame_size // 4, kind

    def check(self) -> None:
        self.shape_and_type(0)

    def shape_and_type(self, address: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        self.check_address(address)
        frames, _, cols, _ = self._header
        return (frames, cols), np.dtype(np.float32)

    def read(self, address: int, part: Part) -> Any:
        shape, dtype = self.shape_and_type(address)

        def fetch(first: int, count: int) -> NDArray[Any]:
            rows = np.empty((count, shape[1]), dtype)
            if rows.size:
                self.stream.seek(_HEADER.size + 4 * first * shape[1])
                take_big_endian_rows(self.stream, shape[1], 0, rows)
            return rows

        matrix = self.select(shape, address, part, fetch)
        return Described(matrix, self._options_for_copy(part)) if self.options.described else matrix

    def _options_for_copy(self, part: Part) -> dict[str, Any]:
        """A copy is plain floats, and its kind names the columns only if it has them all."""
        frames, period, cols, kind = self._header
        rows, columns = part.slices((frames, cols), self.stream.name, 0)
        period *= abs(rows.step or 1)
        return {
            "htk_period": period if 0 < period < 2**31 else None,
            "htk_kind": kind & ~_CHECKSUMMED if range(cols)[columns] == range(cols) else None,
        }

    def facts(self) -> dict[str, Any]:
        return {"htk_period": self._header[1], "htk_kind": self._header[3]}


class HtkWriter(OneRecordWriter):
    def start(self) -> None:
        self._period = 100_000 if self.formats.htk_period is None else self.formats.htk_period
        self._kind = _USER if self.formats.htk_kind is None else self.formats.htk_kind
        if self._period not in range(1, 2**31) or self._kind not in range(2**16):
            raise ValueError("htk_period is a positive int32, and htk_kind a 16-bit number")
        if self._kind & _CHECKSUMMED:
            raise ValueError("HTK files with a checksum (_K) cannot be written")
        _check_kind(self._kind)

    def encode(self, value: Any) -> list[Any]:
        matrix = float32_matrix(value, "an HTK file")
        frames, cols = matrix.shape
        if frames >= 2**31 or not (frames > 0) <= 4 * cols < 2**15:
            raise FormatError(f"an HTK header cannot hold the shape {matrix.shape}")
        return [_HEADER.pack(frames, self._period, 4 * cols, self._kind), flat_bytes(matrix, ">")]


FORMAT = FileFormat(
    "htk",
    HtkReader,
    HtkWriter,
    suffixes=(".htk", ".fea", ".mfc", ".plp"),
    keeps_keys=False,
    one_record=True,
    write_options=("htk_period", "htk_kind"),
    flags={
        "htk_period": (int, "N", "HTK: the frame period in units of 100 ns; default 100000"),
        "htk_kind": (int, "N", "HTK: the parameter kind with its flags; default 9, USER"),
    },
)
