"""A store in memory, which shows that nothing outside `storage/` needs a file system."""

import errno
import fnmatch
import os

from kaldiio_fast import FormatError
from kaldiio_fast._core import MemorySource, crc32c
from kaldiio_fast.storage.outputs import Output
from kaldiio_fast.storage.store import FileFacts, Store


class _Source(MemorySource):
    def __init__(self, data):
        super().__init__(data)
        self._data = data

    @property
    def identity(self):
        return len(self._data), crc32c(self._data)


class _NewFile(Output):
    def __init__(self, files, name, append):
        super().__init__(name.path)
        self._files, self._is_published = files, False
        self._data = bytearray(files.get(name.path, b"") if append else b"")
        self.position, self.earlier = len(self._data), name if self._data else None
        self.readable = name.storage.file(f"{name.path}.partial-{id(self)}")

    def _store(self, parts):
        self._data += b"".join(parts)

    def _finish(self):
        self._files[self.readable.path] = bytes(self._data)

    def publish(self):
        self._files[self.name], self._is_published = bytes(self._data), True

    def is_published(self):
        return self._is_published

    def close(self, keep_partial=False):
        self._files.pop(self.readable.path, None)


class MemoryStore(Store):
    def __init__(self):
        self.files = {}

    def facts(self, path):
        return FileFacts(len(self.files[path]), True, path) if path in self.files else None

    def glob(self, pattern):
        return fnmatch.filter(self.files, pattern)

    def open(self, path, whole=False):
        if path not in self.files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return _Source(self.files[path])

    def refer(self, path, identity, limit):
        source = self.open(path)
        if isinstance(identity, tuple) and crc32c(self.files[path][: identity[0]]) != identity[1]:
            raise FormatError("the file was replaced since the table was opened", path)
        return source

    def create(self, name, how):
        return _NewFile(self.files, name, how.append)

    def remove(self, path):
        self.files.pop(path, None)
