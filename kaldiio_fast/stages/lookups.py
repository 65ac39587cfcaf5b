"""Opens what stages look up by key, so that workers can do so without the GIL."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._core import (
    HeldArrays,
    SideTable,
    StoredArrays,
    side_array,
    split_location,
)
from ..formats.detect import format_of, is_keyless
from ..storage.compression import unpacked
from ..storage.paths import facts_of, is_path, resolve
from ..table.columns import Column, index_of
from ..table.locations import read_keyless, read_location
from ..table.opening import open_table
from ..table.sources import Sources, sources_of
from ..table.table import reader_of
from ..table.words import Speakers
from ..values.options import ReadOptions

Source: TypeAlias = "Sources | Mapping[str, Any]"
_EVERYONE = ""  # which no table has as a key


def _held(arrays: Mapping[str, Any], name: str, dtype: DTypeLike) -> SideTable:
    values = [side_array(value, name, key or None) for key, value in arrays.items()]
    layout = np.zeros((len(values), 4), np.int64)
    for place, array in zip(layout, values, strict=True):
        place[1:] = *(*array.shape, 1)[:2], array.ndim
    sizes = layout[:, 1] * layout[:, 2]
    layout[:, 0] = np.cumsum(sizes) - sizes
    flat = np.concatenate([*values, []], axis=None, dtype=dtype, casting="unsafe")
    return HeldArrays(index_of(arrays), name, flat, layout)


def _name_of(source: Any, parameter: str) -> str:
    return os.fsdecode(source) if isinstance(source, (str, os.PathLike)) else parameter


def _by_key(source: Any, name: str, dtype: DTypeLike) -> SideTable:
    """A table's records stay in their files. Any other mapping's are copied now."""
    if isinstance(source, SideTable):
        return source
    if not isinstance(source, Mapping):
        source = open_table(source, ReadOptions(wide_text=True), resolve(None))
    reader = reader_of(source)
    return _held(source, name, dtype) if reader is None else StoredArrays(reader, name)


def open_voice_activity(source: Source) -> SideTable:
    if isinstance(source, np.ndarray):
        raise TypeError("vad has a vector for each key: give a path, a table or a mapping")
    return _by_key(source, _name_of(source, "vad"), np.float32)


def _is_matrix(source: Any) -> bool:
    if isinstance(source, (list, tuple)):  # or else a list of files
        return bool(source) and not any(isinstance(item, (str, os.PathLike)) for item in source)
    return hasattr(source, "__array__") and not isinstance(source, Mapping)


def open_statistics(source: Any) -> SideTable:
    """As in Kaldi, a file that has a matrix and no key is for all utterances."""
    name, options = _name_of(source, "stats"), ReadOptions(wide_text=True)

    def for_everyone(matrix: Any) -> SideTable:
        return _held({_EVERYONE: matrix}, name, np.float64)

    if _is_matrix(source):
        return for_everyone(source)
    if isinstance(source, (Mapping, SideTable)):
        return _by_key(source, name, np.float64)
    if isinstance(source, str) and split_location(source)[1] >= 0 and not facts_of(source):
        return for_everyone(read_location(source, options))
    found = sources_of(source)
    if len(found) == 1 and found[0].is_scp is None:
        with unpacked(found[0].open_packed()) as stream:
            if is_keyless(stream, options) or format_of(stream, options).name == "npy":
                return for_everyone(read_keyless(stream, options))
            if stream.live or not is_path(found[0].target):  # it cannot be opened again
                return _by_key(stream, name, np.float64)
    return _by_key(source, name, np.float64)


def is_global(statistics: SideTable) -> bool:
    return len(statistics.index) == 1 and _EVERYONE in statistics.index


class _MappedSpeakers(Speakers):
    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        names: dict[str, int] = {}
        positions = {}
        for utterance, speaker in pairs:
            if not (isinstance(utterance, str) and isinstance(speaker, str)):
                raise TypeError(
                    f"utt2spk maps strings to strings, not {utterance!r} to {speaker!r}"
                )
            positions[str(utterance)] = names.setdefault(str(speaker), len(names))
        Column.__init__(self, index_of(positions))
        self.names = index_of(names)
        self.name_positions = np.fromiter(positions.values(), np.int32, len(positions))


def open_speakers(source: Source) -> Speakers:
    if isinstance(source, Speakers):
        return source
    if isinstance(source, Mapping):
        return _MappedSpeakers(source.items())
    found = sources_of(source)
    path = found[0].target if len(found) == 1 and not found[0].is_scp else None
    if isinstance(path, (str, os.PathLike)) and is_path(path):
        return Speakers(os.fsdecode(path), None)
    with open_table(source, ReadOptions("token"), resolve(None)) as table:
        return _MappedSpeakers(table.items())
