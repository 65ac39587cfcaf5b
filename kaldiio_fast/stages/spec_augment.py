"""SpecAugment's time and frequency masks, for `BatchLoader(augment=...)`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Masks, is_float
from ..values.arguments import filler


class SpecAugment:
    """Sets random runs of frames and of columns to `value`. There is no time warping.

    A mask's width is drawn evenly from 0 to `time_width` or `freq_width`, and a time mask covers at
    most `time_share` of its utterance.
    """

    __module__ = "kaldiio_fast.stages"

    def __init__(
        self,
        *,
        time_masks: int = 2,
        time_width: int = 100,
        time_share: float = 0.2,
        freq_masks: int = 2,
        freq_width: int = 27,
        value: float = 0.0,
    ) -> None:
        counts = [*map(operator.index, (time_masks, time_width, freq_masks, freq_width))]
        if min(counts) < 0 or not 0 <= time_share <= 1:
            raise ValueError("numbers and widths of masks start at 0, and time_share is 0 to 1")
        self._settings, self._value = (*counts[:2], time_share, *counts[2:]), float(value)

    def masks_for(self, dtype: np.dtype[Any], ndim: int, name: str) -> Masks:
        if ndim != 2 or not is_float(dtype):
            raise ValueError(
                f"SpecAugment masks matrices of floats, but {name} is {dtype} with {ndim} axes"
            )
        return Masks(self._settings, filler("SpecAugment's value", self._value, dtype))

    def __call__(self, features: Any, info: Any) -> NDArray[Any]:
        """Return a masked copy. `info` is what the loader gives a function in `augment=`."""
        if not isinstance(features, np.ndarray):
            raise TypeError(f"SpecAugment masks a matrix, not a {type(features).__name__}")
        masked = np.array(features, order="C")
        self.masks_for(masked.dtype, masked.ndim, repr(info.key)).put_on(masked, info.mask_seed())
        return masked
