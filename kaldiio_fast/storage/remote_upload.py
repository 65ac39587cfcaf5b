"""Writes an object in parts. It appears, whole, only when the upload is published."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from typing import IO, Any

from .._core import unfinished_mark
from ..errors import AccessDenied, NoSuchObject, StorageError
from .remote_source import Remote, RemoteSource
from .store import StagedFile
from .waiting import Task, away_from_signals

_PIECE = 1 << 20  # handed to the client at a time
_ABORT_SECONDS = 5.0  # that a failing program waits for the server to drop the parts


class Upload(io.BufferedIOBase):
    """Closing it publishes it, unless it is `staged`. `copy` gets the same bytes."""

    copy: IO[bytes] | None = None
    _number: int | None = None

    def __init__(self, remote: Remote, staged: bool = False) -> None:
        self._remote, self._client, self._staged = remote, remote.client, staged
        self._pending, self._process, self.name = bytearray(), os.getpid(), remote.url
        with remote.naming():
            self._number = self._client.begin_upload(remote.key)

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        if self.closed:
            raise ValueError(f"{self._remote.url} is closed")
        if not (view := memoryview(data)).nbytes:
            return 0
        view = view.cast("B")
        if self.copy:
            self.copy.write(view)
        for start in range(0, len(view), _PIECE):
            self._pending += view[start : start + _PIECE]
            if len(self._pending) >= _PIECE:
                self._send(publish=False)
        return len(view)

    def _send(self, publish: bool) -> None:
        number, data, self._pending = self._number, bytes(self._pending), bytearray()
        if number is None:
            raise StorageError("the upload was given up", self._remote.url)
        try:
            with self._remote.naming():
                if data:
                    away_from_signals(lambda: self._client.add_to_upload(number, data))
                if publish:
                    away_from_signals(lambda: self._client.end_upload(number, True))
                    self._number = None
        except BaseException:
            self.abort()
            raise

    def publish(self) -> None:
        self._send(publish=True)

    def abort(self) -> None:
        number, client, self._number = self._number, self._client, None
        self._pending = bytearray()
        if number is not None and self._process == os.getpid():
            with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
                Task(lambda: client.end_upload(number, False)).wait(_ABORT_SECONDS)

    def close(self) -> None:
        if not self.closed:
            super().close()
            if not self._staged and self._number is not None and self._process == os.getpid():
                self.publish()

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self.abort()
        self.close()

    def __del__(self) -> None:
        if self._number is not None and self._process == os.getpid():
            self.abort()
            if not self._staged:
                warnings.warn(f"{self._remote.url} was never closed, so it is gone", stacklevel=1)


def _etag_now(remote: Remote) -> str | None:
    with contextlib.suppress(NoSuchObject, AccessDenied):
        return remote.ask(lambda client: client.head(remote.key)).etag
    return None


class StagedUpload(StagedFile):
    def __init__(self, remote: Remote) -> None:
        self.remote, self.written = remote, remote.url
        self.stream = Upload(remote, staged=True)
        self._archive: StagedUpload | None = None
        self._old: IO[bytes] | None = None  # the list that was withdrawn
        self._process, self._tried = os.getpid(), False

    def keep_readable(self) -> None:
        """The parts of an unfinished upload cannot be read, so a local file stands in."""
        import tempfile

        suffix = "-" + self.remote.key.rpartition("/")[2][-100:]
        self.stream.copy = tempfile.NamedTemporaryFile(suffix=suffix, delete=False)  # noqa: SIM115
        self.written = self.stream.copy.name

    def depend_on(self, archive: StagedFile) -> None:
        self._archive = archive if isinstance(archive, StagedUpload) else None

    def sync(self) -> None:
        if self.stream.copy:
            self.stream.copy.flush()

    def withdraw_old(self) -> None:
        import tempfile

        if self._old or self._archive is None or _etag_now(self.remote) is None:
            return
        self._archive_etag = _etag_now(self._archive.remote)
        source = RemoteSource(self.remote, *self.remote.first_bytes(_PIECE))
        old, view = tempfile.TemporaryFile(), memoryview(bytearray(8 * _PIECE))  # noqa: SIM115
        while count := source.read_at(old.tell(), view, 1):
            old.write(view[:count])
        self._old = old
        with Upload(self.remote) as refused:
            refused.write(unfinished_mark(False, 0, 0))

    def publish(self) -> None:
        if not self._tried:  # a failure aborts the upload, so a second call has nothing to do
            self._tried = True
            self.stream.publish()
            self.published = True

    def _restore(self, old: IO[bytes]) -> None:
        """An upload that seemed to fail may have gone through, so the server is asked."""
        assert self._archive
        if not self._archive.published and _etag_now(self._archive.remote) == self._archive_etag:
            old.seek(0)
            with Upload(self.remote) as upload:
                while data := old.read(_PIECE):
                    upload.write(data)

    def discard(self, keep_addition: bool) -> None:
        if self._process != os.getpid():
            return
        self.stream.abort()
        copy, old, self.stream.copy, self._old = self.stream.copy, self._old, None, None
        if copy:
            with contextlib.suppress(OSError), copy:
                os.unlink(copy.name)
        if old:
            with contextlib.suppress(OSError), old:
                self._restore(old)
