"""Copies tables into one of any format, or into shards of one."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..formats.arkz_writer import check_max_error
from ..formats.registry import format_called
from ..storage.access import access_for, using
from ..storage.paths import is_regular, size_of
from ..table.sources import Sources
from .conversion import Conversion, Converted
from .convert_input import NamedSources
from .convert_options import FORMAT_OPTIONS, ConvertOptions
from .overwriting import Outputs, check_targets, existing, outputs_of, watch_pipes
from .usage import UsageError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Path: TypeAlias = "str | os.PathLike[str]"


def convert(
    sources: Sources,
    target: _Path,
    *,
    scp: _Path | None = None,
    shards: int | None = None,
    executor: Executor | None = None,
    format: str | None = None,
    text: bool = False,
    max_error: float | None = None,
    level: int | None = None,
    codec: str | None = None,
    compression_method: int | None = None,
    dtype: DTypeLike | None = None,
    kind: str | None = None,
    source_format: str | None = None,
    root: _Path | None = None,
    allow_pickle: bool = False,
    segments: _Path | None = None,
    audio: DTypeLike | None = None,
    rate: int | None = None,
    labels: _Path | None = None,
    transcripts: _Path | None = None,
    keys: _Path | Iterable[str] | None = None,
    shard: tuple[int, int] | None = None,
    threads: int | None = None,
    verify: bool = False,
    force: bool = False,
    progress: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> Converted:
    """Copy the records of `sources`, in order, to `target`: a path or a wspecifier.

    With `shards`, that many archives of about equal size are written, each with its number, from
    1, in place of JOB in the target's name. They run on `executor`, or else on threads here, and
    one `scp` over them all is written last. Calling again skips the shards that are finished.

    The other options are those of `kaldiio-fast convert`. `source_format` is its `--from`, and
    `shard=(3, 8)` its `--shard 3/8`. Files are overwritten only with `force`, and inputs never.
    `keys` chooses a subset: a collection of keys, or a file whose lines each start with one.
    `storage_options` are those of `open`, and reach the workers with their tasks.
    """
    if unknown := sorted(format_options.keys() - set(FORMAT_OPTIONS)):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    check_max_error(max_error, UsageError)
    if shard is not None and not 1 <= operator.index(shard[0]) <= operator.index(shard[1]):
        raise UsageError(f"shard must be (I, N) with I from 1 to N, not {shard!r}")
    if source_format is not None:
        format_called(source_format)
    if isinstance(key_list := format_options.get("key_list"), Iterable):
        format_options["key_list"] = key_list if isinstance(key_list, str) else tuple(key_list)
    options = ConvertOptions(
        format=format,
        text=text,
        max_error=max_error,
        level=level,
        codec=codec,
        compression_method=compression_method,
        dtype=None if dtype is None else np.dtype(dtype).name,
        kind=kind,
        source_format=source_format,
        root=_name(root),
        allow_pickle=allow_pickle,
        segments=_name(segments),
        audio=None if audio is None else np.dtype(audio).name,
        rate=rate,
        labels=_name(labels),
        transcripts=_name(transcripts),
        keys=_name(keys) if keys is None or isinstance(keys, (str, os.PathLike)) else tuple(keys),
        shard=shard,
        threads=threads,
        verify=verify,
        force=force,
        progress=progress,
        format_options={name: value for name, value in format_options.items() if value is not None},
    )
    with using(access_for(storage_options)):
        return convert_with(options, sources, os.fsdecode(target), _name(scp), shards, executor)


def _name(path: _Path | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def convert_with(
    options: ConvertOptions,
    sources: Sources,
    target: str,
    scp: str | None,
    shards: int | None,
    executor: Executor | None,
) -> Converted:
    """`convert` once its keywords are gathered, which the command does from its flags."""
    named = outputs_of(target, options.format or "ark")
    if named.scp and scp:
        raise UsageError("the scp is named twice")
    outputs = Outputs(named.ark, named.scp or scp, named.text or options.text)
    if shards is not None:
        from .shards import ShardedConversion

        return ShardedConversion(target, outputs, options, shards).run(sources, executor)
    if executor is not None:
        raise UsageError("an executor runs shards, so it needs shards= too")

    conversion = Conversion(target, outputs, options)
    given, files = NamedSources(sources, options, conversion.format), conversion.files()
    source = given.as_input(bool(existing(files)), one_by_one=outputs.ark is None)
    companions = conversion.companions.sources()
    check_targets(files, given.files(companions), options.force, flags=options.flags)
    watch_pipes(files, [*given.found, *companions], given.reading, given.root)
    tally = conversion.run(source)
    conversion.warn_of_result(tally)
    size = size_of(outputs.ark) if is_regular(outputs.ark) else None
    return Converted(tally.records, tally.record_bytes, size)
