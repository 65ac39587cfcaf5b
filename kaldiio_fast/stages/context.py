"""Stages that widen each frame with what its neighbours hold."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .._core import DeltasStage, SpliceStage
from ..values.arguments import whole_number
from .settings import Settings


def _delta_weights(order: int, window: int) -> NDArray[np.float32]:
    """Each order's filter is the one before, filtered again. In float32, to round as Kaldi does."""
    filters = [np.ones(1, np.float32)]
    share = np.float32(1 / sum(step * step for step in range(-window, window + 1)))
    for _ in range(order):
        last = filters[-1]
        weights = np.zeros(len(last) + 2 * window, np.float32)
        for start, step in enumerate(range(-window, window + 1)):
            weights[start : start + len(last)] += np.float32(step) * last
        filters.append(weights * share)
    return np.concatenate(filters)[1:]


class Deltas(Settings, DeltasStage):
    """`add-deltas`: appends `order` derivatives, each over `window` frames on either side."""

    __module__ = "kaldiio_fast.stages"

    def __init__(self, order: int = 2, window: int = 2) -> None:
        order, window = whole_number("order", order, 0, 999), whole_number("window", window, 1, 999)
        super().__init__(order, window, _delta_weights(order, window))
        self._settings = {"order": order, "window": window}


class Splice(Settings, SpliceStage):
    """`splice-feats`: puts each frame in one row with `left` before it and `right` after it."""

    __module__ = "kaldiio_fast.stages"

    def __init__(self, left: int = 4, right: int = 4) -> None:
        left, right = whole_number("left", left, 0), whole_number("right", right, 0)
        super().__init__(left, right)
        self._settings = {"left": left, "right": right}
