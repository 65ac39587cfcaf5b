"""A hidden file beside each shard says what it was made from, so that a restart can skip it."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core import ByteStream, DescriptorLimit, sample_of_source
from ..storage.inputs import open_file
from ..storage.outputs import staged_output
from ..storage.paths import LOCAL, FoundPath, is_file, store_for
from .conversion import Tally

_HEAD = 256


def beside(path: str, suffix: str) -> str:
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name}.{suffix}"


def digest_of(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode() + b"\n")
    return digest.hexdigest()


class Stamp(NamedTuple):
    """One state of a file, which reads the same on every machine."""

    size: int
    version: str
    head: str  # its first bytes, in hexadecimal


def portable_stamp(path: str) -> Stamp | None:
    """Return None unless it is an ordinary file."""
    if not is_file(FoundPath(path)):
        return None
    source = (store := store_for(path)).refer(path, None, DescriptorLimit())
    with contextlib.closing(source), ByteStream(source, path, path, borrowed=True) as stream:
        head = bytes(stream.peek(_HEAD)[:_HEAD])
        # A local file's identity holds numbers that differ between the machines that mount it.
        version = (source.modified, sample_of_source(stream)) if store is LOCAL else source.identity
        return Stamp(source.size or 0, digest_of([version]), head.hex())


class Receipt(NamedTuple):
    """It is written without `stamps` just before its files appear, and again afterwards."""

    origin: str  # a digest of the sources' names
    work: str = ""  # a digest of the records, their files' states and the options
    stamps: dict[str, Stamp] | None = None
    tally: Tally = Tally(0, 0, 0)
    addresses: bytes = b""  # of the records in the shard, as little-endian int64

    def owns(self, path: str, origin: str) -> bool:
        """Whether converting these sources wrote the file, even if it has been damaged since."""
        if self.origin != origin or self.stamps is None:
            return self.origin == origin
        then, now = self.stamps.get(path), portable_stamp(path)
        return bool(
            then
            and now
            and (then.head.startswith(now.head) or now.head.startswith(then.head or " "))
        )

    def vouches_for(self, work: str) -> bool:
        if self.work != work or self.stamps is None:
            return False
        return all(portable_stamp(path) == stamp for path, stamp in self.stamps.items())

    def stamped(self, files: Iterable[str]) -> Receipt:
        return self._replace(
            stamps={path: portable_stamp(path) or Stamp(0, "", "") for path in files}
        )


def _path_of(file: str) -> str:
    return beside(file, "receipt")


def read_receipt(file: str) -> Receipt | None:
    """One that is damaged counts as none."""
    try:
        with open_file(_path_of(file)) as stream:
            check, _, data = bytes(stream.read_rest()).partition(b"\n")
    except FileNotFoundError:
        return None
    if check != hashlib.sha256(data).hexdigest().encode():
        return None
    line, _, addresses = data.partition(b"\n")
    fields: dict[str, Any] = json.loads(line)
    stamps = fields["stamps"] and {path: Stamp(*each) for path, each in fields["stamps"].items()}
    return Receipt(fields["origin"], fields["work"], stamps, Tally(*fields["tally"]), addresses)


def write_receipt(file: str, receipt: Receipt) -> None:
    fields = receipt._asdict()
    addresses = fields.pop("addresses")
    data = json.dumps(fields).encode() + b"\n" + addresses
    with staged_output(_path_of(file)) as output:
        output.write([hashlib.sha256(data).hexdigest().encode(), b"\n", data])


def remove_unfinished(files: Iterable[str]) -> None:
    """Remove what killed writers left of these files and of their receipts."""
    by_store: dict[Any, list[str]] = {}
    for file in files:
        by_store.setdefault(store_for(file), []).extend((file, _path_of(file)))
    for store, paths in by_store.items():
        store.remove_unfinished(paths)
