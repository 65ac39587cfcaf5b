"""Lists whose lines are a key and some words, or a key and a number."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import ByteStream, KeyIndex, read_word_lines
from ..errors import FormatError
from ..storage.inputs import lines_of, open_file
from .columns import Column

MOST_NUMBER = 2**31 - 1


class WordLines(NamedTuple):
    """The key at `n` is on line `lines[n]`, and has `words[bounds[n]:bounds[n + 1]]`."""

    keys: KeyIndex
    vocabulary: KeyIndex  # the different words, in the order of their first use
    words: NDArray[np.int32]  # positions in the vocabulary
    bounds: NDArray[np.int64]
    lines: NDArray[np.int64]


def words_in(stream: ByteStream, like: KeyIndex | None = None) -> WordLines:
    """Closes the stream."""
    lines = lines_of(stream)
    with lines.stream:
        return WordLines(*read_word_lines(lines, like))


def read_words(path: str, like: KeyIndex | None, one_word: str | None = None) -> WordLines:
    """`one_word` says what a line must hold, where that is a key and exactly one word."""
    found = words_in(open_file(path), like)
    if one_word and len(wrong := np.flatnonzero(np.diff(found.bounds) != 1)):
        raise error_at(found, int(wrong[0]), f"expected {one_word}, and nothing else", path)
    return found


def error_at(found: WordLines, position: int, reason: str, path: str) -> FormatError:
    return FormatError(reason, path, found.keys.key_at(position), line=int(found.lines[position]))


def read_numbers(path: str, like: KeyIndex | None, what: str) -> Column[int]:
    found = read_words(path, like, what)
    numbers = np.empty(len(found.vocabulary), np.int64)
    for word, text in enumerate(found.vocabulary):
        if not re.fullmatch("[0-9]{1,10}", text) or int(text) > MOST_NUMBER:
            reason = f"{text[:40]!r} is not a number from 0 to {MOST_NUMBER}"
            raise error_at(found, int((found.words == word).argmax()), reason, path)
        numbers[word] = int(text)
    return Column(found.keys, numbers[found.words])


def words_of(text: str) -> list[str]:
    """As in Kaldi, only ASCII white space parts words."""
    return re.findall(r"\S+", text, re.ASCII)
