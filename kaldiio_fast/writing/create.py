"""`create`, which starts a table of any format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from ..formats.base import names_list
from ..options import FORMAT_OPTIONS, write_options
from ..storage.names import Storage, Target, is_specifier, parse_specifier
from ..storage.outputs import Writing
from ..threads import thread_count
from .writer import TableWriter, WriterHandle, format_for_writing


class NewTable(WriterHandle):
    """A table that is being written, by `table[key] = value`. `create` makes one."""

    def __setitem__(self, key: str, value: Any) -> None:
        self._writer.write(key, value)

    def __enter__(self) -> NewTable:
        return self


def create(
    path: Target,
    *,
    scp: Target | None = None,
    max_error: float | None = None,
    level: int | None = None,
    codec: str | None = None,
    threads: int | None = None,
    append: bool = False,
    format: str | None = None,
    kind: str | None = None,
    audio: DTypeLike | None = None,
    text: bool = False,
    compression_method: int | None = None,
    write_function: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> NewTable:
    """Start a table in the format that the suffix names, or `format`. Use it in a `with` block.

    The file and its `scp`, which is compiled if named NAME.scpx, appear only once complete.
    `max_error` lets a block archive round floats by at most that much, and `level` is LZ4HC's,
    from 1 to 12. Its `codec` is "lz4hc", or "rice" for smaller audio and features.
    `audio`, "int16" or "float32", stores all audio as WAV of that type.
    `storage_options` are those of `open`.
    """
    if named_as_ark := is_specifier(path):
        ark, listing, switches = parse_specifier(str(path))
        if ark is None or (listing and scp):
            raise ValueError(f"{path!r} must name an archive, and its scp may be named only once")
        path, scp, text = ark, listing or scp, text or "t" in switches
    storage = Storage(storage_options)
    archive = storage.parse(path, writing=True)
    if not named_as_ark and names_list(archive.path or ""):
        advice = "name the archive first, and the scp as scp="
        raise ValueError(f"{archive} would not be an scp; {advice}")
    for name in format_options:
        if name not in FORMAT_OPTIONS or not FORMAT_OPTIONS[name].writing:
            raise ValueError(f"no format is written with the option {name}")
    options = write_options(
        text=text,
        kind=kind,
        audio=audio,
        float_audio=True,
        compression_method=compression_method,
        write_function=write_function,
        format=format,
        max_error=max_error,
        level=level,
        codec=codec,
        threads=thread_count(threads),
        **format_options,
    )
    writer = TableWriter(
        archive,
        None if scp is None else storage.parse(scp, writing=True),
        format_for_writing(archive, options, named_as_ark),
        options,
        Writing(append=append, durable=True, waits=False),
        unique_keys=True,
    )
    return NewTable(writer)
