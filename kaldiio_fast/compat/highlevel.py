"""The names of `kaldiio.highlevel`."""

from .loading import ReadHelper
from .saving import WriteHelper

__all__ = ["ReadHelper", "WriteHelper"]
