"""ICSI's PFile: numbered rows of features and labels. An address is a sentence's number."""

from __future__ import annotations

import array
import functools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import ByteStream, ListLines, Part, take_big_endian_rows
from ..errors import FormatError, located
from ..storage.compression import lines_of
from ..storage.names import DEFAULT_STORAGE
from ..values.decoder import Decoder
from .arrays import ArrayReader
from .base import WHOLE_FILE, Bundle, FileFormat
from .pfile_header import SIGNATURE, take_header

_FIRST_SCAN = 64 << 10


def _listed_keys(key_list: str | tuple[str, ...], pfile: ByteStream) -> list[str]:
    if not isinstance(key_list, str):
        return [str(key) for key in key_list]
    storage = pfile.origin.storage if pfile.origin else DEFAULT_STORAGE
    with lines_of(storage.file(key_list).open()).stream as stream:
        return [key for key, _ in ListLines(stream, None, True)]


class PFileReader(ArrayReader):
    def __init__(self, format: FileFormat, stream: ByteStream, decoder: Decoder) -> None:
        super().__init__(format, stream, decoder)
        options = self.options
        try:
            header = self._header = take_header(stream)
        except FormatError as error:
            raise located(error, stream.name, offset=0) from None
        if options.companion and not header.labels:
            raise FormatError("this PFile holds no labels", stream.name)
        self._row_size = 4 * header.columns
        alignments_alone = len(header.labels) == 1 and not header.features
        self._gives_labels = bool(options.companion) or alignments_alone
        self._bundles = options.bundled and bool(header.labels) and not self._gives_labels
        index = None if stream.size is None else self._read_index()
        self._indexed = index is not None
        # Each sentence's first row. Without a sound index, it grows as the rows are walked.
        self._starts = array.array("i", [0] if index is None else index.tobytes())

    def _read_index(self) -> NDArray[np.int32] | None:
        header, stream = self._header, self.stream
        size = 4 * (header.sentences + 1)
        if header.index_start is None or header.index_start > 2**61:
            return None
        stream.seek(header.index_start)
        if len(data := stream.peek(size)) < size:
            return None
        index = np.frombuffer(data, ">i4").astype(np.int32)
        sound = index[0] == 0 and index[-1] == header.frames and (index[1:] > index[:-1]).all()
        return index if sound else None

    def _seek_row(self, row: int) -> None:
        self.stream.seek(self._header.rows_start + row * self._row_size)

    def _walk_sentence(self) -> None:
        """Find where the last known sentence ends, from the numbers that start each row."""
        sentence, start, stream = len(self._starts) - 1, self._starts[-1], self.stream
        left, length, count = self._header.frames - start, 0, _FIRST_SCAN // self._row_size + 1
        self._seek_row(start)
        while length < left:
            count = min(count, left)
            data = stream.peek(count * self._row_size)
            words = np.frombuffer(data, ">i4", len(data) // 4)
            numbers = words[:: self._header.columns]
            others = np.flatnonzero(numbers != sentence)
            if len(others):
                length = int(others[0])
                break
            stream.require(count * self._row_size)
            length, count = count, 2 * count
        last = sentence + 1 == self._header.sentences
        if not length or last != (length == left) or not (last or numbers[length] == sentence + 1):
            offset = stream.tell() + length * self._row_size
            reason = f"the rows do not go on from sentence {sentence} as the header says"
            raise FormatError(reason, offset=offset)
        self._starts.append(start + length)

    def _span(self, sentence: int) -> tuple[int, int]:
        if sentence == WHOLE_FILE and self._header.sentences == 1:
            sentence = 0
        if not 0 <= sentence < self._header.sentences:
            raise FormatError(
                f"this PFile has {self._header.sentences} sentences; name one as PATH:N, from 0"
            )
        while len(self._starts) < sentence + 2:
            self._walk_sentence()
        return self._starts[sentence], self._starts[sentence + 1]

    def _check_ends_at(self, sentence: int, end: int) -> None:
        """The index has no checksum, and a low entry must not give a short sentence."""
        if self._indexed and end < self._header.frames:
            self._seek_row(end)
            if self.stream.peek(8) != struct.pack(">ii", sentence + 1, 0):
                reason = f"the index ends sentence {sentence} here, but the rows do not"
                raise FormatError(reason, offset=self.stream.tell())

    def _check_tail(self) -> None:
        header, stream = self._header, self.stream
        if header.index_start is None:
            self._seek_row(header.frames)
            if stream.peek(1) and stream.peek(4) != bytes(4):  # an index that is not announced
                reason = "more rows follow the ones that the header counts"
                raise FormatError(reason, stream.name, offset=header.rows_end)
        else:
            index = self._read_index()
            if index is None or index.tobytes() != self._starts.tobytes():
                reason = "the sentence index is damaged or cut short"
                raise FormatError(reason, stream.name, offset=header.index_start)
            if stream.peek(index.nbytes + len(SIGNATURE))[index.nbytes :] == SIGNATURE:
                reason = "another PFile follows this one; they cannot be joined by cat"
                raise FormatError(reason, stream.name, offset=stream.tell() + index.nbytes)

    def reads_rows_alone(self) -> bool:
        return True

    def entries(self) -> Iterator[tuple[str, int]]:
        key_list, count = self.options.key_list, self._header.sentences
        keys = None if key_list is None else _listed_keys(key_list, self.stream)
        if keys is not None and len(keys) != count:
            reason = f"there are {count} sentences, but the key list has {len(keys)} keys"
            raise FormatError(reason, self.stream.name)
        stem = self.stem
        for sentence in range(count):
            key = f"{stem}-{sentence}" if keys is None else keys[sentence]
            try:
                self._span(sentence)
            except FormatError as error:
                raise located(error, self.stream.name, key) from None
            yield key, sentence
        self._check_tail()

    def _shape(self, frames: int, labels: bool) -> tuple[int, ...]:
        width = len(self._header.labels if labels else self._header.features)
        return (frames,) if labels and width == 1 else (frames, width)

    def shape_and_type(self, address: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        start, end = self._span(address)
        dtype = np.dtype(np.int32 if self._gives_labels else np.float32)
        return self._shape(end - start, self._gives_labels), dtype

    def _take(self, sentence: int, first: int, count: int, columns: range, dtype: Any) -> Any:
        rows = np.empty((count, len(columns)), dtype)  # the walk or the index vouches for the size
        self._seek_row(self._starts[sentence] + first)
        take_big_endian_rows(self.stream, self._row_size // 4, columns.start, rows, sentence, first)
        return rows

    def _fetch(self, sentence: int, first: int, count: int) -> Any:
        if not self._gives_labels:
            return self._take(sentence, first, count, self._header.features, np.float32)
        labels = self._take(sentence, first, count, self._header.labels, np.int32)
        return labels.reshape(self._shape(count, labels=True))

    def read(self, address: int, part: Part) -> Any:
        sentence = max(address, 0)
        start, end = self._span(address)
        if self._bundles:
            value: Any = self._bundle(sentence, end - start, part)
        elif part:
            fetch = functools.partial(self._fetch, sentence)
            value = self.select(self.shape_and_type(address)[0], address, part, fetch)
        else:
            value = self.decoder.as_asked(self._fetch(sentence, 0, end - start))
        self._check_ends_at(sentence, end)
        return value

    def _bundle(self, sentence: int, frames: int, part: Part) -> Bundle:
        header, name = self._header, self.stream.name
        rows = self._take(sentence, 0, frames, range(header.columns), np.int32)
        features, labels = (
            rows[:, c.start : c.stop].copy() for c in (header.features, header.labels)
        )
        features = self.decoder.as_asked(part.cut(features.view(np.float32), name, sentence))
        labels = labels.reshape(self._shape(frames, labels=True))
        return Bundle(features, {"labels": part.cut_rows(labels, name, sentence)})

    def facts(self) -> dict[str, Any]:
        return {"label_columns": len(self._header.labels)}
