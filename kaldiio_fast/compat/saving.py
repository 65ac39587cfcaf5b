"""kaldiio's calls that write a table or a file."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

from ..formats.base import WriteOptions
from ..storage.paths import Target, is_regular
from ..storage.specifiers import parse_specifier
from ..storage.urls import is_remote
from ..values.encoder import PLAIN, Encoder
from ..writing.create import NewTable, writer_of
from ..writing.draft import write_in_place
from ..writing.one_record import add_one, write_object
from ..writing.scattered import ScatteredWriter
from ..writing.table_writer import TableWriter, format_for_writing, open_writer

_DEFAULTS = False, "<", None, None, None, None


def save_ark(
    ark: Target,
    array_dict: Mapping[str, Any],
    scp: Target | None = None,
    append: bool = False,
    text: bool = False,
    endian: str = "<",
    compression_method: int | None = None,
    write_function: str | None = None,
    write_kwargs: dict[str, Any] | None = None,
    *,
    kind: str | None = None,
) -> None:
    """Write a mapping as an archive, and with `scp` the list that points into it."""
    encoder = PLAIN
    if (text, endian, compression_method, write_function, write_kwargs, kind) != _DEFAULTS:
        encoder = Encoder(
            text=text,
            endian=endian,
            kind=kind,
            compression_method=compression_method,
            write_function=write_function,
            write_kwargs=write_kwargs,
        )
    is_one = type(array_dict) is dict and len(array_dict) == 1
    if is_one and (append or type(ark) is io.BufferedWriter):
        [(key, value)] = array_dict.items()
        if not (declined := add_one(ark, scp, key, value, encoder)):
            return
        encoder = declined
    if is_regular(ark) or is_regular(scp):
        write_in_place(ark, scp, array_dict, encoder, append)
        return
    writer = open_writer(ark, scp, encoder, append)
    complete = append  # a stream cannot be taken back, so what it held must stay readable
    try:
        for key in array_dict:
            writer.write(key, array_dict[key])
        complete = True
    finally:
        writer.close(complete=complete)


def save_mat(
    fname: Target,
    array: Any,
    endian: str = "<",
    compression_method: int | None = None,
    *,
    kind: str | None = None,
) -> int:
    """Write one binary object without a key, and return its size in bytes."""
    if endian == "<" and compression_method is None and kind is None:
        return write_object(fname, array, PLAIN)
    encoder = Encoder(endian=endian, kind=kind, compression_method=compression_method)
    return write_object(fname, array, encoder)


class WriteHelper:
    """Writes a table such as "ark,scp:feats.ark,feats.scp", by `helper[key] = value`."""

    closed = True
    _uploads: NewTable | None = None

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
            self._writer = ScatteredWriter(scp, WriteOptions(encoder), "p" in switches)
        else:
            self._writer = self._open(ark, scp, encoder)
            self.fark = self._writer.output.stream
            self.fscp = self._writer.lines.stream if self._writer.lines else None
        self._writer.error_once_closed = RuntimeError
        self.closed = False

    def _open(self, ark: str, scp: str | None, encoder: Encoder) -> TableWriter:
        if not (is_remote(ark) and is_remote(scp)):
            return open_writer(ark, scp, encoder, append=False)
        # Objects appear only on closing, and the old list must not meet the new archive.
        chosen = format_for_writing(ark, False, ark_encoder=encoder)
        self._uploads = NewTable(chosen, ark, scp, WriteOptions(encoder), durable=False)
        return writer_of(self._uploads)

    def __call__(self, key: str, array: Any) -> None:
        if self.closed:
            raise RuntimeError("this writer is closed")
        encoder = self._writer.encoder  # callers may change these attributes between records
        method, function = self.compression_method, self.write_function
        if method != encoder.compression_method or function != encoder.write_function:
            Encoder(compression_method=method, write_function=function)  # refuses bad ones
            if method and not encoder.compression_method:
                self._writer.unused.expect_compression(encoder)
            encoder.compression_method, encoder.write_function = method, function
        encoder.text = self.text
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
        self.closed = True
        if self._uploads:
            self._uploads.__exit__(error_type)
        else:
            self._writer.close(complete=error_type is None)

    def __del__(self) -> None:
        if not self.closed:
            self.close()
