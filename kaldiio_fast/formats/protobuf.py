"""Just enough of protocol buffers to read and write a tf.train.Example."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError

BYTES, FLOATS, INTEGERS = 1, 2, 3
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def _take_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * shift
        if byte < 128:
            return value & (2**64 - 1), at + shift + 1
    raise FormatError("the record is not a tf.train.Example: a number is cut short")


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield each field's number and bytes. A varint is left encoded, as in a packed list."""
    at = 0
    while at < len(data):
        tag, at = _take_varint(data, at)
        if tag & 7 == _DELIMITED:
            size, at = _take_varint(data, at)
        elif tag & 7 == _VARINT:
            size = _take_varint(data, at)[1] - at
        else:
            size = _FIXED_SIZES.get(tag & 7, len(data))
        if size > len(data) - at:
            raise FormatError("the record is not a tf.train.Example: a field runs past its end")
        yield tag >> 3, data[at : at + size]
        at += size


def _repeated(data: memoryview) -> Iterator[memoryview]:
    return (value for number, value in _fields(data) if number == 1)


def parse_example(data: memoryview) -> dict[str, tuple[int, list[memoryview]]]:
    """Return each feature's list type, and the runs of bytes that hold its values."""
    features = {}
    for entry in (entry for message in _repeated(data) for entry in _repeated(message)):
        parts = dict(_fields(entry))
        values: list[memoryview] = []
        kind = BYTES
        for kind, holder in _fields(parts.get(2, memoryview(b""))):  # noqa: B007
            values += _repeated(holder)
        features[bytes(parts.get(1, b"")).decode("utf-8", "replace")] = kind, values
    return features


def floats_of(runs: list[memoryview]) -> NDArray[np.float32]:
    if any(len(run) % 4 for run in runs):
        raise FormatError("the frames are not a whole number of float32 values")
    return np.frombuffer(bytearray().join(runs), np.float32)


def integers_of(runs: list[memoryview]) -> NDArray[np.int64]:
    data, at, numbers = memoryview(b"".join(runs)), 0, []
    while at < len(data):
        number, at = _take_varint(data, at)
        numbers.append(number)
    return np.array(numbers, np.uint64).view(np.int64)


def _field(number: int, parts: list[Any]) -> list[Any]:
    return [bytes([number << 3 | _DELIMITED]) + varint(sum(map(len, parts))), *parts]


def pack_integers(numbers: Any) -> bytes:
    return b"".join(varint(int(number) % 2**64) for number in numbers)


def encode_example(features: dict[str, tuple[int, Any]]) -> bytes:
    """Each feature is a list type and its packed values, or one byte string."""
    entries = []
    for name, (kind, data) in features.items():
        feature = _field(kind, _field(1, [data]))
        entries += _field(1, _field(1, [name.encode()]) + _field(2, feature))
    return b"".join(_field(1, entries))
