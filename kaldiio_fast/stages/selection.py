"""Stages that choose among frames. They take alignments and other arrays as well as features."""

from __future__ import annotations

from .._core import SelectFramesStage, SubsampleStage
from ..values.arguments import LARGEST, whole_number
from .lookups import Source, open_voice_activity
from .settings import Settings


class Subsample(Settings, SubsampleStage):
    """`subsample-feats`: every `n`th frame from `offset` on. A negative `n` repeats each frame."""

    __module__ = "kaldiio_fast.stages"

    def __init__(self, n: int = 1, offset: int = 0) -> None:
        n, offset = whole_number("n", n, -LARGEST), whole_number("offset", offset, 0)
        if n == 0:
            raise ValueError("n must not be 0")
        if n < 0 and offset:
            raise ValueError("a negative n repeats every frame, so it takes no offset")
        super().__init__(n, offset)
        self._settings = {"n": n, "offset": offset}


class SelectFrames(Settings, SelectFramesStage):
    """`select-voiced-frames`: keeps the frames that have a 1 in the key's vector in `vad`."""

    __module__ = "kaldiio_fast.stages"

    def __init__(self, vad: Source) -> None:
        super().__init__(table := open_voice_activity(vad))
        self._settings = {"vad": table}
