"""The names of `kaldiio.matio`: the load and save functions, and the calls on open streams."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Generator, Mapping, MutableMapping
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import split_location
from .._encoding import Encoder, encode_length
from .._errors import FormatError
from .._inputs import Target, binary_side, open_stream, stream_name
from .._locator import load_script, read_here, read_location, read_once
from .._options import ReadOptions
from .._segments import Segments
from .._sequential import read_archive, read_script
from .._writing import open_writer, write_object
from ..formats.base import Record
from ._scp_mapping import ScpMapping
from .utils import LazyLoader, default_encoding, open_like_kaldi, open_or_fd, string_types
from .wavio import read_wav, write_wav

__all__ = [
    "LazyLoader",
    "default_encoding",
    "load_ark",
    "load_mat",
    "load_scp",
    "load_scp_sequential",
    "load_wav_scp",
    "open_like_kaldi",
    "open_or_fd",
    "read_kaldi",
    "read_matrix_or_vector",
    "read_token",
    "read_wav",
    "save_ark",
    "save_mat",
    "string_types",
    "write_array",
    "write_array_ascii",
    "write_wav",
]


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
    options = ReadOptions(kind, endian, dtype, allow_pickle)
    if fd_dict is not None and not isinstance(fd_dict, Mapping):
        raise RuntimeError(f"fd_dict must be a mapping or None, not {type(fd_dict).__name__}")
    if fd_dict is None or not isinstance(ark_name, str):
        return read_location(ark_name, options)
    path, address, part = split_location(ark_name)
    if path == "-" or path.endswith("|"):
        return read_location(ark_name, options)
    if path not in fd_dict:
        fd_dict[path] = open(path, "rb")  # noqa: SIM115
    fd_dict[path].seek(0)
    source = open_stream(fd_dict[path])
    source.path = path
    return read_once(source, address, part, options)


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
    options = ReadOptions(kind, endian, dtype, allow_pickle)
    if max_cache_fd and segments is not None:
        raise ValueError("max_cache_fd cannot be combined with segments")
    with _closing_streams(fname):
        locator = load_script(fname, separator, options, max_cache_fd)
    return ScpMapping(locator) if segments is None else Segments(locator, segments, separator)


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
            yield from read_script(fname, options, separator)
        else:
            recordings = load_script(fname, separator, options)
            yield from Segments(recordings, segments, separator).generator()


def load_wav_scp(
    fname: Target, segments: Target | None = None, separator: str | None = None
) -> Any:
    """An older name for `load_scp`."""
    warnings.warn("load_wav_scp is deprecated; use load_scp", DeprecationWarning, stacklevel=2)
    return load_scp(fname, separator=separator, segments=segments)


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
    encoder = Encoder(
        text=text,
        endian=endian,
        kind=kind,
        compression_method=compression_method,
        write_function=write_function,
        write_kwargs=write_kwargs,
    )
    keys = iter(array_dict)
    writer = open_writer(ark, scp, encoder, append)
    complete = append  # whatever happens, what was there before must stay readable
    try:
        for key in keys:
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
    encoder = Encoder(endian=endian, kind=kind, compression_method=compression_method)
    return write_object(fname, array, encoder)


def write_array(
    fd: IO[bytes], array: NDArray[Any], endian: str = "<", compression_method: int | None = None
) -> int:
    return save_mat(fd, array, endian, compression_method)


def write_array_ascii(fd: IO[bytes], array: NDArray[Any], digit: str | None = None) -> int:
    """Write a text object. `digit`, a format such as ".3g", rounds the floats first."""
    if digit is not None and array.dtype.kind == "f":
        rounded = [float(format(number, digit)) for number in array.ravel().tolist()]
        array = np.reshape(rounded, array.shape)
    return write_object(fd, array, Encoder(text=True))


def _load_mat(fd: IO[bytes], offset: int | None, slices: Any = None, endian: str = "<") -> Any:
    if offset is not None:
        fd.seek(offset)
    value, _ = read_here(fd, ReadOptions(endian=endian), alone=offset is None)
    if slices is None:
        return value
    if isinstance(value, tuple):
        return value[0], value[1][slices].copy()
    return value[slices].copy()


def read_kaldi(
    fd: IO[bytes],
    endian: str = "<",
    audio_loader: str = "soundfile",
    load_kwargs: dict[str, Any] | None = None,
    *,
    kind: str | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Return the value at the stream's position. `load_kwargs` go to the record's decoder."""
    if audio_loader != "soundfile":
        raise ValueError(f"the only audio_loader is 'soundfile', not {audio_loader!r}")
    options = ReadOptions(kind, endian, dtype, allow_pickle, extra={"load_kwargs": load_kwargs})
    return read_here(fd, options)[0]


def read_matrix_or_vector(fd: IO[bytes], endian: str = "<", return_size: bool = False) -> Any:
    array, size = read_here(fd, ReadOptions(endian=endian))
    return (array, size) if return_size else array


def read_token(fd: IO[bytes]) -> str | None:
    """Return the text up to the next space, which is consumed, or None if there is none."""
    token = bytearray()
    while (byte := fd.read(1)) not in (b" ", b""):
        token += byte
    return token.decode(default_encoding, "surrogateescape") or None


def _read_length_header(fd: IO[bytes]) -> int:
    width = fd.read(1)
    length = fd.read(width[0]) if width else b""
    if not width or len(length) < width[0]:
        raise FormatError("cut short: the data ends within a length", stream_name(fd))
    return int.from_bytes(length, "little")


def _write_length_header(fd: IO[bytes], length_: int) -> int:
    header = encode_length(length_)
    fd.write(header)
    return len(header)
