"""TensorFlow's TFRecord in Lingvo's layout: an id, the flattened frames, perhaps a transcript."""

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
from . import protobuf
from .base import Bundle, FileFormat, Record, RecordReader, RecordWriter
from .protobuf import BYTES, FLOATS, INTEGERS

_NAMES = {
    "key_feature": "uttid",
    "frames_feature": "frames",
    "transcript_feature": "transcript",
    "shape_feature": "frames_shape",
}
_MAX_EXAMPLE = 2**31 - 1  # the limit of protocol buffers
Features = dict[str, tuple[int, list[memoryview]]]


def _checksum(data: bytes | memoryview) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_record_head(head: bytes) -> bool:
    return head[4:8] == bytes(4) and _checksum(head[:8]) == head[8:12]


def is_zlib_of_records(head: bytes) -> bool:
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
        return protobuf.parse_example(data[:size])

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
        if unknown := sorted(set(features) - self._mentioned):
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
        if kind == INTEGERS:
            values: NDArray[Any] = as_int32(protobuf.integers_of(runs))
        elif kind == FLOATS or len(runs) <= 1:
            values = protobuf.floats_of(runs)
        else:
            raise FormatError("the frames are several byte strings, not one")
        dim = self.options.dim
        if self._shape in features and features[self._shape][0] == INTEGERS:
            shape = protobuf.integers_of(features[self._shape][1]).tolist()
        elif dim is not None and dim > 0:
            shape = [len(values) // dim, dim]
        elif kind == INTEGERS:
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
    if kind == INTEGERS:
        return " ".join(map(str, protobuf.integers_of(runs).tolist()))
    if kind != BYTES:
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
        features: dict[str, tuple[int, Any]] = {key_name: (BYTES, key)}
        if isinstance(value, Bundle):
            value = value.value, value.companions["transcripts"]
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
            value, text = value
            features[transcript_name] = BYTES, text.encode("utf-8", "surrogateescape")
        array = decoded(value)
        code = array.dtype.str[1:] if isinstance(array, np.ndarray) and 0 < array.ndim < 3 else ""
        if code == "f4":
            features[frames_name] = FLOATS, flat_bytes(array)
        elif code == "i4":
            features[frames_name] = INTEGERS, protobuf.pack_integers(array.ravel())
        else:
            raise FormatError(
                "TFRecord holds float32 and int32 matrices and vectors only"
                + "; --dtype float32 rounds doubles" * (code == "f8")
            )
        features[shape_name] = INTEGERS, protobuf.pack_integers(array.shape)
        example = protobuf.encode_example(features)
        if len(example) > _MAX_EXAMPLE:
            raise FormatError("the record is over TFRecord's limit of 2 GiB")
        length, address = struct.pack("<Q", len(example)), self.output.position
        self.output.write([length + _checksum(length), example, _checksum(example)])
        self.list_written(key, address)
