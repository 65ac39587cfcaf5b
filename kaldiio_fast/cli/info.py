"""Say what a table or a Kaldi data directory holds, from its headers."""

from __future__ import annotations

import argparse
import contextlib
import errno
import json
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .._core import TableReader, segment_fields
from ..datadir import DataDir
from ..errors import FormatError, UsageError, without_secrets
from ..storage.names import DEFAULT_STORAGE
from ..table.opening import Sources
from ..table.table import reader_behind
from . import common

_MOST_TYPES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help="taken together as one table; or a directory")
    add("--json", action="store_true", help="print one JSON object")
    common.add_reading_arguments(parser)


def _contents_of(reader: TableReader) -> dict[str, Any]:
    """Say what a table holds in all, from its headers."""
    types: Counter[str] = Counter()
    lengths: Counter[int] = Counter()
    samples: Counter[int] = Counter()  # at each rate
    size, count = 0, len(reader.index)
    for position in common.with_progress(range(count), count):
        shape, dtype, rate = reader.describe(position)
        types[f"{dtype.name} {common.shape_text(shape and ('N', *shape[1:]))}"] += 1
        size += 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
        if shape:
            lengths[shape[0]] += 1
        if rate:
            samples[rate] += shape[0]
    return {
        "records": count,
        "types": dict(types.most_common()),
        "frames": sum(length * times for length, times in lengths.items()),
        "shortest": min(lengths, default=None),
        "longest": max(lengths, default=None),
        "sample_rates": sorted(samples),
        "seconds": sum(n / rate for rate, n in samples.items()) if samples else None,
        "decoded_bytes": size,
        "first_key": reader.index.key_at(0) if count else None,
    }


def _file_facts(sources: Sources) -> Iterator[dict[str, Any]]:
    for source in sources:
        if source.name.is_file():
            facts = dict[str, Any](format="scp")
            if not source.is_list:
                with source.reader() as reader:
                    facts = {"format": reader.format.name, **reader.facts()}
            yield {"path": str(source), "bytes": source.name.size(), **facts}


def _features(data: Any) -> dict[str, Any]:
    with data._feats_alone as table:
        with contextlib.suppress(FormatError):  # utt2num_frames may be out of date
            reader_behind(data.feats).archives.trusted = None
        return _contents_of(reader_behind(table))


def _audio(data: Any) -> dict[str, Any]:
    """Commands are not run, since that would decode the whole corpus."""
    with data.audio as table:
        reader = reader_behind(table)
        is_cut = reader.index.recordings is not None
        recordings = reader.index if reader.index.recordings is None else reader.index.recordings
        facts = {"records": len(table), "recordings": len(recordings)}
        if not recordings.has_commands():
            return facts | _contents_of(reader)
        facts["commands"] = sum(map(recordings.is_command, range(len(recordings))))
        if not is_cut:
            return facts
        _, starts, ends, _ = segment_fields(reader.index, np.arange(len(table))).T
        return facts | {"seconds": float((ends - starts).sum()) if (ends >= 0).all() else None}


def _transcripts(data: Any) -> dict[str, Any]:
    return {"records": len(data.text), **data.text.counts()}


def _speakers(data: Any) -> dict[str, Any]:
    return {"records": len(data.utt2spk), "speakers": len(data.utt2spk.names)}


_FILES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "feats.scp": _features,
    "wav.scp": _audio,
    "text": _transcripts,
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


def _directory_facts(path: str, root: str | None) -> dict[str, dict[str, Any]]:
    """A file that cannot be read has an "error", and does not hide the others."""
    folder = DEFAULT_STORAGE.file(path)
    if not (
        present := [
            name for name in _FILES if folder.store.is_present(folder.storage.file(name, path).path)
        ]
    ):
        reason = f"This is no data directory, since it has none of {', '.join(_FILES)}"
        raise FileNotFoundError(errno.ENOENT, reason, without_secrets(path))
    data, facts = DataDir(path, root=root), {}
    for name in present:
        try:
            facts[name] = _facts_of_file(name, data, DataDir(path, root=root))
        except (FormatError, OSError) as error:
            facts[name] = {"error": without_secrets(common.reason_of(error))}
    return facts


def _text(name: str, value: Any) -> str:
    if name == "types":
        return ", ".join(f"{n:,} of {sort}" for sort, n in list(value.items())[:_MOST_TYPES])
    if name == "decoded_bytes":
        return common.size_text(value)
    if name == "seconds":
        return f"{value:,.2f} ({value / 3600:,.1f} hours)" if value >= 3600 else f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value}".encode(errors="backslashreplace").decode()


def _print(facts: Mapping[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict) and name != "types":
            print(name)
            _print(value, "  ")
        elif value not in (None, [], {}, ""):
            label = name.removesuffix("_bytes").replace("_", " ")
            print(f"{indent}{label:<15}{_text(name, value)}")


def _describe_directory(arguments: argparse.Namespace) -> int:
    if len(arguments.sources) > 1:
        raise UsageError("info takes one data directory at a time")
    flags = "kind", "allow_pickle", "source_format", *common.FORMAT_FLAGS
    if any(vars(arguments).get(name) not in (None, False) for name in flags):
        raise UsageError("a data directory takes no flag but --root and --json")
    facts = _directory_facts(arguments.sources[0], arguments.root)
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        _print(facts)
    if unread := [name for name in facts if "error" in facts[name]]:
        common.say(f"error: could not read {' or '.join(unread)}")
    return 1 if unread else 0


def run(arguments: argparse.Namespace) -> int:
    if any(DEFAULT_STORAGE.store_for(name).is_folder(name) for name in arguments.sources):
        return _describe_directory(arguments)
    with common.sources_named(arguments, arguments.sources) as sources:
        contents = _contents_of(sources.indexed(by_key=False))
        files = list(_file_facts(sources))
    if arguments.json:
        alone = files[0] if len(files) == 1 else {}
        print(json.dumps({**alone, **contents, "files": files}, indent=2))
        return 0
    for facts in files:
        notes = [f"{name} {value}" for name, value in list(facts.items())[3:] if value is not None]
        summary = ", ".join([facts["format"], common.size_text(facts["bytes"]), *notes])
        print(f"{'file':<15}{facts['path']} ({summary})")
    _print(contents)
    return 0
