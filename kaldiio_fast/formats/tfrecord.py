"""TensorFlow's TFRecord in Lingvo's layout: an id, the flattened frames, perhaps a transcript."""

from __future__ import annotations

import math
import re
import struct
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Part, crc32c
from .._decompress import Decompressed, inflater
from .._encoding import flat_bytes
from .._errors import FormatError
from .._inputs import Input
from .._options import ReadOptions, decoded
from .._plain_values import as_int32
from . import _example
from ._example import BYTES, FLOATS, INTEGERS
from .base import Bundle, Format, Reader, Record, Writer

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


def _is_record_head(head: bytes) -> bool:
    return head[4:8] == bytes(4) and _checksum(head[:8]) == head[8:12]


def _is_zlib(head: bytes) -> bool:
    return len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0


def _recognises(source: Input) -> bool:
    """A pipe is waited on only while its bytes cannot be a whole record of an archive."""
    head = source.peek(1024, wait=False)
    while len(head) < 6 and not re.match(rb"[ -~\x80-\xff\t\r]+\n", head):
        if head == (head := source.peek(len(head) + 1)):
            return False
    if head[4:6] == bytes(2) and not head.startswith(b"\0B\4") and _is_record_head(source.peek(12)):
        return True
    if not _is_zlib(head):
        return False
    import zlib

    try:
        packed = head if head[:2].decode("latin-1").isprintable() else source.peek(1024)
        return _is_record_head(inflater().decompress(packed, 12))
    except zlib.error:
        return False


def _feature_names(options: dict[str, Any]) -> list[str]:
    return [options.get(option) or default for option, default in _NAMES.items()]


class TFRecordReader(Reader):
    def __init__(self, format: Format, source: Input, options: ReadOptions) -> None:
        head = source.peek(12)
        if _is_zlib(head) and not _is_record_head(head):
            source = source.wrap(Decompressed(source, inflater))
        super().__init__(format, source, options)
        self._names = self._key, self._frames, self._transcript, self._shape = _feature_names(
            options.extra
        )
        self._mentioned = set(self._names)

    def _take_example(self) -> Features:
        head = self.source.take(12)
        if _checksum(head[:8]) != head[8:]:
            raise FormatError("the length of a TFRecord fails its checksum")
        size = int.from_bytes(head[:8], "little")
        if size > _MAX_EXAMPLE:
            raise FormatError(f"the record claims {size} bytes, over the limit of 2 GiB")
        data = memoryview(self.source.take(size + 4))
        if _checksum(data[:size]) != data[size:]:
            raise FormatError("the TFRecord fails its checksum")
        return _example.parse_example(data[:size])

    def _examples(self) -> Iterator[tuple[str, int, Features]]:
        while self.source.peek(1):
            address = self.source.tell()
            try:
                features = self._take_example()
                key = _text_of(self._needed(features, self._key, "key_feature"))
            except FormatError as error:
                error.offset = address
                raise error._locate(self.source.name) from None
            yield key, address, features

    def entries(self) -> Iterator[tuple[str, int]]:
        return ((key, address) for key, address, _ in self._examples())

    def records(self) -> Iterator[Record]:
        for key, address, features in self._examples():
            try:
                value = self._value(features, address, Part())
            except FormatError as error:
                raise error._locate(self.source.name, key, address) from None
            yield key, value

    def read(self, address: int, part: Part) -> Any:
        self.source.seek(max(address, 0))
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
                f"{self.source.name}: leaving behind the features {unknown}", stacklevel=2
            )
        if self.options.companion:
            return _text_of(self._needed(features, self._transcript, "transcript_feature"))
        frames = self.options.as_asked(part.cut(self._array(features), self.source.name, address))
        if self.options.bundled and self._transcript in features:
            return Bundle(frames, {"transcripts": _text_of(features[self._transcript])})
        return frames

    def _array(self, features: Features) -> NDArray[Any]:
        kind, runs = self._needed(features, self._frames, "frames_feature")
        if kind == INTEGERS:
            values: NDArray[Any] = as_int32(_example.integers_of(runs))
        elif kind == FLOATS or len(runs) <= 1:
            values = _example.floats_of(runs)
        else:
            raise FormatError("the frames are several byte strings, not one")
        dim = self.options.extra.get("dim")
        if self._shape in features and features[self._shape][0] == INTEGERS:
            shape = _example.integers_of(features[self._shape][1]).tolist()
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
        return " ".join(map(str, _example.integers_of(runs).tolist()))
    if kind != BYTES:
        raise FormatError("a key or transcript is stored as floats")
    return b" ".join(runs).decode("utf-8", "surrogateescape")


class TFRecordWriter(Writer):
    def start(self) -> None:
        compression = self.options.get("compression")
        if compression is not None and compression.lower() not in ("gzip", "zlib"):
            raise ValueError(f"compression is 'gzip' or 'zlib', not {compression!r}")
        if compression:
            self.output.compress(compression.lower())

    def write(self, key: bytes, value: Any) -> None:
        key_name, frames_name, transcript_name, shape_name = _feature_names(self.options)
        features: dict[str, tuple[int, Any]] = {key_name: (BYTES, key)}
        if isinstance(value, tuple) and isinstance(value[-1], (str, dict)):
            text = value[1]["transcripts"] if isinstance(value, Bundle) else value[1]
            features[transcript_name] = BYTES, text.encode("utf-8", "surrogateescape")
            value = value[0]
        array = decoded(value)
        code = array.dtype.str[1:] if isinstance(array, np.ndarray) and 0 < array.ndim < 3 else ""
        if code == "f4":
            features[frames_name] = FLOATS, flat_bytes(array)
        elif code == "i4":
            features[frames_name] = INTEGERS, _example.pack_integers(array.ravel())
        else:
            raise FormatError(
                "TFRecord holds float32 and int32 matrices and vectors only"
                + "; --dtype float32 rounds doubles" * (code == "f8")
            )
        features[shape_name] = INTEGERS, _example.pack_integers(array.shape)
        example = _example.encode_example(features)
        if len(example) > _MAX_EXAMPLE:
            raise FormatError("the record is over TFRecord's limit of 2 GiB")
        length, address = struct.pack("<Q", len(example)), self.output.position
        self.output.write([length + _checksum(length), example, _checksum(example)])
        self.listed(key, address)


FORMAT = Format(
    "tfrecord",
    TFRecordReader,
    TFRecordWriter,
    suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
    recognises=_recognises,
    companions=("transcripts",),
    read_options=("dim", "transcripts", *_NAMES),
    write_options=("compression", *_NAMES),
    flags={
        "dim": (int, "D", "TFRecord: the values a frame, for files that store no shape"),
        "compression": (str, "HOW", "TFRecord: write gzip or zlib, whatever the suffix"),
        **{option: (str, "NAME", f"TFRecord: default {name}") for option, name in _NAMES.items()},
    },
)
