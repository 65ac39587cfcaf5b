"""Opens tables that release 0.1.0 pickled. Its pickles name this module and two beside it."""

from __future__ import annotations

import contextlib
import itertools
import struct
from typing import Any

import numpy as np

from ._core import KeyIndexBuilder, TableReader, crc32c
from .storage.inputs import open_file
from .storage.memory import MemoryStore
from .storage.paths import join
from .table.files import TableFiles
from .table.locations import read_location
from .table.table import Table
from .values.options import ReadOptions

_SAMPLED = 2  # the release had seen the file's contents, and not only its inode


class Locator(Table):
    def _read_location(self, key: str | None, location: str) -> Any:
        return read_location(location, self._reader.archives.options)


def _strings(text: bytes, ends: bytes) -> list[str]:
    spans = itertools.pairwise([0, *np.frombuffer(ends, np.uint64).tolist()])
    return [text[start:end].decode("utf-8", "surrogateescape") for start, end in spans]


def _has_changed(path: str, size: int, sample: int) -> bool:
    with contextlib.suppress(OSError), open_file(path) as stream:
        head = stream.peek(min(size, 256))
        stream.seek(size - len(head))
        return crc32c(head + stream.peek(len(head))) != sample
    return False


def _restored(
    cls: type[Table], options: ReadOptions, root: str | None, max_open: int, held: Any, state: Any
) -> Table:
    archives, key_text, key_ends, entries, spelled_text, spelled_ends = state
    builder, spelled = KeyIndexBuilder(), _strings(spelled_text, spelled_ends)
    places = struct.iter_unpack("<qi", entries)
    for key, (offset, number) in zip(_strings(key_text, key_ends), places, strict=True):
        location = spelled[offset] if number < 0 else f"{archives[number][0]}:{offset}"
        builder.add_location(key, location)
    builder.hash_keys()
    lost: dict[str, object] = {  # an identity that no file has
        path: {"size": 2**62, "sample": 0, "too_fresh": True, "changes": 0}
        | {"facts": facts | {"changed": 0}}
        for path, known, facts, sample, _ in archives
        if known == _SAMPLED and _has_changed(join(root, path), facts["size"], sample)
    }
    store = MemoryStore()
    store.files = held
    return cls(TableReader(builder.build(), TableFiles(options, root, max_open, store, lost)))
