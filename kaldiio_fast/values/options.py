"""The caller's choices for reading."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import ByteStream, Options, RecordInfo, Stored, StreamReader, is_float
from ..errors import FormatError, place_name
from .extended import decode_extended
from .recent import RecentRecordings
from .sound_files import Data, SoundFile, decode_sound
from .unused import Unused

RANKS = {"matrix": 2, "sparse-matrix": 2, "vector": 1, "int-vector": 1}
COMPANIONS = ("labels", "transcripts")  # what some formats store beside the features
AUDIO_TYPES = ("int16", "float32")
# Whether these act depends on the record.
_OF_RECORDS = ("dtype", "endian", "load_kwargs", "audio", "rate")
_PARSED_AS_FLOATS = ("posterior", "float", "double")


class _EndianError(ValueError, AssertionError):
    """kaldiio raises AssertionError here."""


def is_big_endian(endian: str) -> bool:
    if endian not in ("<", ">"):
        raise _EndianError(f"endian must be '<' or '>', not {endian!r}")
    return endian == ">"


def _audio_type(audio: DTypeLike | None) -> np.dtype[Any] | None:
    if audio is None:
        return None
    with contextlib.suppress(TypeError):
        if np.dtype(audio) in AUDIO_TYPES:
            return np.dtype(audio)
    raise ValueError(f'audio must be "int16" or "float32", not {audio!r}')


def _sample_rate(rate: float | None) -> int:
    if rate is not None and not (
        isinstance(rate, numbers.Real) and 0 < rate < 2**31 and not rate % 1
    ):
        raise ValueError(f"rate must be a whole number of samples a second, not {rate!r}")
    return int(rate or 0)


class FormatOptions(NamedTuple):
    """The options that only some formats know. None stands for one that was not given."""

    format: str | None = None
    labels: bool | None = None
    transcripts: bool | None = None
    key_list: str | os.PathLike[str] | Iterable[str] | None = None
    dim: int | None = None
    key_feature: str | None = None
    frames_feature: str | None = None
    transcript_feature: str | None = None
    shape_feature: str | None = None
    compression: str | None = None
    max_error: float | None = None
    level: int | None = None
    htk_period: int | None = None
    htk_kind: int | None = None
    codec: str | None = None

    def given(self) -> list[str]:
        """Name the options that need a format of their own to act."""
        chosen = [self._fields[n] for n, value in enumerate(self) if value is not None]
        return [name for name in chosen if name not in ("format", *COMPANIONS)]


class ReadOptions(Options):
    """With `bundled`, a value comes together with its companions, and with `described`, together
    with what its file says of it. The first file and the first record settle which are `unused`.
    """

    described = False
    on_reader: Callable[[Any], None] | None = None
    on_index: Callable[[Any], None] | None = None  # gets each KeyIndex before its records are read

    def __init__(
        self,
        kind: str | None = None,
        endian: str = "<",
        dtype: DTypeLike | None = None,
        allow_pickle: bool = False,
        formats: FormatOptions = FormatOptions(),  # noqa: B008
        copying: bool = False,
        bundled: bool = False,
        wide_text: bool = False,
        load_kwargs: dict[str, Any] | None = None,
        unused: Unused | None = None,
        audio: DTypeLike | None = None,
        rate: int | None = None,
    ) -> None:
        floats = None if dtype is None else np.dtype(dtype)
        if floats is not None and floats not in (np.float16, np.float32, np.float64):
            raise ValueError(f"dtype must be float16, float32 or float64, not {floats}")
        companion = "labels" if formats.labels else "transcripts" if formats.transcripts else None
        if companion and not isinstance(getattr(formats, companion), (int, np.bool_)):
            raise TypeError(f"{companion}=True reads a file's own {companion}; it takes no path")
        swap, format = is_big_endian(endian), formats.format or None
        if audio is not None and dtype is not None:
            raise ValueError("audio and dtype both choose the samples' type; give one of them")
        sound = _audio_type(audio), _sample_rate(rate)
        super().__init__(kind, swap, floats, format, copying, wide_text, bool(companion), *sound)
        self._audio, self._rate, self.recent = audio, rate, RecentRecordings()
        self.companion = companion  # what to read in place of the features
        self.allow_pickle, self.formats, self.bundled = allow_pickle, formats, bundled
        self._load_kwargs, self._noted = load_kwargs or {}, set[str]()
        self._arguments = kind, endian, dtype, allow_pickle, formats, copying, bundled, wide_text
        of_labels = companion or format == "comma-labels"  # which are read as they are
        chosen = {
            "dtype": dtype is not None,
            "audio": audio is not None,
            "rate": rate,
            "endian": swap,
            "load_kwargs": load_kwargs,
            "kind": of_labels and kind not in (None, "int-vector"),
        }
        self.unused = unused or Unused([*formats.given(), *filter(chosen.get, chosen)])
        self.watching = bool(self.unused.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self._arguments, None, self.unused, self._audio, self._rate)

    def without_dtype(self) -> ReadOptions:
        kind, endian, _, allow_pickle, formats, copying, bundled, _ = self._arguments
        return ReadOptions(
            kind, endian, None, allow_pickle, formats, copying, bundled, True, None, self.unused
        )

    def note_reader(self, reader: Any) -> None:
        """Called with each RecordReader that is made."""
        if self.on_reader:
            self.on_reader(reader)
        if not self.watching:
            return
        format, name = reader.format, reader.stream.name
        if self.companion:
            self.unused.warn(["dim", "dtype", "kind"], f"the {self.companion} of {name}")
        self.unused.acted(*format.read_options)
        later = _OF_RECORDS if reader.native else () if format.name == "comma-labels" else ["dtype"]
        idle = self.unused.names - {"root", *later}
        self.unused.warn(idle, f"{name}, which is in the {format.name} format")
        self.watching = not self.unused.names.isdisjoint(_OF_RECORDS)

    def note_record(
        self, info: RecordInfo, kind: str, text: bool, swapped: bool, name: str, key: str | None
    ) -> None:
        """Called with the first record, if `watching`."""
        self.watching = False
        acts = {
            "dtype": is_float(info.dtype) or (text and kind in _PARSED_AS_FLOATS),
            "endian": swapped,
            **dict.fromkeys(("audio", "rate"), bool(info.rate) or kind in ("wave", "AUDIO")),
            "load_kwargs": kind in ("AUDIO", "PKL"),
        }
        self.unused.acted(*filter(acts.get, acts))
        sort = "text " * text + kind
        place = place_name(name, key, None, None)
        self.unused.warn(self.unused.names - {"root"}, f"the {sort} record in {place}")

    def as_asked(self, array: NDArray[Any]) -> NDArray[Any]:
        """Apply `kind` and `dtype` to an array that a format has decoded in Python."""
        rank = RANKS.get(self.kind) if self.kind else array.ndim
        if array.ndim != rank or (self.kind == "int-vector" and array.dtype.kind not in "iu"):
            raise FormatError(
                f'kind="{self.kind}" was asked for, but got {array.dtype} of shape {array.shape}'
            )
        if self.watching:
            self.watching = False
            if is_float(array.dtype):
                self.unused.acted("dtype")
            self.unused.warn(["dtype"], f"an array of {array.dtype}")
        return self.cast(array)

    def note_parsed_text(self, array: NDArray[Any], bracketed: bool, name: str, key: str) -> None:
        """Text does not say what its numbers are, so a copy says once what it took them for."""
        if array.dtype.kind == "i" and bracketed and self.kind is None:
            note = "whole numbers in brackets as integers; --kind vector takes them as floats"
        elif array.dtype.kind == "f" and self.dtype is None:
            note = "text as float32, about 7 digits; --dtype float64 keeps more"
        else:
            return
        if note not in self._noted:
            self._noted.add(note)
            warnings.warn(f"{place_name(name, key, None, None)}: taking {note}", stacklevel=1)

    def decode_extended(self, tag: str, data: NDArray[np.uint8], flac_samples: int) -> Any:
        """`tag` is a record's, or else the name of a whole file's sound format."""
        if tag in ("NPY", "PKL"):
            return decode_extended(tag, data, self.allow_pickle, self._load_kwargs)
        sort, scaled = None if tag == "AUDIO" else tag, self._audio is not None
        return decode_sound(data.tobytes(), sort, flac_samples, self._load_kwargs, scaled)

    def open_sound(
        self, data: Data, sort: str | None, flac_samples: int, recording: tuple[str, int] | None
    ) -> SoundFile:
        """`recording` is the record's place, if it is one that segments are cut from."""
        held = functools.partial(self.recent.holder, *recording) if recording else None
        return SoundFile(data, sort, flac_samples, self._load_kwargs, self._audio is not None, held)

    def rate_of(self, audio: Any) -> int | None:
        """Return the sample rate of audio that is being copied."""
        if not isinstance(audio, Stored):
            return int(audio[0])
        return StreamReader(ByteStream(audio.data), ReadOptions()).describe(0).rate


def decoded(value: Any) -> Any:
    """Return the value that a stored record holds. Other values pass through."""
    if not isinstance(value, Stored):
        return value
    return StreamReader(ByteStream(value.data), ReadOptions(value.needed_kind)).read(0)


def stored_type(stored: Stored) -> np.dtype[Any]:
    return StreamReader(ByteStream(stored.data), ReadOptions()).describe(0).dtype
