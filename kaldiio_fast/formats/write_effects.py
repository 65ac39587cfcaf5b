"""Which writing options act on which records, so that the others can be warned of."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import Stored, is_float, stream_name
from ..values.encoder import Encoder
from ..values.options import FormatOptions, stored_type
from ..values.tensors import untensored
from ..values.unused import Unused

if TYPE_CHECKING:
    from .base import FileFormat

_NO_FORMAT_OPTIONS = FormatOptions()
_EXTENDED = ("NPY", "PKL", "AUDIO")
_ACTING_ON = {  # the encoder's options, for those sorts of record that are not plain numbers
    **{tag: {"write_kwargs"} for tag in _EXTENDED},
    "wave": {"kind"},
    "text": {"kind", "text"},
    "compressed matrix": {"kind", "endian", "compression_method"},
}


class UnusedInWriting(Unused):
    """Watches a table's records until each option has acted on one. `report` warns of the rest."""

    def __init__(
        self,
        encoder: Encoder,
        formats: FormatOptions,
        *,
        flags: bool = False,
        kind_is_read: bool = False,
    ) -> None:
        chosen = {
            "text": encoder.text,
            "endian": encoder.endian == ">",
            "kind": encoder.kind and not kind_is_read,  # so it has acted on a copy's sources
            "compression_method": encoder.compression_method,
            "write_kwargs": encoder.write_kwargs,
        }
        super().__init__([*formats.given(), *filter(chosen.get, chosen)], flags=flags)
        self._encoder = encoder
        self._last: tuple[str, str] | None = None

    def expect_compression(self, encoder: Encoder) -> None:
        """It was asked for between records, of the encoder that the writer now has."""
        self._encoder = encoder
        self.names.add("compression_method")

    def note_written(self, value: Any, format: FileFormat | None = None) -> None:
        """Without a `format`, the value went to a file of its own as a Kaldi object."""
        if not self.names:
            return
        acting = set(format.write_options if format else ())
        if format is None or format.reader.native:
            value = value if self._encoder.write_function else untensored(value)
            sort = _sort_of(value, self._encoder)
            acting |= _ACTING_ON.get(sort, {"kind", "endian"})
            if sort not in ("matrix", "vector") and not (sort == "NPY" and _holds_floats(value)):
                acting.discard("max_error")
            if sort in ("AUDIO", "PKL"):  # which a block holds as they are
                acting.discard("codec")
        else:
            sort = "array"
            if not isinstance(value, tuple):
                acting.discard("transcript_feature")
        self.acted(*acting)
        self._last = sort, format.name if format else "ark"

    def report(self, target: str) -> None:
        if self._last:
            sort, format = self._last
            self.warn(self.names, f"{target}, which got {sort} records in the {format} format")


def warn_of_record(target: Any, value: Any, encoder: Encoder) -> None:
    """For a value that was written alone."""
    unused = UnusedInWriting(encoder, _NO_FORMAT_OPTIONS)
    unused.note_written(value)
    if unused.names:
        unused.report(
            str(target) if isinstance(target, (str, os.PathLike)) else stream_name(target)
        )


def warn_of_creation(target: object, chosen: FileFormat, format: str | None, threads: Any) -> None:
    """For the options that only `create` has."""
    idle = {
        "format": format and format != chosen.name,  # when appending, the file's contents decide
        "threads": threads not in (None, 1) and "level" not in chosen.write_options,
    }
    Unused(filter(idle.get, idle)).warn(idle, f"{target}, which is in the {chosen.name} format")


def _holds_floats(value: Any) -> bool:
    dtype = stored_type(value) if isinstance(value, Stored) else np.asarray(untensored(value)).dtype
    return is_float(dtype) and dtype.itemsize <= 8


def kind_written(value: Any, encoder: Encoder) -> str:
    if isinstance(value, Stored):
        return value.kind
    if function := encoder.write_function:
        return {"numpy": "NPY", "pickle": "PKL"}.get(function.lower(), "AUDIO")
    if encoder.makes_npy(value):
        return "NPY"
    if encoder.kind:
        return encoder.kind
    if not isinstance(value, np.ndarray):
        return "wave"
    return "matrix" if value.ndim == 2 else "vector" if value.dtype.kind == "f" else "int-vector"


def _sort_of(value: Any, encoder: Encoder) -> str:
    """What the encoder made of a value: its kind, unless it became text or was compressed."""
    kind = kind_written(value, encoder)
    if kind in (*_EXTENDED, "wave"):
        return kind
    if encoder.text or kind.startswith("token"):
        return "text"
    already = isinstance(value, Stored) and value.data[2:4] == b"CM"
    sparse_copy = isinstance(value, Stored) and kind == "sparse-matrix"
    if already or (encoder.compression_method and (kind == "matrix" or sparse_copy)):
        return "compressed matrix"
    return kind
