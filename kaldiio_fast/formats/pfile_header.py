"""The text header of an ICSI PFile."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core import ByteStream
from ..errors import FormatError

SIGNATURE = b"-pfile_header "
HEADER_SIZE = 32768
_FIRST_LINE = b"-pfile_header version 0 size %d\n" % HEADER_SIZE
UNFINISHED = _FIRST_LINE.ljust(HEADER_SIZE, b"\0")
MAX_COLUMNS = 1 << 20
_MAX_HEADER = 16 << 20


class Header(NamedTuple):
    """Offsets are in bytes, and columns count the two that number each row."""

    sentences: int
    frames: int
    features: range
    labels: range
    rows_start: int = HEADER_SIZE
    index_start: int | None = None

    @property
    def columns(self) -> int:
        return 2 + len(self.features) + len(self.labels)

    @property
    def rows_end(self) -> int:
        return self.rows_start + 4 * self.columns * self.frames

    def encode(self) -> bytes:
        words = self.frames * self.columns
        lines = [
            f"-num_sentences {self.sentences}",
            f"-num_frames {self.frames}",
            f"-first_feature_column {self.features.start}",
            f"-num_features {len(self.features)}",
            f"-first_label_column {self.labels.start}",
            f"-num_labels {len(self.labels)}",
            f"-format dd{self._letters()}",
            f"-data size {words} offset 0 ndim 2 nrow {self.frames} ncol {self.columns}",
            f"-sent_table_data size {self.sentences + 1} offset {words} ndim 1",
            "-end\n",
        ]
        return (_FIRST_LINE + "\n".join(lines).encode()).ljust(HEADER_SIZE, b"\0")

    def _letters(self) -> str:
        if self.columns < HEADER_SIZE - 1024:
            return "f" * len(self.features) + "d" * len(self.labels)
        counts = (len(self.features), "f"), (len(self.labels), "d")
        return "".join(f"{count}{letter}" for count, letter in counts if count)


def _number(text: str, pattern: str) -> int | None:
    found = re.search(rf"^{pattern}[ \t]+(\S+)", text, re.MULTILINE)
    if found and not re.fullmatch("[0-9]{1,18}", found[1]):
        raise FormatError(f"the PFile header has the malformed line {found[0][:80]!r}")
    return int(found[1]) if found else None


def _needed(text: str, name: str) -> int:
    if (number := _number(text, name)) is None:
        raise FormatError(f"the PFile header has no {name}: it is damaged, or was never finished")
    return number


def _check_format(text: str, header: Header) -> None:
    found = re.search(r"^-format[ \t]+(\S+)", text, re.MULTILINE)
    letters = ""
    for count, letter in re.findall(r"([0-9]{0,7})(.)", found[1] if found else ""):
        letters += letter * min(int(count or 1), header.columns + 1 - len(letters))
    wanted = "d" * header.features.start + "f" * len(header.features)
    if found and letters != wanted.ljust(header.columns, "d"):
        raise FormatError("the PFile header's -format does not match its features and labels")


def take_header(stream: ByteStream) -> Header:
    size = _number(stream.peek(256).decode("latin-1"), "-pfile_header version 0 size")
    if size is None or size > _MAX_HEADER:
        raise FormatError("this is not the header of a PFile of version 0")
    text = stream.take(size).partition(b"\0")[0].decode("latin-1")
    counts = [_needed(text, name) for name in ("-num_sentences", "-num_frames", "-num_features")]
    sentences, frames, features, labels = *counts, _number(text, "-num_labels") or 0
    first_feature = (_number(text, "-first_feature_column") if features else None) or 2
    first_label = (_number(text, "-first_label_column") if labels else None) or 2 + features
    columns = 2 + features + labels
    if max(sentences, frames) >= 2**31 or columns > MAX_COLUMNS or (frames and not sentences):
        raise FormatError(
            f"the PFile header claims {sentences} sentences, {frames} frames and {columns} columns"
        )
    index_words = _number(text, r"-sent_table_data size \S+ offset")
    header = Header(
        sentences,
        frames,
        range(first_feature, first_feature + features),
        range(first_label, first_label + labels),
        size + 4 * (_number(text, r"-data size \S+ offset") or 0),
        None if index_words is None else size + 4 * index_words,
    )
    if (
        (
            features
            and labels
            and (first_feature, first_label) not in ((2, 2 + features), (2 + labels, 2))
        )
        or (not (features and labels) and max(header.features.stop, header.labels.stop) != columns)
        or _number(text, r"-data size .{0,99} nrow") not in (None, frames)
        or _number(text, r"-data size .{0,99} ncol") not in (None, columns)
        or _number(text, "-sent_table_data size") not in (None, sentences + 1)
        or (header.index_start or header.rows_end) < header.rows_end
    ):
        raise FormatError("the counts in the PFile header contradict each other")
    _check_format(text, header)
    return header
