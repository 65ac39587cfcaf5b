"""SpecAugment's time and frequency masks, for `BatchLoader(augment=...)`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Masks, is_float
from ..values.arguments import filler, whole_number

_MOST_MASKS = 1000
_USUAL_WIDTH, _USUAL_COLUMNS = 27, 80  # the usual setting, for filterbanks


class SpecAugment:
    """Sets random runs of frames and of columns to `value`. There is no time warping.

    A mask's width is drawn evenly from 0 to `time_width` or `freq_width`, and a time mask covers at
    most `time_share` of its utterance. The default `freq_width` is 27 for each 80 columns.
    """

    __module__ = "kaldiio_fast.stages"

    def __init__(
        self,
        *,
        time_masks: int = 2,
        time_width: int = 100,
        time_share: float = 0.2,
        freq_masks: int = 2,
        freq_width: int | None = None,
        value: float = 0.0,
    ) -> None:
        if not 0 <= time_share <= 1:
            raise ValueError(f"time_share must be from 0 to 1, not {time_share}")
        self._settings = (
            whole_number("time_masks", time_masks, 0, _MOST_MASKS),
            whole_number("time_width", time_width, 0),
            time_share,
            whole_number("freq_masks", freq_masks, 0, _MOST_MASKS),
        )
        self._freq_width = None if freq_width is None else whole_number("freq_width", freq_width, 0)
        self._value = float(value)

    def masks_for(self, dtype: np.dtype[Any], row_shape: tuple[int, ...], name: str) -> Masks:
        """Return what masks matrices of this type and width without the GIL."""
        if len(row_shape) != 1 or not is_float(dtype):
            raise ValueError(
                f"SpecAugment masks matrices of floats, but {name} is {dtype} with "
                f"{len(row_shape) + 1} axes"
            )
        if (width := self._freq_width) is None:
            width = row_shape[0] * _USUAL_WIDTH // _USUAL_COLUMNS
        return Masks((*self._settings, width), filler("SpecAugment's value", self._value, dtype))

    def __call__(self, features: Any, info: Any) -> NDArray[Any]:
        """Return a masked copy. `info` is what the loader gives a function in `augment=`."""
        if not isinstance(features, np.ndarray):
            raise TypeError(f"SpecAugment masks a matrix, not a {type(features).__name__}")
        masked = np.array(features, order="C")
        masks = self.masks_for(masked.dtype, masked.shape[1:], repr(info.key))
        masks.put_on(masked, info.mask_seed())
        return masked
