"""Where each utterance, its tokens and its padding go in a batch's arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import is_float, pooled_array
from ..errors import FormatError
from ..values.arguments import filler
from .filling import Padding
from .rows import as_rows, is_text, row_shape_of
from .sharding import Numbers

WRAP = "wrap"
_FLOAT_NAMES = ("nan", "inf", "-inf")
Pad = float | str | Mapping[str, float | str]


class Laid(NamedTuple):
    """One stream's part of a batch."""

    data: Any
    lengths: Numbers


def _held_by(dtype: np.dtype[Any], value: Any, what: str, is_token: bool) -> NDArray[Any]:
    if isinstance(value, str) and not (is_float(dtype) and value.lower() in _FLOAT_NAMES):
        raise ValueError(f'{what} is {value!r}; give a number, or pad="wrap"')
    return filler(what, value, dtype, is_token and isinstance(value, (int, np.integer)))


class Layout(NamedTuple):
    name: str
    pad: Any
    bos: int | None
    eos: int | None

    @property
    def tokens(self) -> int:
        return (self.bos is not None) + (self.eos is not None)

    def fillings(self, dtype: np.dtype[Any]) -> list[NDArray[Any] | None]:
        """The pad value, or None to wrap; and the begin and end tokens, or None."""
        wraps = isinstance(self.pad, str) and self.pad == WRAP
        if self.pad is None:
            raise TypeError(f'pad for {self.name!r} is None; give a number, or pad="wrap"')
        if wraps and self.tokens:
            raise ValueError(f'{self.name!r} has bos or eos, so it cannot have pad="wrap"')
        values = {"pad": None if wraps else self.pad, "bos": self.bos, "eos": self.eos}
        return [
            None
            if value is None
            else _held_by(dtype, value, f"{option} for {self.name!r}", option != "pad")
            for option, value in values.items()
        ]

    def lay_out(
        self,
        counts: Numbers,
        least: int,
        row_shape: tuple[int, ...],
        dtype: np.dtype[Any],
        allocate: Callable[[tuple[int, ...]], NDArray[Any]],
    ) -> tuple[Laid, NDArray[Any], Numbers, Padding]:
        """Make an array with room for at least `least` rows each, and put the tokens in.

        Also return it as one run of rows, where each utterance starts in that, and the padding.
        """
        pad, bos, eos = self.fillings(dtype)
        lengths, longest = counts + self.tokens, max(int(counts.max()), least) + self.tokens
        array = allocate((len(counts), longest, *row_shape))
        rows = array.reshape(len(counts) * longest, *row_shape)
        tops = np.arange(len(counts)) * longest
        if bos is not None:
            rows[tops] = bos
        if eos is not None:
            rows[tops + lengths - 1] = eos
        padding = Padding(tops + lengths, tops + longest, None if pad is None else pad.tobytes())
        return Laid(array, lengths), rows, tops + (bos is not None), padding

    def collate(self, keys: list[str], values: list[Any], least: int, text: bool) -> Laid:
        """For values that Python made. `text` says that an empty list stands for no words."""
        if all(is_text(value) or _is_empty_list(value) for value in values) and (
            text or any(map(is_text, values))
        ):
            if self.tokens:
                raise ValueError(f"{self.name!r} is text, so it cannot have bos or eos")
            return Laid(values, np.array([len(value) for value in values], np.int64))
        arrays = [as_rows(value, self.name, key) for key, value in zip(keys, values, strict=True)]
        if not (self.tokens or any(array.ndim for array in arrays)):
            return Laid(np.stack(arrays), np.ones(len(arrays), np.int64))
        arrays = [np.atleast_1d(array) for array in arrays]
        filled = [array for array in arrays if array.size] or arrays
        row_shape = row_shape_of(filled[0].shape)
        dtype = np.result_type(*{array.dtype for array in filled})
        for key, array in zip(keys, arrays, strict=True):
            if len(array) and array.shape[1:] != row_shape:
                reason = f"the shape {array.shape} does not go with {filled[0].shape}"
                raise FormatError(reason, f"stream {self.name!r}", key)
        counts = np.array([len(array) for array in arrays], np.int64)
        laid, rows, targets, padding = self.lay_out(
            counts, least, row_shape, dtype, lambda shape: pooled_array(shape, dtype)
        )
        for number, array in enumerate(arrays):
            rows[targets[number] :][: len(array)] = array.reshape(len(array), *row_shape)
            padding.write(rows, number, targets[number])
        return laid


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value
