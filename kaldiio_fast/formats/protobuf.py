"""Just enough of protocol buffers to read and write a tf.train.Example."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError

BYTES, FLOATS, INTEGERS = 1, 2, 3
_VARINT, _FIXED64, _DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)  # the wire types
_FIXED_SIZES = {_FIXED64: 8, _GROUP: 0, _GROUP_END: 0, _FIXED32: 4}
_UNPACKED = {BYTES: _DELIMITED, FLOATS: _FIXED32, INTEGERS: _VARINT}  # how one value is stored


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


def _fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Yield each field's number, wire type and bytes. A varint is left encoded, as when packed.

    An Example has no groups, so any are unknown fields, and are passed over with what they hold.
    """
    at, groups = 0, list[int]()
    while at < len(data):
        tag, at = _take_varint(data, at)
        number, wire = divmod(tag, 8)
        if not number or wire > _FIXED32 or (wire == _GROUP_END and groups[-1:] != [number]):
            raise FormatError("the record is not a tf.train.Example: a field's tag is impossible")
        if wire == _DELIMITED:
            size, at = _take_varint(data, at)
        elif wire == _VARINT:
            size = _take_varint(data, at)[1] - at
        else:
            size = _FIXED_SIZES[wire]
        if size > len(data) - at:
            raise FormatError("the record is not a tf.train.Example: a field runs past its end")
        if wire == _GROUP:
            groups.append(number)
        elif wire == _GROUP_END:
            groups.pop()
        elif not groups:
            yield number, wire, data[at : at + size]
        at += size
    if groups:
        raise FormatError("the record is not a tf.train.Example: a group has no end")


def _repeated(data: memoryview, unpacked: int = _DELIMITED) -> list[memoryview]:
    """Return the parts of field 1. One of another wire type counts as an unknown field."""
    wires = (_DELIMITED, unpacked)
    return [value for number, wire, value in _fields(data) if number == 1 and wire in wires]


def _parse_entry(entry: memoryview) -> tuple[str, tuple[int, list[memoryview]]]:
    """The parts of a Feature merge, and a list of another type replaces those before it."""
    name, kind, values = b"", BYTES, list[memoryview]()
    for number, wire, part in _fields(entry):
        if (number, wire) == (1, _DELIMITED):
            name = bytes(part)
        elif (number, wire) == (2, _DELIMITED):
            for member, member_wire, holder in _fields(part):
                if member in _UNPACKED and member_wire == _DELIMITED:
                    if member != kind:
                        kind, values = member, []
                    values += _repeated(holder, _UNPACKED[kind])
    return name.decode("utf-8", "replace"), (kind, values)


def parse_example(data: memoryview) -> dict[str, tuple[int, list[memoryview]]]:
    """Return each feature's list type, and the runs of bytes that hold its values."""
    return dict(_parse_entry(entry) for message in _repeated(data) for entry in _repeated(message))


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
