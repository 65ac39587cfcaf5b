"""The disk cache gives an object's own bytes, whatever has happened to its files."""

import contextlib
import os
import shutil
import struct
from pathlib import Path

import numpy as np

from kaldiio_fast._core import ByteSource, ByteStream
from kaldiio_fast.remote.cache import OWN_FOLDER, CachedObject, cache_for

_PAGE, _PART, _CHECK = 4096, 64 << 20, 8
_PAGES = 100  # that the steps touch, at the end of the object
_MOST_STEPS = 24
_PATTERN = np.random.default_rng(0).bytes(100_003) * 12
_LEDGER = Path("cache", OWN_FOLDER, "ledger")


class _Far(ByteSource):
    def __init__(self, size, version):
        super().__init__(size, shared=True)
        self._version = version

    def bytes_at(self, offset, size):
        start = (offset + 7 * self._version) % 100_003
        return _PATTERN[start : start + max(min(size, self.size - offset), 0)]

    def read_at(self, offset, out, needed):
        data = self.bytes_at(offset, len(out))
        out[: len(data)] = data
        return len(data)


def _take(path, offset, size):
    with open(path, "rb") as file:
        return os.pread(file.fileno(), size, offset).ljust(size, b"\0")


def _put(path, offset, data):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def _flip(path, offset, bits):
    """A fuzzer that could write what it likes would learn to forge a page's check."""
    _put(path, offset, bytes([_take(path, offset, 1)[0] ^ bits]))


class _History:
    """Each public method is a step, which takes two bytes: mostly a page, and something else."""

    def __init__(self, in_two_parts):
        shutil.rmtree("cache", ignore_errors=True)
        self._start = _PART - 40 * _PAGE if in_two_parts else 0
        self._version, self._number, self._weak, self.source = 0, 0, "", None
        self.reopen(0, 0)

    def _offset(self, page):
        return self._start + page % _PAGES * _PAGE

    def _place(self, page):
        """Return its part's path, and where its check and its bytes are in that."""
        part, within = divmod(self._offset(page), _PART)
        return f"{self._stem}.{part}", within // _PAGE * _CHECK, _PART // _PAGE * _CHECK + within

    def reopen(self, late, _):
        """If `late` is odd, the version is known only once something has been asked for."""
        if self.source:
            self.source.close()
        self._far = _Far(self._start + _PAGES * _PAGE - 99, self._version + 1000 * self._number)
        cache, name = cache_for("cache", 1 << 20), f"{self._number}/a.ark"
        answers = [None] * (late % 2)
        etag = f'{self._weak}"{self._version}"'
        self._stem = cache.stem_of("here", name)
        self.source = CachedObject(
            self._far, cache, "here", name, lambda _: answers.pop() if answers else etag
        )

    def open_another(self, by, late):
        self._number = (self._number + by) % 4
        self.reopen(late, 0)

    def change(self, late, _):
        self._version += 1
        self.reopen(late, 0)

    def weaken(self, late, _):
        self._weak = "W/"
        self.reopen(late, 0)

    def read(self, page, size):
        offset, size = self._offset(page) + size % 4 * 1365, 1 + size * size * 8
        with ByteStream(self.source, borrowed=True) as stream:
            stream.seek(offset)
            wanted = self._far.bytes_at(offset, size)
            assert stream.take(len(wanted)) == wanted

    def keep_start(self, pages, more):
        self.source.keep_start(self._far.bytes_at(0, 1 + pages * _PAGE + more))

    def flip_page(self, page, bits):
        path, _, at = self._place(page)
        _flip(path, at + 16 * bits, bits)

    def flip_check(self, page, bits):
        path, at, _ = self._place(page)
        _flip(path, at + bits % _CHECK, bits)

    def move_page(self, page, other):
        """With its check, which is sound where it was."""
        (path, *places), (other_path, *other_places) = self._place(page), self._place(other)
        for at, to, size in zip(places, other_places, (_CHECK, _PAGE), strict=True):
            _put(other_path, to, _take(path, at, size))

    def cut(self, page, where):
        path, *places = self._place(page)
        os.truncate(path, places[where % 2] + where // 2)

    def remove(self, page, ledger):
        os.remove(_LEDGER if ledger % 4 == 0 else self._place(page)[0])

    def flip_ledger(self, at, bits):
        _flip(_LEDGER, at % 16, bits)

    def fill_ledger(self, bits, less):
        used = max(2 ** (bits % 64) - 1 - less, -1)
        _put(_LEDGER, 0, struct.pack("=qq", used, ~used))


_STEPS = [name for name in vars(_History) if not name.startswith("_")]


def steps(*history):
    return b"".join(bytes([_STEPS.index(name), *arguments]) for name, *arguments in history)


def disk_cache(data):
    """The first byte chooses the object's size, and each three after it are a step."""
    history = _History(sum(data[:1]) % 2)
    for at in range(1, min(len(data) - 2, 3 * _MOST_STEPS), 3):
        name = _STEPS[data[at] % len(_STEPS)]
        harms = name.startswith(("flip", "move", "cut", "remove", "fill"))
        with contextlib.suppress(*[FileNotFoundError] * harms):
            getattr(history, name)(data[at + 1], data[at + 2])
    history.read(0, 255)
    history.source.close()
