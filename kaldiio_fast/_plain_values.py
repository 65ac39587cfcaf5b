"""Encodes the kinds that are plain Python values: scalars, tokens, posteriors, nested vectors."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import FormatError


def _as_numbers(value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise FormatError(f"expected numbers: {error}") from None
    if array.dtype.kind not in "fiub" or array.itemsize > 8:
        raise FormatError(f"expected numbers of up to 64 bits, not {array.dtype}")
    return array


def as_int32(value: Any) -> NDArray[np.int32]:
    array = _as_numbers(value)
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int32, copy=False)
    if whole is not array and not np.array_equal(whole, array):
        raise FormatError("a value is not an integer that fits int32")
    return whole


def as_floats(value: Any) -> NDArray[Any]:
    """Float arrays keep their precision. Anything else is float32, as in Kaldi."""
    array = _as_numbers(value)
    if isinstance(value, np.ndarray) and array.dtype.kind == "f" and array.itemsize >= 4:
        return array
    return _as_float32(array)


def _as_float32(value: Any) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            return _as_numbers(value).astype(np.float32)
    except FloatingPointError:
        raise FormatError("a value does not fit float32") from None


def cells(endian: str, *numbers: int) -> bytes:
    return _core.pack_cells(struct.pack(f"{endian}{len(numbers)}i", *numbers))


def float_words(vector: NDArray[Any]) -> list[bytes]:
    if vector.itemsize == 4:
        return _core.format_floats(np.require(vector[None], np.float32, ["C", "A"]), b"").split()
    return [repr(number).encode() for number in vector.tolist()]


def _ranked(array: NDArray[Any], rank: int, what: str) -> NDArray[Any]:
    if array.ndim != rank:
        raise FormatError(f"expected {what}, not numbers of shape {array.shape}")
    return array


def _items(value: Any, what: str) -> list[Any]:
    if isinstance(value, (str, bytes)) or not np.iterable(value):
        raise FormatError(f"expected {what}, not {type(value).__name__}")
    return list(value)


def _int(value: Any, text: bool, endian: str) -> bytes:
    number = int(_ranked(as_int32(value), 0, "one integer"))
    return b"%d \n" % number if text else b"\0B" + cells(endian, number)


def _real(number: NDArray[Any], text: bool, endian: str) -> bytes:
    _ranked(number, 0, "one number")
    if text:
        return float_words(number[None])[0] + b" \n"
    return b"\0B" + struct.pack(f"{endian}b{number.dtype.char}", number.itemsize, number)


def _float(value: Any, text: bool, endian: str) -> bytes:
    return _real(_as_float32(value), text, endian)


def _double(value: Any, text: bool, endian: str) -> bytes:
    return _real(_as_numbers(value).astype(np.float64), text, endian)


def _word(token: Any) -> bytes:
    word = token.encode("utf-8", "surrogateescape") if isinstance(token, str) else b""
    if word.split() != [word] or b"\0" in word:
        raise FormatError(f"a token is a string without whitespace, not {token!r}")
    return word


def _token(value: Any, text: bool, endian: str) -> bytes:
    return _word(value) + b"\n"


def _token_vector(value: Any, text: bool, endian: str) -> bytes:
    return b"".join(_word(token) + b" " for token in _items(value, "a list of tokens")) + b"\n"


def _int_vector_vector(value: Any, text: bool, endian: str) -> bytes:
    what = "a list of integer lists"
    vectors = [_ranked(as_int32(inner), 1, what).tolist() for inner in _items(value, what)]
    if text:
        return b"".join(b"%d " * len(inner) % tuple(inner) + b"; " for inner in vectors) + b"\n"
    inners = b"".join(cells(endian, len(inner), *inner) for inner in vectors)
    return b"\0B" + cells(endian, len(vectors)) + inners


def _posterior(value: Any, text: bool, endian: str) -> bytes:
    what = "for each frame a list of (id, weight) pairs"
    frames = [_items(frame, what) for frame in _items(value, what)]
    pairs = _as_numbers([pair for frame in frames for pair in frame] or np.empty((0, 2)))
    if pairs.shape[1:] != (2,):
        raise FormatError(f"expected {what}")
    ids, weights = as_int32(pairs[:, 0]).tolist(), _as_float32(pairs[:, 1])
    if text:
        entries = (b"%d %s " % pair for pair in zip(ids, float_words(weights), strict=True))
    else:
        layout = struct.Struct(f"{endian}bibf")
        entries = (layout.pack(4, i, 4, w) for i, w in zip(ids, weights.tolist(), strict=True))
    parts = [] if text else [b"\0B", cells(endian, len(frames))]
    for frame in frames:
        body = b"".join(next(entries) for _ in frame)
        parts.append(b"[ " + body + b"] " if text else cells(endian, len(frame)) + body)
    return b"".join(parts) + b"\n" * text


ENCODERS: dict[str | None, Callable[[Any, bool, str], bytes]] = {
    "int": _int,
    "float": _float,
    "double": _double,
    "token": _token,
    "token-vector": _token_vector,
    "int-vector-vector": _int_vector_vector,
    "posterior": _posterior,
}
