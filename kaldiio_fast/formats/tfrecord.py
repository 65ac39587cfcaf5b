"""Reads and writes TensorFlow's TFRecord files, in Lingvo's layout.

Each record is a tf.train.Example with an id, the flattened frames and perhaps a transcript.
"""

from __future__ import annotations

import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import ByteStream, Part, crc32c
from ..errors import FormatError, located
from ..options import ReadOptions, WriteOptions
from ..storage.compression import decompressing, inflater
from ..values.arrays import as_int32, flat_bytes
from ..values.decoder import Decoder, decoded
from .arrays import advice_on_doubles
from .base import Bundle, FileFormat, Record, RecordReader, RecordWriter

_NAMES = {
    "key_feature": "uttid",
    "frames_feature": "frames",
    "transcript_feature": "transcript",
    "shape_feature": "frames_shape",
}
_MAX_EXAMPLE = 2**31 - 1  # the limit of protocol buffers
Features = dict[str, tuple[int, list[memoryview]]]


# Just enough of protocol buffers to read and write a tf.train.Example

_BYTES, _FLOATS, _INTEGERS = 1, 2, 3
_VARINT, _FIXED64, _DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)  # the wire types
_FIXED_SIZES = {_FIXED64: 8, _GROUP: 0, _GROUP_END: 0, _FIXED32: 4}
_UNPACKED = {_BYTES: _DELIMITED, _FLOATS: _FIXED32, _INTEGERS: _VARINT}  # how one value is stored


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
    """Return a feature's name, type and values. A list of a new type replaces those before it."""
    name, kind, values = b"", _BYTES, list[memoryview]()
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


def _parse_example(data: memoryview) -> Features:
    """Return each feature's list type, and the runs of bytes that hold its values."""
    return dict(_parse_entry(entry) for message in _repeated(data) for entry in _repeated(message))


def _floats_of(runs: list[memoryview]) -> NDArray[np.float32]:
    if any(len(run) % 4 for run in runs):
        raise FormatError("the frames are not a whole number of float32 values")
    return np.frombuffer(bytearray().join(runs), np.float32)


def _integers_of(runs: list[memoryview]) -> NDArray[np.int64]:
    data, at, numbers = memoryview(b"".join(runs)), 0, []
    while at < len(data):
        number, at = _take_varint(data, at)
        numbers.append(number)
    return np.array(numbers, np.uint64).view(np.int64)


def _field(number: int, parts: list[Any]) -> list[Any]:
    return [bytes([number << 3 | _DELIMITED]) + varint(sum(map(len, parts))), *parts]


def _pack_integers(numbers: Any) -> bytes:
    return b"".join(varint(int(number) % 2**64) for number in numbers)


def _encode_example(features: dict[str, tuple[int, Any]]) -> bytes:
    """Encode features, each given as a list type with its packed values or one byte string."""
    entries = []
    for name, (kind, data) in features.items():
        feature = _field(kind, _field(1, [data]))
        entries += _field(1, _field(1, [name.encode()]) + _field(2, feature))
    return b"".join(_field(1, entries))


# The file, in which each Example has a length and checksums


def _checksum(data: bytes | memoryview) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_record_head(head: bytes) -> bool:
    """Whether these bytes start with a record's length and the checksum of that."""
    return head[4:8] == bytes(4) and _checksum(head[:8]) == head[8:12]


def is_zlib_of_records(head: bytes) -> bool:
    """Whether these bytes start a zlib stream that holds records."""
    try:
        return is_record_head(inflater().decompress(head, 12))
    except zlib.error:
        return False


def _feature_names(options: ReadOptions | WriteOptions) -> list[str]:
    return [getattr(options, option) or default for option, default in _NAMES.items()]


class TFRecordReader(RecordReader):
    def __init__(self, format: FileFormat, stream: ByteStream, decoder: Decoder) -> None:
        if not is_record_head(stream.peek(12)) and is_zlib_of_records(stream.peek(1024)):
            stream = decompressing(stream, "zlib")
        super().__init__(format, stream, decoder)
        self._key, self._frames, self._transcript, self._shape = _feature_names(self.options)
        self._mentioned = {self._key, self._frames, self._transcript, self._shape}

    def _take_example(self) -> Features:
        head = self.stream.take(12)
        if _checksum(head[:8]) != head[8:]:
            raise FormatError("the length of a TFRecord fails its checksum")
        size = int.from_bytes(head[:8], "little")
        if size > _MAX_EXAMPLE:
            raise FormatError(f"the record claims {size} bytes, over the limit of 2 GiB")
        data = memoryview(self.stream.take(size + 4))
        if _checksum(data[:size]) != data[size:]:
            raise FormatError("the TFRecord fails its checksum")
        return _parse_example(data[:size])

    def _examples(self) -> Iterator[tuple[str, int, Features]]:
        while self.stream.peek(1):
            address = self.stream.tell()
            try:
                features = self._take_example()
                key = _text_of(self._needed(features, self._key, "key_feature"))
            except FormatError as error:
                error.offset = address
                raise located(error, self.stream.name) from None
            yield key, address, features

    def entries(self) -> Iterator[tuple[str, int]]:
        return ((key, address) for key, address, _ in self._examples())

    def records(self) -> Iterator[Record]:
        for key, address, features in self._examples():
            try:
                value = self._value(features, address, Part())
            except FormatError as error:
                raise located(error, self.stream.name, key, address) from None
            yield key, value

    def read(self, address: int, part: Part) -> Any:
        self.stream.seek(max(address, 0))
        return self._value(self._take_example(), address, part)

    def _needed(self, features: Features, name: str, option: str) -> tuple[int, list[memoryview]]:
        if name not in features:
            raise FormatError(
                f"the record has no feature {name!r}, only {sorted(features)}; name the right one "
                f"with {option}= or --{option.replace('_', '-')}"
            )
        return features[name]

    def _value(self, features: Features, address: int, part: Part) -> Any:
        if self.options.copying and (unknown := sorted(set(features) - self._mentioned)):
            self._mentioned.update(unknown)
            warnings.warn(
                f"{self.stream.name}: leaving behind the features {unknown}", stacklevel=2
            )
        if self.options.companion:
            return _text_of(self._needed(features, self._transcript, "transcript_feature"))
        frames = self.decoder.as_asked(part.cut(self._array(features), self.stream.name, address))
        if self.options.bundled and self._transcript in features:
            return Bundle(frames, {"transcripts": _text_of(features[self._transcript])})
        return frames

    def _array(self, features: Features) -> NDArray[Any]:
        kind, runs = self._needed(features, self._frames, "frames_feature")
        if kind == _INTEGERS:
            values: NDArray[Any] = as_int32(_integers_of(runs))
        elif kind == _FLOATS or len(runs) <= 1:
            values = _floats_of(runs)
        else:
            raise FormatError("the frames are several byte strings, not one")
        dim = self.options.dim
        if self._shape in features and features[self._shape][0] == _INTEGERS:
            shape = _integers_of(features[self._shape][1]).tolist()
        elif dim is not None and dim > 0:
            shape = [len(values) // dim, dim]
        elif kind == _INTEGERS:
            shape = [len(values)]
        else:
            raise FormatError(
                "the file stores no shape; give the values a frame with dim= or --dim"
            )
        sound = 1 <= len(shape) <= 2 and all(0 <= size < 2**31 for size in shape)
        if not sound or math.prod(shape) != len(values):
            raise FormatError(
                f"{len(values)} values do not make frames of shape {tuple(shape[:9])}"
            )
        if dim is not None and shape[-1] != dim and len(values):
            raise FormatError(f"dim is {dim}, but the file says that the shape is {tuple(shape)}")
        return values.reshape(shape)


def _text_of(feature: tuple[int, list[memoryview]]) -> str:
    kind, runs = feature
    if kind == _INTEGERS:
        return " ".join(map(str, _integers_of(runs).tolist()))
    if kind != _BYTES:
        raise FormatError("a key or transcript is stored as floats")
    return b" ".join(runs).decode("utf-8", "surrogateescape")


class TFRecordWriter(RecordWriter):
    def start(self) -> None:
        compression = self.options.compression
        if compression is not None and compression.lower() not in ("gzip", "zlib"):
            raise ValueError(f"compression is 'gzip' or 'zlib', not {compression!r}")
        if compression:
            self.output.compress("gz" if compression.lower() == "gzip" else "zlib")

    def write(self, key: bytes, value: Any) -> None:
        key_name, frames_name, transcript_name, shape_name = _feature_names(self.options)
        features: dict[str, tuple[int, Any]] = {key_name: (_BYTES, key)}
        if isinstance(value, Bundle):
            value = value.value, value.companions["transcripts"]
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
            value, text = value
            features[transcript_name] = _BYTES, text.encode("utf-8", "surrogateescape")
        array = decoded(value)
        code = array.dtype.str[1:] if isinstance(array, np.ndarray) and 0 < array.ndim < 3 else ""
        if code == "f4":
            features[frames_name] = _FLOATS, flat_bytes(array)
        elif code == "i4":
            features[frames_name] = _INTEGERS, _pack_integers(array.ravel())
        else:
            reason = "TFRecord holds float32 and int32 matrices and vectors only"
            raise FormatError(reason + advice_on_doubles(code))
        features[shape_name] = _INTEGERS, _pack_integers(array.shape)
        example = _encode_example(features)
        if len(example) > _MAX_EXAMPLE:
            raise FormatError("the record is over TFRecord's limit of 2 GiB")
        length, address = struct.pack("<Q", len(example)), self.output.position
        self.output.write([length + _checksum(length), example, _checksum(example)])
        self.list_written(key, address)
