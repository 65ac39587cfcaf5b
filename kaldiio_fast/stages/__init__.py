"""What changes features on their way to a batch. See docs/training.md."""

from .frames import Cmvn, Deltas, SelectFrames, SlidingCmn, Splice, Subsample
from .spec_augment import SpecAugment

__all__ = ["Cmvn", "Deltas", "SelectFrames", "SlidingCmn", "SpecAugment", "Splice", "Subsample"]
