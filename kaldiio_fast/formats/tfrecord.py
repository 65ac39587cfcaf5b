"""Reads and writes TensorFlow's TFRecord files, in Lingvo's layout.

Each record is a tf.train.Example with an id, the flattened frames and perhaps a transcript. The
core parses and encodes them.
"""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core import ByteStream, Example, Part, encode_tfrecord, is_tfrecord_head, take_example
from ..errors import FormatError, located
from ..options import ReadOptions, WriteOptions
from ..storage.compression import decompressing, inflater
from ..values.decoder import Decoder, decoded
from .arrays import advice_on_doubles
from .base import Bundle, FileFormat, Record, RecordReader, RecordWriter

_NAMES = {
    "key_feature": "uttid",
    "frames_feature": "frames",
    "transcript_feature": "transcript",
    "shape_feature": "frames_shape",
}


def is_zlib_of_records(head: bytes) -> bool:
    """Whether these bytes start a zlib stream that holds records."""
    try:
        return is_tfrecord_head(inflater().decompress(head, 12))
    except zlib.error:
        return False


def _feature_names(options: ReadOptions | WriteOptions) -> list[bytes]:
    return [(getattr(options, option) or default).encode() for option, default in _NAMES.items()]


def _shown(names: set[bytes]) -> list[str]:
    return sorted(name.decode("utf-8", "replace") for name in names)


def _missing(example: Example, name: bytes, option: str) -> FormatError:
    return FormatError(
        f"the record has no feature {name.decode()!r}, only {_shown(example.names())}; name the "
        f"right one with {option}= or --{option.replace('_', '-')}"
    )


def _text_of(example: Example, name: bytes, option: str) -> str:
    try:
        return example.text(name)
    except KeyError:
        raise _missing(example, name, option) from None


class TFRecordReader(RecordReader):
    def __init__(self, format: FileFormat, stream: ByteStream, decoder: Decoder) -> None:
        if not is_tfrecord_head(stream.peek(12)) and is_zlib_of_records(stream.peek(1024)):
            stream = decompressing(stream, "zlib")
        super().__init__(format, stream, decoder)
        self._key, self._frames, self._transcript, self._shape = _feature_names(self.options)
        self._mentioned = {self._key, self._frames, self._transcript, self._shape}

    def _examples(self) -> Iterator[tuple[str, int, Example]]:
        stream = self.stream
        while True:
            address = stream.tell()
            try:
                if (example := take_example(stream, True)) is None:
                    return
                key = _text_of(example, self._key, "key_feature")
            except FormatError as error:
                error.offset = address
                raise located(error, stream.name) from None
            yield key, address, example

    def entries(self) -> Iterator[tuple[str, int]]:
        return ((key, address) for key, address, _ in self._examples())

    def records(self) -> Iterator[Record]:
        for key, address, example in self._examples():
            try:
                value = self._value(example, address, None)
            except FormatError as error:
                raise located(error, self.stream.name, key, address) from None
            yield key, value

    def read(self, address: int, part: Part) -> Any:
        self.stream.seek(max(address, 0))
        return self._value(take_example(self.stream, False), address, part)

    def _value(self, example: Example, address: int, part: Part | None) -> Any:
        options = self.options
        if options.copying and (unknown := example.names() - self._mentioned):
            self._mentioned.update(unknown)
            warnings.warn(
                f"{self.stream.name}: leaving behind the features {_shown(unknown)}", stacklevel=2
            )
        if options.companion:
            return _text_of(example, self._transcript, "transcript_feature")
        try:
            frames = example.array(self._frames, self._shape, options.dim)
        except KeyError:
            raise _missing(example, self._frames, "frames_feature") from None
        if part:
            frames = part.cut(frames, self.stream.name, address)
        frames = self.decoder.as_asked(frames)
        if options.bundled and self._transcript in example.names():
            return Bundle(frames, {"transcripts": example.text(self._transcript)})
        return frames


class TFRecordWriter(RecordWriter):
    def start(self) -> None:
        self._names = _feature_names(self.options)
        compression = self.options.compression
        if compression is not None and compression.lower() not in ("gzip", "zlib"):
            raise ValueError(f"compression is 'gzip' or 'zlib', not {compression!r}")
        if compression:
            self.output.compress("gz" if compression.lower() == "gzip" else "zlib")

    def write(self, key: bytes, value: Any) -> None:
        transcript = None
        if isinstance(value, Bundle):
            value = value.value, value.companions["transcripts"]
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
            value, transcript = value[0], value[1].encode("utf-8", "surrogateescape")
        array = decoded(value)
        is_array = isinstance(array, np.ndarray)
        record = encode_tfrecord(self._names, key, array, transcript) if is_array else None
        if record is None:
            advice = advice_on_doubles(array.dtype.str[1:]) if is_array else ""
            raise FormatError("TFRecord holds float32 and int32 matrices and vectors only" + advice)
        address = self.output.position
        self.output.write([record])
        self.list_written(key, address)
