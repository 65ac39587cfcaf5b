"""NumPy's zip file of named arrays. An address is where a member starts."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import ByteStream, Part
from ..errors import FormatError, OnError, located
from ..values.npy import MAX_HEADER, encode_npy, read_array, read_npy_header
from ..values.options import ReadOptions
from .arrays import ArrayReader, plain_array
from .base import FileFormat, RecordWriter, Signature

if TYPE_CHECKING:
    from ..storage.outputs import Output

_SIGNATURES = Signature(b"PK\3\4"), Signature(b"PK\5\6")


class _AsFile:
    """A stream as zipfile wants it. No read is sized by what a header claims."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._size, self._at = stream, stream.size or 0, 0

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise OSError("the offset is before the start of the file")
        self._at = at
        return at

    def read(self, count: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        self._stream.seek(self._size - left)
        data = self._stream.take(left if count < 0 else min(count, left))
        self._at += len(data)
        return data


def _as_format_error(error: BaseException) -> None:
    """zipfile raises a dozen types for damage."""
    ours = isinstance(error, (FormatError, MemoryError)) or getattr(error, "errno", None)
    if isinstance(error, Exception) and not ours:
        raise FormatError(f"the .npz file is damaged or cut short ({error!r})") from None


class NpzReader(ArrayReader):
    def __init__(self, format: FileFormat, stream: ByteStream, options: ReadOptions) -> None:
        import zipfile

        if stream.size is None:  # a zip file is read from its end
            with stream:
                stream = ByteStream(stream.read_rest(), stream.name, stream.path)
        super().__init__(format, stream, options)
        try:
            with OnError(_as_format_error):
                self._zip = zipfile.ZipFile(_AsFile(stream))
        except FormatError as error:
            raise located(error, stream.name, offset=stream.size) from None
        self._members = {member.header_offset: member for member in self._zip.infolist()}
        # The directory has no checksum, and zipfile ends it quietly at a damaged length.
        stream.seek(max((stream.size or 0) - 22, 0))
        end = stream.peek(22)
        claimed = int.from_bytes(end[10:12], "little") if end.startswith(b"PK\5\6") else 0xFFFF
        if claimed not in (len(self._members), 0xFFFF) or min(self._members, default=0) < 0:
            raise FormatError(
                "the .npz file's directory is damaged", stream.name, None, stream.size
            )

    def entries(self) -> Iterator[tuple[str, int]]:
        for address, member in self._members.items():
            yield member.filename.removesuffix(".npy"), address

    def _member(self, address: int, size: int = -1) -> ByteStream:
        if address not in self._members:
            raise FormatError(
                "no array of this .npz file starts here; kaldiio-fast index lists them"
            )
        member = self._members[address]
        if member.compress_type not in (0, 8):  # the others can expand without bound
            raise FormatError("the array is compressed by a method that NumPy does not use")
        with OnError(_as_format_error), self._zip.open(member) as file:
            return ByteStream(file.read(size), self.stream.name)

    def shape_and_type(self, address: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        header = read_npy_header(self._member(address, MAX_HEADER + 12))
        return header.shape, header.dtype.newbyteorder("=")

    def read(self, address: int, part: Part) -> Any:
        member = self._member(address)
        try:
            array = read_array(member, read_npy_header(member))
        except FormatError as error:
            raise FormatError(error.reason) from None  # its offset counts within the member
        return self.options.as_asked(part.cut(array, self.stream.name, address))


class _Sink:
    """Takes zipfile's writes. It cannot seek, so a pipe does as well as a file."""

    def __init__(self, output: Output) -> None:
        self.output: Output | None = output
        self._written = 0

    def write(self, data: bytes) -> int:
        if self.output:
            self.output.write([data])
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        """The output's owner does that."""


class NpzWriter(RecordWriter):
    def start(self) -> None:
        import zipfile

        self._sink, self._keys = _Sink(self.output), set[bytes]()
        self._zip = zipfile.ZipFile(self._sink, "w")  # type: ignore[call-overload]

    def write(self, key: bytes, value: Any) -> None:
        import zipfile

        name = key.decode("utf-8", "replace") + ".npy"
        if name.encode()[:-4] != key or len(key) > 65_000:
            raise FormatError("a key of an .npz file is UTF-8, and at most 65,000 bytes")
        if key in self._keys:
            raise FormatError("an .npz file cannot hold a key twice")
        data, address = encode_npy(plain_array(value, "an .npz file")), self._sink.tell()
        self._zip.writestr(zipfile.ZipInfo(name), data)
        self._keys.add(key)
        self.listed(key, address)

    def finish(self) -> None:
        self._zip.close()

    def abandon(self) -> None:
        self._sink.output = None  # an unfinished file must get no directory
        self._zip.close()


FORMAT = FileFormat("npz", NpzReader, NpzWriter, signatures=_SIGNATURES, suffixes=(".npz",))
