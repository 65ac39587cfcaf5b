"""The names of `kaldiio.highlevel`: readers and writers that take Kaldi's specifiers."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from typing import Any

from numpy.typing import DTypeLike

from .._encoding import Encoder
from .._inputs import Input, Target
from .._locator import load_script
from .._members import Member
from .._options import ReadOptions
from .._segments import Segments
from .._sequential import open_archive, read_archive, read_script
from .._specifiers import parse_rspecifier, parse_specifier
from .._writing import ScatteredWriter, TableWriter, open_writer
from ..formats.base import Record


def _read_segments(
    scp: str, segments: Target, options: ReadOptions, permissive: bool
) -> Generator[Record, None, None]:
    yield from Segments(load_script(scp, None, options), segments, None).generator(permissive)


def _read_ahead(
    source: Member | Iterator[Record], options: ReadOptions
) -> Generator[Record, None, None]:
    from .._prefetch import Prefetching

    prefetching = Prefetching(options, threads=1)
    with (
        prefetching.member(source)
        if isinstance(source, Member)
        else prefetching.pairs(source) as run
    ):
        yield from run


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
        self.closed = False
        self._source: Input | None = None
        if scp is not None and segments is not None:
            self._records = _read_segments(scp, segments, options, permissive)
            if "bg" in switches:
                self._records = _read_ahead(self._records, options)
        elif segments is not None:
            raise ValueError("segments need an scp of recordings, not an ark")
        elif scp is not None and "bg" in switches:
            self._records = _read_ahead(Member(scp, True, permissive), options)
        elif scp is not None:
            self._records = read_script(scp, options, permissive=permissive)
        else:
            assert ark is not None
            self._source = open_archive(ark)
            if "bg" in switches:
                self._records = _read_ahead(Member(self._source, False, permissive), options)
            else:
                self._records = read_archive(self._source, options, permissive)

    def __iter__(self) -> Iterator[Record]:
        if self.closed:
            raise ValueError("this reader is closed; a table is read once for each ReadHelper")
        return itertools.chain(self._records, self._close_at_end())

    def _close_at_end(self) -> Iterator[Record]:
        self.close()
        yield from ()

    def close(self) -> None:
        self.closed = True
        self._records.close()
        if self._source is not None:
            self._source.close()

    def __enter__(self) -> ReadHelper:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class WriteHelper:
    """Writes a table such as "ark,scp:feats.ark,feats.scp", by `helper[key] = value`."""

    closed = True

    def __init__(
        self,
        wspecifier: str,
        compression_method: int | None = None,
        write_function: str | None = None,
        write_kwargs: dict[str, Any] | None = None,
        *,
        kind: str | None = None,
    ) -> None:
        ark, scp, switches = parse_specifier(wspecifier)
        self.text, self.flush = "t" in switches, "f" in switches
        self.compression_method, self.write_function = compression_method, write_function
        encoder = Encoder(
            text=self.text,
            kind=kind,
            compression_method=compression_method,
            write_function=write_function,
            write_kwargs=write_kwargs,
        )
        self.fark = self.fscp = None
        self._writer: TableWriter | ScatteredWriter
        if ark is None:
            assert scp is not None
            self._writer = ScatteredWriter(scp, encoder, "p" in switches)
        else:
            self._writer = open_writer(ark, scp, encoder, append=False)
            self.fark = self._writer.output.stream
            self.fscp = self._writer.lines.stream if self._writer.lines else None
        self.closed = False

    def __call__(self, key: str, array: Any) -> None:
        if self.closed:
            raise RuntimeError("this writer is closed")
        encoder = self._writer.encoder  # callers may change these attributes between records
        encoder.text, encoder.compression_method = self.text, self.compression_method
        encoder.write_function = self.write_function
        self._writer.write(key, array)
        if self.flush:
            self._writer.flush()

    def __setitem__(self, key: str, value: Any) -> None:
        self(key, value)

    def close(self) -> None:
        """Finish the table. For a command, wait, and raise CommandError if it failed."""
        self.__exit__(None)

    def __enter__(self) -> WriteHelper:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if not self.closed:
            self.closed = True
            self._writer.close(complete=error_type is None)

    def __del__(self) -> None:
        self.close()
