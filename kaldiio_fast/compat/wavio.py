"""The names of `kaldiio.wavio`."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from .._core import Part
from .._encoding import Encoder
from .._inputs import Target, binary_side, open_input
from .._options import ReadOptions
from .._writing import write_object
from ..formats.base import WHOLE_FILE


def read_wav(fd: Target, return_size: bool = False) -> Any:
    """Return (rate, samples), or with `return_size` that pair and the bytes it took."""
    with open_input(binary_side(fd)) as source:
        start = source.tell()
        audio = source.read_object(WHOLE_FILE, Part(), ReadOptions("wave"))
        return (audio, source.tell() - start) if return_size else audio


def write_wav(fd: Target, rate: int, array: NDArray[Any]) -> int:
    """Write int16 or uint8 samples as a WAV file, and return its size in bytes."""
    return write_object(fd, (rate, array), Encoder())
