"""Mean and variance normalisation, from stored statistics or over a sliding window."""

from __future__ import annotations

import warnings
from typing import Any

from numpy.typing import ArrayLike

from .._core import CmvnStage, SlidingCmnStage
from ..values.arguments import switch, whole_number
from .lookups import Source, is_global, open_speakers, open_statistics
from .settings import Settings

_MIN_WINDOW = 100


class Cmvn(Settings, CmvnStage):
    """`apply-cmvn`. `stats` is one matrix for all, or a table by utterance.

    With `utt2spk`, the table is by speaker.
    """

    __module__ = "kaldiio_fast.stages"

    def __init__(
        self, stats: Source | ArrayLike, utt2spk: Source | None = None, norm_vars: bool = False
    ) -> None:
        norm_vars, table = switch("norm_vars", norm_vars), open_statistics(stats)
        if utt2spk is not None and is_global(table):
            raise ValueError(f"{table.name} has one matrix for all speakers, so utt2spk cannot act")
        speakers = None if utt2spk is None else open_speakers(utt2spk)
        super().__init__(table, speakers, is_global(table), norm_vars)
        self._settings = {"stats": table, "utt2spk": speakers, "norm_vars": norm_vars}


class SlidingCmn(Settings, SlidingCmnStage):
    """`apply-cmvn-sliding`: normalises each frame by the `window` before it, or around it.

    Without `center`, the first frames look ahead to have at least `min_window`.
    """

    __module__ = "kaldiio_fast.stages"

    def __init__(
        self,
        window: int = 600,
        min_window: int = _MIN_WINDOW,
        center: bool = False,
        norm_vars: bool = False,
    ) -> None:
        settings: dict[str, Any] = {
            "window": whole_number("window", window, 1),
            "min_window": whole_number("min_window", min_window, 0),
            "center": switch("center", center),
            "norm_vars": switch("norm_vars", norm_vars),
        }
        # Kaldi demands a smaller min_window beside a small window, though it does not use it.
        if center and min_window != _MIN_WINDOW <= window:
            warnings.warn("min_window has no effect with center=True", stacklevel=2)
            settings["min_window"] = _MIN_WINDOW
        super().__init__(*settings.values())
        self._settings = settings
