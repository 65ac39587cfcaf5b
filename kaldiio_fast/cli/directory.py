"""What `info` says of a Kaldi data directory, file by file."""

from __future__ import annotations

import errno
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import segment_fields
from ..datadir import DataDir
from ..errors import FormatError, without_secrets
from ..storage.paths import is_folder, is_present, join
from ..storage.urls import is_remote
from ..table.table import reader_behind
from .common import reason_of
from .contents import contents_of


def is_directory(name: str) -> bool:
    """Object storage has no folders, so there the name must end with a slash."""
    return name.endswith("/") if is_remote(name) else is_folder(name)


def _features(data: Any) -> dict[str, Any]:
    with data.feats as table:
        reader = reader_behind(table)
        reader.archives.trusted = None  # utt2num_frames may be out of date
        return contents_of(reader)


def _audio(data: Any) -> dict[str, Any]:
    """Commands are not run, since that would decode the whole corpus."""
    with data.audio as table:
        reader = reader_behind(table)
        is_cut = reader.index.recordings is not None
        recordings = reader.index if reader.index.recordings is None else reader.index.recordings
        facts = {"records": len(table), "recordings": len(recordings)}
        if not recordings.has_commands():
            return facts | contents_of(reader)
        facts["commands"] = sum(map(recordings.is_command, range(len(recordings))))
        if not is_cut:
            return facts
        _, starts, ends, _ = segment_fields(reader.index, np.arange(len(table))).T
        return facts | {"seconds": float((ends - starts).sum()) if (ends >= 0).all() else None}


def _text(data: Any) -> dict[str, Any]:
    return {"records": len(data.text), **data.text.counts()}


def _speakers(data: Any) -> dict[str, Any]:
    return {"records": len(data.utt2spk), "speakers": len(data.utt2spk.names)}


_FILES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "feats.scp": _features,
    "wav.scp": _audio,
    "text": _text,
    "utt2spk": _speakers,
}


def _facts_of_file(name: str, data: DataDir, alone: DataDir) -> dict[str, Any]:
    """A file whose utterances are not those of the others is described `alone`."""
    try:
        return _FILES[name](data)
    except FormatError as error:
        facts = _FILES[name](alone)  # which raises too, if the file is damaged
        warnings.warn(str(error), stacklevel=1)
        return facts


def directory_facts(path: str, root: str | None) -> dict[str, dict[str, Any]]:
    """A file that cannot be read has an "error", and does not hide the others."""
    if not (present := [name for name in _FILES if is_present(join(path, name))]):
        reason = f"This is no data directory, since it has none of {', '.join(_FILES)}"
        raise FileNotFoundError(errno.ENOENT, reason, without_secrets(path))
    if root is not None and not any(name.endswith(".scp") for name in present):
        warnings.warn("--root has no effect on a directory without an scp", stacklevel=1)
    data, facts = DataDir(path, root=root), {}
    for name in present:
        try:
            facts[name] = _facts_of_file(name, data, DataDir(path, root=root))
        except (FormatError, OSError) as error:
            facts[name] = {"error": without_secrets(reason_of(error))}
    return facts
