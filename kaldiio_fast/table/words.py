"""Transcripts, speakers and symbol tables, held as numbered words with no object for any key."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from .._core import ByteStream, KeyIndex, int_vector_ark
from .columns import Column
from .opening import open as open_any
from .table import Table
from .word_lines import MOST_NUMBER, WordLines, error_at, read_numbers, read_words

Symbols = str | os.PathLike[str] | Mapping[str, int]
_KEYS_AT_ONCE = 1 << 16
_WIDE_SPACES = "\xa0", "\u3000"


def _warn_of_joined_key(found: WordLines, path: str) -> None:
    """Kaldi too takes a word for part of the key if such a space was typed between them."""
    for start in range(0, len(found.keys), _KEYS_AT_ONCE):
        keys = found.keys.spaced_keys(np.arange(start, min(start + _KEYS_AT_ONCE, len(found.keys))))
        for space in _WIDE_SPACES:
            if (at := keys.find(space.encode())) >= 0:
                reason = f"the key holds {space!r}, but only a space or a tab ends a key"
                error = error_at(found, start + keys.count(b" ", 0, at), reason, path)
                return warnings.warn(str(error), stacklevel=6)


class Speakers(Column[str]):
    """Each utterance's speaker, from an utt2spk file. It shares `like` if its keys are those."""

    def __init__(self, path: str, like: KeyIndex | None) -> None:
        found = read_words(path, like, "an utterance and its speaker")
        super().__init__(found.keys)
        self.names, self.name_positions = found.vocabulary, found.words

    def value_at(self, position: int) -> str:
        return self.names.key_at(self.name_positions[position])

    def numbered(self) -> Column[int]:
        """Number the speakers by their bytes, which is the order of `LC_ALL=C sort`."""
        names = self.names.spaced_keys(np.arange(len(self.names))).split()
        numbers = np.empty(len(names), np.int64)
        numbers[sorted(range(len(names)), key=names.__getitem__)] = np.arange(len(names))
        return Column(self.index, numbers[self.name_positions])


def _checked_number(symbol: object, number: int) -> int:
    if not isinstance(number, (int, np.integer)):
        raise TypeError(f"the symbol {symbol!r} needs an integer, not {number!r}")
    if not -MOST_NUMBER - 1 <= number <= MOST_NUMBER:
        raise ValueError(f"the number of the symbol {symbol!r}, {number}, is not an int32")
    return operator.index(number)


class Transcripts(Column[str]):
    """Each utterance's words, with one space between them."""

    def __init__(self, path: str, like: KeyIndex | None) -> None:
        self._path, self._found = path, read_words(path, like)
        super().__init__(self._found.keys)
        if self.index is not like:
            _warn_of_joined_key(self._found, path)

    def value_at(self, position: int) -> str:
        _, vocabulary, words, bounds, _ = self._found
        said = words[bounds[position] : bounds[position + 1]].astype(np.int64)
        return vocabulary.spaced_keys(said)[:-1].decode("utf-8", "surrogateescape")

    def counts(self) -> dict[str, int]:
        _, vocabulary, words, bounds, _ = self._found
        empty = int((np.diff(bounds) == 0).sum())
        return {"words": len(words), "vocabulary": len(vocabulary), "empty": empty}

    def tokens(self, symbols: Symbols, unk: str | int | None) -> Table:
        """The result is an ark in memory, so that a loader's workers read it like any other."""
        name = "the symbols"
        if isinstance(symbols, (str, os.PathLike)):
            symbols = read_numbers(name := os.fsdecode(symbols), None, "a symbol and its number")
        elif not isinstance(symbols, Mapping):
            raise TypeError(f"symbols is a path or a mapping, not a {type(symbols).__name__}")
        if isinstance(unk, str):
            if unk not in symbols:
                raise ValueError(f"unk is {unk!r}, which is not in {name}")
            unk = _checked_number(unk, symbols[unk])
        elif unk is not None:
            unk = _checked_number("unk", unk)
        words = self._found.vocabulary
        if unk is not None and len(words) and not any(word in symbols for word in words):
            example = words.key_at(0)
            reason = f"none of its words, such as {example!r}, is in {name}, so all become unk"
            warnings.warn(f"{self._path}: {reason}", stacklevel=3)
        numbers = self._numbers_of_words(symbols, unk, name)[self._found.words]
        ark = ByteStream(int_vector_ark(self.index, numbers, self._found.bounds), self._path)
        return open_any([ark], kind="int-vector", format="ark")

    def _numbers_of_words(
        self, symbols: Mapping[str, int], unk: int | None, name: str
    ) -> NDArray[np.int32]:
        found = self._found
        numbers = np.empty(len(found.vocabulary), np.int32)
        for number, word in enumerate(found.vocabulary):
            if unk is not None and word not in symbols:  # though a defaultdict would answer
                numbers[number] = unk
                continue
            try:
                numbers[number] = _checked_number(word, symbols[word])
            except KeyError:
                at = np.searchsorted(found.bounds, (found.words == number).argmax(), "right")
                reason = f"the word {word!r} is not in {name}; unk= names a stand-in for such"
                raise error_at(found, int(at) - 1, f"{reason} words", self._path) from None
        return numbers
