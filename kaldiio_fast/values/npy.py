"""Reads .npy data without believing its header, and never through pickle."""

from __future__ import annotations

import ast
import functools
import io
import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import ByteStream, bfloat16, is_numeric, ordinary_npy_header
from ..errors import FormatError
from ..importing import load

SIGNATURE = b"\x93NUMPY"
MAX_HEADER = 10_000  # NumPy's own limit
_MAX_AXES = 32  # the most that NumPy 1 can hold


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def checked_header(header: NpyHeader) -> NpyHeader:
    if header.dtype.hasobject:
        raise FormatError("the array holds Python objects, which only a pickle could restore")
    if header.dtype.shape or not header.dtype.itemsize:
        raise FormatError(f"the array's header claims the type {header.dtype}")
    sound = len(header.shape) <= _MAX_AXES and all(type(n) is int and n >= 0 for n in header.shape)
    if not sound or math.prod(filter(None, header.shape)) * header.dtype.itemsize >= 2**60:
        raise FormatError(f"the array's header claims the shape {header.shape}")
    return header


def checked_descr(descr: Any) -> Any:
    """NumPy writes no unit of time with a divisor, and dividing by "M8[s/0]" kills the process."""
    if re.search(r"([mM]8|datetime64|timedelta64)\[[^]]*/", repr(descr)):
        raise ValueError("its unit of time has a divisor")
    return descr


def import_zipfile() -> Any:
    """Import zipfile, with the codec that it would otherwise import at the first name."""
    load("encodings.cp437")
    return load("zipfile")


def _parse_header(text: str) -> NpyHeader:
    """NumPy's own parser warns of the headers that Python 2 wrote, with sizes such as 3L."""
    try:
        facts = ast.literal_eval(text)
    except SyntaxError:
        facts = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))
    if facts.keys() != {"descr", "fortran_order", "shape"}:
        raise ValueError(f"it has the fields {list(facts)}")
    if type(facts["shape"]) is not tuple or type(facts["fortran_order"]) is not bool:
        raise ValueError("its shape is no tuple, or its order no bool")
    descr = checked_descr(facts["descr"])
    # A void type has no byte order, so NumPy writes this for nothing but bfloat16.
    dtype = bfloat16() if descr == "<V2" else np.lib.format.descr_to_dtype(descr)
    return NpyHeader(facts["shape"], facts["fortran_order"], dtype)


def read_npy_header(stream: ByteStream) -> NpyHeader:
    lead = stream.take(8)
    if not lead.startswith(SIGNATURE) or lead[6] not in (1, 2, 3):
        raise FormatError("this is not .npy data of version 1, 2 or 3")
    size = int.from_bytes(stream.take(2 if lead[6] == 1 else 4), "little")
    if size > MAX_HEADER:
        raise FormatError(f"the .npy header claims {size} bytes")
    text = stream.take(size)
    if ordinary := ordinary_npy_header(text):
        return checked_header(NpyHeader(ordinary[0], False, ordinary[1]))
    try:
        header = _parse_header(text.decode("utf-8" if lead[6] == 3 else "latin-1"))
    except ImportError:
        raise
    except Exception as error:  # the header is a Python literal, and fails as Python source can
        raise FormatError(f"the .npy header is malformed: {error}") from None
    return checked_header(header)


def array_from(data: Any, header: NpyHeader) -> NDArray[Any]:
    """Return the array in a writeable buffer: C-contiguous, and in native byte order."""
    order: Any = "F" if header.fortran_order else "C"
    array: NDArray[Any] = np.ndarray(header.shape, header.dtype, data, order=order)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return array.astype(native, order="C", copy=False)


def read_array(stream: ByteStream, header: NpyHeader) -> NDArray[Any]:
    stream.require(header.size)
    data = np.empty(header.size, np.uint8)
    stream.take_into(data)
    return array_from(data, header)


def check_readable(array: NDArray[Any]) -> None:
    """Refuse to store an array whose shape would be refused on reading."""
    if array.ndim > _MAX_AXES:
        raise FormatError(f"an array may have up to {_MAX_AXES} axes, and this has {array.ndim}")
    if not array.size:
        checked_header(NpyHeader(array.shape, False, array.dtype))


@functools.lru_cache(4096)
def _encode_header(descr: str, shape: tuple[int, ...]) -> bytes:
    data, facts = io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(data, facts)
    return data.getvalue()


def encode_npy(value: Any, **settings: Any) -> list[Any]:
    """Return the file's bytes in parts."""
    if isinstance(value, np.ndarray):
        check_readable(value)
        if value.dtype.isbuiltin == 2 and not is_numeric(value.dtype):
            raise FormatError(f".npy has no name for {value.dtype}; store a view of it as integers")
    numbers = type(value) is np.ndarray and value.dtype.kind in "fiu" and value.size
    if numbers and value.flags.c_contiguous and not settings:  # so that they are not copied
        return [_encode_header(value.dtype.str, value.shape), value.ravel().view(np.uint8).data]
    data = io.BytesIO()
    try:
        np.save(data, value, **{**settings, "allow_pickle": False})
        if not (isinstance(value, np.ndarray) and is_numeric(value.dtype)):
            read_npy_header(ByteStream(data.getvalue()))  # NumPy writes more than can be read
    except ValueError as error:
        raise FormatError(f"the value cannot be stored as .npy: {error}") from None
    return [data.getvalue()]
