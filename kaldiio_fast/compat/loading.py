"""kaldiio's calls that read. What only some need is imported by them, to keep importing quick."""

from __future__ import annotations

import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from typing import Any

from numpy.typing import DTypeLike

from ..errors import INTERRUPTS, interrupted_error
from ..formats.base import Record
from ..storage.inputs import binary_side, open_archive
from ..storage.paths import Target
from ..storage.specifiers import parse_rspecifier
from ..table.locations import locations_for
from ..table.sequential import read_archive, read_scp
from ..values.options import ReadOptions

_PLAIN = locations_for(None, "<", None, False)


def load_ark(
    fname: Target,
    endian: str = "<",
    *,
    kind: str | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
) -> Generator[Record, None, None]:
    """Yield each (key, value) of an archive. A stream is left just after the last one yielded."""
    return read_archive(binary_side(fname), ReadOptions(kind, endian, dtype, allow_pickle))


def load_mat(
    ark_name: Target,
    endian: str = "<",
    fd_dict: MutableMapping[str, Any] | None = None,
    *,
    kind: str | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Return the value at "path", "path:offset" or "command |", perhaps followed by a range.

    `fd_dict` maps paths to open files. Missing ones are added, and the caller closes them.
    """
    plain = kind is None and dtype is None and endian == "<" and not allow_pickle
    locations = _PLAIN if plain else locations_for(kind, endian, dtype, allow_pickle)
    if not (fd_dict is None or type(fd_dict) is dict or isinstance(fd_dict, Mapping)):
        raise RuntimeError(f"fd_dict must be a mapping or None, not {type(fd_dict).__name__}")
    if isinstance(ark_name, str):
        return locations.read(ark_name, fd_dict)
    return locations.read_any(ark_name)


def _closing_streams(*targets: Target | None) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    for target in targets:
        if isinstance(target, io.IOBase):
            stack.callback(target.close)
    return stack


def load_scp(
    fname: Target,
    endian: str = "<",
    separator: str | None = None,
    segments: Target | None = None,
    max_cache_fd: int = 0,
    *,
    kind: str | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Return an ordered, mutable mapping that reads a record each time its key is looked up.

    With `segments` it is read-only, and maps utterances to (rate, samples).
    """
    from ..table.opening import open_scp
    from ..table.segments import open_segments
    from .scp_mapping import ScpMapping
    from .segments import Segments

    options = ReadOptions(kind, endian, dtype, allow_pickle)
    if max_cache_fd and segments is not None:
        raise ValueError("max_cache_fd cannot be combined with segments")
    with _closing_streams(fname):
        table = open_scp(fname, separator, options, max_cache_fd)
    if segments is None:
        return ScpMapping(table, options)
    return Segments(open_segments(table, segments, separator))


def load_scp_sequential(
    fname: Target,
    endian: str = "<",
    separator: str | None = None,
    segments: Target | None = None,
    *,
    kind: str | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
) -> Generator[Record, None, None]:
    """Yield (key, value) for each line of an scp, or for each of `segments`."""
    options = ReadOptions(kind, endian, dtype, allow_pickle)
    with _closing_streams(fname):
        if segments is None:
            yield from read_scp(fname, options, separator)
        else:
            yield from _read_segments(fname, segments, options, separator)


def load_wav_scp(
    fname: Target, segments: Target | None = None, separator: str | None = None
) -> Any:
    """An older name for `load_scp`."""
    warnings.warn("load_wav_scp is deprecated; use load_scp", DeprecationWarning, stacklevel=2)
    return load_scp(fname, separator=separator, segments=segments)


def _read_segments(
    scp: Target,
    segments: Target,
    options: ReadOptions,
    separator: str | None,
    skip: bool = False,
    through: Callable[[Iterator[Record]], Iterator[Record]] = iter,
) -> Generator[Record, None, None]:
    """The imports and both lists come before `through`, which may read on another thread."""
    from ..table.opening import open_scp
    from ..table.segments import open_segments
    from .segments import Segments

    table = Segments(open_segments(open_scp(scp, separator, options), segments, separator, skip))
    yield from through(table.generator(skip))


def _read_ahead(
    options: ReadOptions, opened: list[Any], source: Any, *sort: bool
) -> Generator[Record, None, None]:
    """`source` is an iterator, or else `sort` says whether it is an scp, and whether permissive."""
    from ..table.prefetch import MAX_BYTES, Prefetching
    from ..table.sources import TableSource

    ahead = Prefetching(options, 1, MAX_BYTES)
    with ahead.source(TableSource(source, *sort)) if sort else ahead.pairs(source) as records:
        opened.insert(0, records)
        yield from records


class ReadHelper:
    """Yields each (key, value) of a table such as "ark:feats.ark" or "scp,p:feats.scp", once."""

    def __init__(
        self,
        wspecifier: str,
        segments: Target | None = None,
        *,
        kind: str | None = None,
        dtype: DTypeLike | None = None,
        allow_pickle: bool = False,
    ) -> None:
        ark, scp, switches = parse_rspecifier(wspecifier)
        options = ReadOptions(kind, "<", dtype, allow_pickle)
        permissive = "p" in switches
        self.closed = self._interrupted = False
        self._opened: list[Any] = []  # closing these ends a read that waits
        read_ahead = functools.partial(_read_ahead, options, self._opened)
        if scp is not None and segments is not None:
            through: Any = read_ahead if "bg" in switches else iter
            records = _read_segments(scp, segments, options, None, permissive, through)
        elif segments is not None:
            raise ValueError("segments need an scp of recordings, not an ark")
        elif scp is not None and "bg" in switches:
            records = read_ahead(scp, True, permissive)
        elif scp is not None:
            records = read_scp(scp, options, permissive=permissive)
        else:
            assert ark is not None
            self._opened.append(source := open_archive(ark))
            if "bg" in switches:
                records = read_ahead(source, False, permissive)
            else:
                records = read_archive(source, options, permissive)
        # A thread takes the generator out to run or close it. A lock would cost as much as a read.
        self._idle = [records]

    def __iter__(self) -> Iterator[Record]:
        if self.closed:
            raise ValueError("this reader is closed; a table is read once for each ReadHelper")
        self._check_uninterrupted()
        return self._until_closed()

    def _check_uninterrupted(self) -> None:
        if self._interrupted and not self.closed:
            raise interrupted_error("ReadHelper")

    def _until_closed(self) -> Iterator[Record]:
        idle = self._idle
        try:
            while not self.closed:
                try:
                    records = idle.pop()
                except IndexError:
                    if self.closed:
                        break
                    self._check_uninterrupted()
                    raise ValueError("another thread is reading from this ReadHelper") from None
                try:
                    record = next(records, None)
                    if record is None or self.closed:
                        break
                except (ValueError, OSError):
                    if self.closed:  # which has cut the read short
                        break
                    raise
                finally:
                    idle.append(records)
                yield record
        except INTERRUPTS:
            self._interrupted = True
            raise
        self._check_uninterrupted()  # for a thread that was reading beside the interrupted one
        self.close()

    def close(self) -> None:
        """End the iteration. Any thread may call this."""
        self.closed = True
        with contextlib.suppress(IndexError):  # then the thread that has it closes it
            self._idle.pop().close()
        for opened in self._opened:
            opened.close()

    def __enter__(self) -> ReadHelper:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
