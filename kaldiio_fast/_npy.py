"""Reads .npy data without believing its header, and never through pickle."""

from __future__ import annotations

import io
import math
import struct
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._core import Source
from ._errors import FormatError

SIGNATURE = b"\x93NUMPY"
_MAX_HEADER = 10_000  # NumPy's own limit


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def read_npy_header(source: Source) -> NpyHeader:
    lead = source.take(8)
    if not lead.startswith(SIGNATURE) or lead[6] not in (1, 2, 3):
        raise FormatError("this is not .npy data of version 1, 2 or 3")
    size = int.from_bytes(source.take(2 if lead[6] == 1 else 4), "little")
    if size > _MAX_HEADER:
        raise FormatError(f"the .npy header claims {size} bytes")
    text = source.take(size)
    try:
        if lead[6] == 3:  # version 2 with UTF-8 field names
            text = text.decode().encode("latin-1", "backslashreplace")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            stream = io.BytesIO(struct.pack("<I", len(text)) + text)
            header = NpyHeader(*np.lib.format.read_array_header_2_0(stream))
    except Exception as error:  # the header is a Python literal, and fails as Python source can
        raise FormatError(f"the .npy header is malformed: {error}") from None
    if header.dtype.hasobject:
        raise FormatError("the array holds Python objects, which only a pickle could restore")
    if min(header.shape, default=0) < 0 or math.prod(filter(None, header.shape)) >= 2**56:
        raise FormatError(f"the .npy header claims the shape {header.shape}")
    return header


def read_array(source: Source, header: NpyHeader) -> NDArray[Any]:
    """Return the array at the source's position: C-contiguous, writeable, in native order."""
    size = math.prod(header.shape) * header.dtype.itemsize
    source.require(min(size, 2**62))
    data = np.empty(size, np.uint8)
    source.take_into(data)
    try:
        order: Any = "F" if header.fortran_order else "C"
        array: NDArray[Any] = np.ndarray(header.shape, header.dtype, data, order=order)
    except (ValueError, TypeError) as error:
        raise FormatError(f"the array's header is malformed: {error}") from None
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def encode_npy(value: Any, **settings: Any) -> bytes:
    data = io.BytesIO()
    try:
        np.save(data, value, **{**settings, "allow_pickle": False})
    except ValueError as error:
        raise FormatError(f"the value cannot be stored as .npy: {error}") from None
    return data.getvalue()
