"""Builds a table's index from its sources."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from .._core import ByteStream, KeyIndex, KeyIndexBuilder, TableReader
from ..errors import FormatError
from ..formats.detect import open_reader
from ..formats.registry import gather_options
from ..storage.access import access_for, using
from ..storage.inputs import open_input
from ..storage.paths import Target, resolve
from ..storage.urls import is_remote
from ..values.options import ReadOptions
from .caching import warn_of_idle_cache
from .files import TableFiles
from .lengths import trust_lengths
from .lists import ScpReader, reader_over
from .segments import open_segments
from .sequential import UNREADABLE, ending_archive, warn_skipped
from .sources import Sources, TableSource, opened_in_turn, sources_of
from .table import Table, reader_of


def _add_scp(builder: KeyIndexBuilder, scp: ScpReader, alone: bool) -> KeyIndex | None:
    """A compiled list that is `alone` is returned in place of being added."""
    with scp:
        if alone and (compiled := scp.compiled()) is not None:
            return compiled
        scp.add_to(builder)
    return None


def _add_readable(builder: KeyIndexBuilder, stream: ByteStream, files: TableFiles) -> None:
    compiled = _add_scp(listed := KeyIndexBuilder(), ScpReader(stream, files, None, True), True)
    reader, unreadable = TableReader(listed.build() if compiled is None else compiled, files), set()
    for position, key in enumerate(reader.index):
        try:
            if reader.describe(position).rate and reader.probe(position) is False:
                reader.read(position)  # the header of compressed audio vouches for nothing
        except UNREADABLE as error:
            warn_skipped(error)
            unreadable.add(position)
        else:
            if compiled is None:
                builder.add_location(key, reader.index.location_at(position))
    if compiled is not None:
        builder.add_index(compiled, unreadable)


def _add_archive(builder: KeyIndexBuilder, stream: ByteStream, files: TableFiles) -> None:
    start = 0
    if stream.path is not None and not stream.live:
        path, start = resolve(stream.path), stream.tell()
    else:  # a pipe can be read only once
        path = f"{stream.name} (input {len(files.held.files) + 1})"
        files.held.files[path] = stream.read_rest()
    if not files.adopt(path, stream):
        stream = files.stream_over(path)  # anew, so that its identity is noted before its keys
        stream.seek(start)
    files.indexed.add(path)
    open_reader(stream, files.options).add_entries(builder, path)


def _add_source(
    builder: KeyIndexBuilder,
    source: TableSource,
    stream: ByteStream,
    files: TableFiles,
    alone: bool,
) -> tuple[str, KeyIndex | None]:
    """Index one scp or archive. Return its name, and what `_add_scp` does."""
    with stream:
        if not source.holds_scp(stream, files.options):
            with ending_archive(stream.name, source.permissive):
                _add_archive(builder, stream, files)
        elif source.permissive:
            _add_readable(builder, stream, files)
        else:
            scp = ScpReader(stream, files, None, source.may_run_commands(stream))
            return stream.name, _add_scp(builder, scp, alone)
        return stream.name, None


def _table(builder: KeyIndexBuilder, compiled: KeyIndex | None, files: TableFiles) -> Table:
    return Table(reader_over(builder.build() if compiled is None else compiled, files))


def _hash_keys(builder: KeyIndexBuilder, name: str) -> int:
    """Make new keys findable. Return the position of one that another source had, or -1."""
    repeats = builder.hash_keys()
    if repeats.total and repeats.clash < 0:
        first = builder.key_at(repeats.first)
        reason = f"{repeats.total} repeated key(s), the first being {first!r}"
        warnings.warn(f"{name}: {reason}; the last record of each is used", stacklevel=4)
    return repeats.clash


def list_records(sources: list[TableSource], options: ReadOptions, root: str) -> Table:
    """Index by position only, so that repeated keys are all kept."""
    builder, compiled, files = KeyIndexBuilder(), None, TableFiles(options, root)
    for source, stream in opened_in_turn(sources):
        _, compiled = _add_source(builder, source, stream, files, len(sources) == 1)
    return _table(builder, compiled, files)


def open_scp(
    target: Target, separator: str | None, options: ReadOptions, max_open: int = 0
) -> Table:
    """Relative paths start from whichever folder is current when they are read."""
    builder, stream = KeyIndexBuilder(), open_input(target)
    files = TableFiles(options, None, max_open)
    compiled = _add_scp(builder, ScpReader(stream, files, separator, True), True)
    _hash_keys(builder, stream.name)
    return _table(builder, compiled, files)


def open_table(
    sources: Sources, options: ReadOptions, root: str, segments: Target | None = None
) -> Table:
    builder, compiled, files = KeyIndexBuilder(), None, TableFiles(options, root)
    ends: list[tuple[int, str]] = []
    for source, stream in opened_in_turn(found := sources_of(sources)):
        name, compiled = _add_source(builder, source, stream, files, len(found) == 1)
        if (clash := _hash_keys(builder, name)) >= 0:
            earlier = next(earlier for end, earlier in ends if clash < end)
            raise FormatError(f"the key is also in {earlier}", name, builder.key_at(clash))
        ends.append((len(builder), name))
    table = _table(builder, compiled, files)
    warn_of_idle_cache(options, root, reader_of(table))
    if segments is None:
        return table
    return open_segments(table, segments, permissive=any(source.permissive for source in found))


def expect_root(options: ReadOptions, root: object, sources: list[TableSource]) -> None:
    options.unused.expect_scp(source.target for source in sources)
    if not is_remote(root) and sources and all(is_remote(source.target) for source in sources):
        raise ValueError("a fetched list names no local file, so its root= must be a URL")


def open(
    source: Sources,
    *,
    kind: str | None = None,
    root: str | os.PathLike[str] | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
    lengths: str | os.PathLike[str] | None = None,
    segments: Target | None = None,
    audio: DTypeLike | None = None,
    rate: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_bytes: int | None = None,
    **format_options: Any,
) -> Table:
    """Open an scp or scpx, an archive of any format, an rspecifier, a glob, or a list of these.

    `root` is the folder that relative paths in an scp start from: by default, the current one.
    `lengths` is a file such as utt2num_frames, trusted for planning and checked on reading.
    With `segments`, the table holds the utterances that this file cuts out of the recordings.
    `audio` is "int16" or "float32", and audio of any other sample rate than `rate` is an error.
    `storage_options` are the endpoint, keys and the like for URLs such as s3://bucket/feats.scp.
    `cache` is a local folder that keeps up to `cache_bytes` of what is fetched from those.
    """
    options = gather_options(kind, dtype, allow_pickle, format_options, audio, rate)
    with using(access_for(storage_options, cache, cache_bytes)):
        if root is not None:
            expect_root(options, root, sources_of(source))
        table = open_table(source, options, resolve(root), segments)
        if lengths is not None and not trust_lengths(table, os.fspath(lengths)):
            warnings.warn("lengths= has no effect on records that have no rows", stacklevel=2)
    return table
