"""Writes files that hold one record each, alone or as a table of such files."""

from __future__ import annotations

from typing import Any

from .._core import encode_key, split_location, write_to_open_files
from ..errors import CommandError, FormatError, located
from ..formats.base import Described
from ..formats.detect import ARK, format_called, format_named_by
from ..options import WriteOptions, check_format_takes
from ..storage.compression import lines_of
from ..storage.names import DEFAULT_STORAGE, Name, Target
from ..storage.outputs import Writing, write_whole
from ..threads import Lock
from ..values.encoder import Encoder
from .writer import TableWriter


def write_object(target: Target, value: Any, encoder: Encoder, key: str | None = None) -> int:
    """Write one Kaldi object, after its key if it has one. Return the size in bytes."""
    try:
        stored_key, (parts, _) = None if key is None else encode_key(key), encoder.encode(value)
    except FormatError as error:
        raise located(error, DEFAULT_STORAGE.parse(target, writing=True).path, key) from None
    if size := write_to_open_files(target, None, stored_key, parts):
        return size
    parts = parts if stored_key is None else [stored_key + b" ", *parts]
    write_whole(DEFAULT_STORAGE.parse(target, writing=True), parts)
    return sum(map(len, parts))


class FilePerKeyWriter:
    """Kaldi's "scp:" for writing, where an existing script says which file each key goes to.

    With `permissive`, a key that the script lacks is left out. With `durable`, a file that replaces
    another is synced first.
    """

    error_once_closed: type[Exception] = ValueError
    count = 0  # of the records that wait for a commit

    def __init__(
        self, script: Name, options: WriteOptions, permissive: bool, durable: bool = False
    ) -> None:
        self._script, self._permissive, self._durable = script, permissive, durable
        self.encoder, self._lock, self._closed = Encoder(options), Lock(), False
        self._format = format_called(options.format) if options.format else None
        if self._format not in (None, ARK) and not self._writes_its_own_file(self._format):
            raise ValueError(
                f"the {options.format} format cannot hold these records as a file each"
            )
        self._folder = script.storage.resolve(".")
        self._targets = self._read_script()

    def _writes_its_own_file(self, format: Any) -> bool:
        has_writer = format.one_record and format.writer_name
        return bool(has_writer) and not self.encoder.options.needs_kaldis_bytes

    def _read_script(self) -> dict[str, str]:
        try:
            lines = lines_of(self._script.open())
        except FileNotFoundError:
            raise ValueError(
                f"'scp:{self._script}' reads that script to learn where each key goes, and it does "
                f"not exist; to write an archive and its scp, use 'ark,scp:FILE.ark,{self._script}'"
            ) from None
        with lines.stream:
            targets = dict(lines)
        if policy := self._script.policy(None):
            for key, target in targets.items():
                try:
                    targets[key] = policy.admit(target)
                except FormatError as error:
                    raise located(error, str(self._script), key) from None
        return targets

    def _name_of(self, target: str) -> Name:
        storage = self._script.storage
        name = storage.parse(target, writing=True)
        moved = name.path is not None and storage.resolve(".") != self._folder
        return storage.file(target, self._folder) if moved else name

    def targets(self) -> list[Name]:
        return list(map(self._name_of, self._targets.values()))

    def write(self, key: str, value: Any) -> None:
        if key not in self._targets:
            if self._permissive:
                return
            raise FormatError("the script does not say where this key goes", str(self._script), key)
        _, offset, part = split_location(target := self._targets[key])
        if offset >= 0 or part or target.endswith("|"):
            raise FormatError(f"{target!r} cannot be written to", str(self._script), key)
        try:
            with self._lock.held:
                if self._closed:
                    raise self.error_once_closed(f"scp:{self._script} is closed")
                self._write_file(self._name_of(target), key, value)
        except (FormatError, CommandError) as error:
            raise located(error, target, key) from None

    def _write_file(self, name: Name, key: str, value: Any) -> None:
        options = self.encoder.options
        if isinstance(value, Described):
            value, said = value
            options = options.with_defaults(said)
        format, durable = (
            self._format or format_named_by(name.path),
            self._durable and name.is_file(),
        )
        if not self._writes_its_own_file(format):
            check_format_takes(self.encoder.options, ARK.name, name)
            return write_whole(name, self.encoder.encode(value)[0], durable=durable)
        check_format_takes(self.encoder.options, format.name, name)
        writer = TableWriter(
            name, None, format, options.only_for(format.name), Writing(durable=durable)
        )
        try:
            writer.write(key, value)
            writer.commit()
        finally:
            writer.abort()

    def would_replace(self) -> bool:
        return False

    def flush(self) -> None:
        """Do nothing, since each file is complete as soon as it is written."""

    def commit(self, *, keep_partial: bool = False) -> None:
        with self._lock.held:  # which waits for a file that another thread is writing
            self._closed = True

    def abort(self, error: BaseException | None = None, *, keep_partial: bool = False) -> None:
        self.commit()
