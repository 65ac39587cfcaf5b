"""How records are read: the caller's choices, and the records that Python decodes."""

from __future__ import annotations

import io
import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._audio import decode_sound_file
from ._core import Options, Source, Stored
from ._errors import FormatError, place_name
from ._npy import read_array, read_npy_header

RANKS = {"matrix": 2, "sparse-matrix": 2, "vector": 1, "int-vector": 1}
COMPANIONS = ("labels", "transcripts")  # what some formats store beside the features


class _EndianError(ValueError, AssertionError):
    """kaldiio raises AssertionError here."""


def is_big_endian(endian: str) -> bool:
    if endian not in ("<", ">"):
        raise _EndianError(f"endian must be '<' or '>', not {endian!r}")
    return endian == ">"


class ReadOptions(Options):
    """`extra` holds the options that only some formats know."""

    def __init__(
        self,
        kind: str | None = None,
        endian: str = "<",
        dtype: DTypeLike | None = None,
        allow_pickle: bool = False,
        stored: bool = False,
        extra: dict[str, Any] | None = None,
    ) -> None:
        float_type = None if dtype is None else np.dtype(dtype)
        if float_type is not None and float_type not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {float_type}")
        self.extra = extra or {}
        companion = next((name for name in COMPANIONS if self.extra.get(name)), None)
        if companion and not isinstance(self.extra[companion], (int, np.bool_)):
            raise TypeError(f"{companion}=True reads a file's own {companion}; it takes no path")
        all_foreign = bool(companion or self.extra.get("all_foreign"))
        super().__init__(kind, is_big_endian(endian), float_type, stored, all_foreign)
        self.companion = companion  # what to read in place of the features
        self.allow_pickle = allow_pickle
        self._noted: set[str] = set()
        self._arguments = (kind, endian, dtype, allow_pickle, stored, extra)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @property
    def bundled(self) -> bool:
        """Whether a reader is to give a value together with its companions."""
        return bool(self.extra.get("bundled"))

    def dtype_for(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        return self.dtype if self.dtype is not None and stored.kind == "f" else stored

    def as_asked(self, array: NDArray[Any]) -> NDArray[Any]:
        """Apply `kind` and `dtype` to an array that a format has decoded in Python."""
        if self.kind is None and self.dtype is None:
            return array
        rank = RANKS.get(self.kind or "", None if self.kind else array.ndim)
        if array.ndim != rank or (self.kind == "int-vector" and array.dtype.kind not in "iu"):
            raise FormatError(
                f'kind="{self.kind}" was asked for, but got {array.dtype} of shape {array.shape}'
            )
        return array.astype(self.dtype_for(array.dtype), copy=False)

    def note_parsed_text(self, array: NDArray[Any], bracketed: bool, name: str, key: str) -> None:
        """Text does not say what its numbers are, so a copy says once what it took them for."""
        if array.dtype.kind == "i" and bracketed and self.kind is None:
            note = (
                "taking whole numbers in brackets as integers; --kind vector takes them as floats"
            )
        elif array.dtype.kind == "f" and self.dtype is None:
            note = "taking text as float32, about 7 digits; --dtype float64 keeps more"
        else:
            return
        if note not in self._noted:
            self._noted.add(note)
            warnings.warn(f"{place_name(name, key, None, None)}: {note}", stacklevel=1)

    def require_pickle_allowed(self) -> None:
        if not self.allow_pickle and os.environ.get("KALDIIO_FAST_ALLOW_PICKLE") != "1":
            raise FormatError(
                "this is a pickle, and loading one can run any code; if you trust it, pass "
                "allow_pickle=True or set KALDIIO_FAST_ALLOW_PICKLE=1"
            )

    def decode_extended(self, tag: str, data: NDArray[np.uint8], flac_samples: int) -> Any:
        settings = self.extra.get("load_kwargs") or {}
        if tag == "AUDIO":
            return decode_sound_file(data.tobytes(), flac_samples, settings)
        if tag == "NPY" and data[:2].tobytes() != b"PK":
            source = Source(data, None)
            return read_array(source, read_npy_header(source))
        if tag == "PKL":
            self.require_pickle_allowed()
        try:
            if tag == "NPY":
                return np.load(io.BytesIO(data.data), allow_pickle=False)
            import pickle

            return pickle.loads(data.data, **settings)
        except Exception as error:
            raise FormatError(f"the {tag} record cannot be loaded: {error!r}") from error


def decoded(value: Any) -> Any:
    """Return the value that a stored record holds. Other values pass through."""
    if not isinstance(value, Stored):
        return value
    return Source(value.data, None).read_object(0, None, ReadOptions(value.needed_kind))
