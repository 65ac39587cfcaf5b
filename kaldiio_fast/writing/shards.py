"""Plans a conversion's shards, has an executor run them, and lists them in one scp."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import itertools
import operator
import os
import warnings
from concurrent.futures import Executor
from typing import Any

import numpy as np

from .._core import TableReader
from ..storage.access import current_access
from ..storage.outputs import staged_output
from ..storage.paths import LOCAL, is_file, is_folder, is_path, is_regular, resolve, store_for
from ..storage.specifiers import is_specifier
from ..table.sources import Sources
from ..table.table import reader_behind
from .conversion import Conversion, Converted, Tally
from .convert_input import NamedSources
from .convert_options import ConvertOptions
from .create import check_format_takes
from .overwriting import Outputs, check_targets
from .shard_list import write_list
from .shard_receipts import (
    Receipt,
    digest_of,
    read_receipt,
    write_receipt,
)
from .shard_running import new_note, run_tasks
from .shard_sizes import shard_bounds
from .shard_task import Run, ShardResult, ShardTask, TablePart
from .shard_warnings import this_process, warn_again
from .table_writer import check_pair
from .usage import UsageError, as_usage_errors


def _numbered(name: str, number: int) -> str:
    return name.replace("JOB", str(number))


def _names_in(sources: Sources) -> list[str]:
    if isinstance(sources, (list, tuple)):
        return [name for source in sources for name in _names_in(source)]
    if is_path(sources) and not is_specifier(sources):
        return [resolve(str(sources))]
    return [resolve(None), sources if isinstance(sources, str) else "a stream"]


def _absolute(table: str, number: int) -> str:
    """Return a path or a wspecifier as a worker in another folder needs it."""
    table = _numbered(table, number)
    if not is_specifier(table):
        return resolve(table)
    words, _, names = table.partition(":")
    most = len({"ark", "scp"}.intersection(words.split(","))) - 1
    return f"{words}:{','.join(map(resolve, names.split(',', most)))}"


class ShardedConversion:
    def __init__(self, target: str, outputs: Outputs, options: ConvertOptions, shards: int) -> None:
        self._target, self._options, self._scp = target, options, outputs.scp
        self._outputs, self._numbers = outputs, range(1, operator.index(shards) + 1)
        self._whole = Conversion(target, outputs, options)  # checks the options, and never runs
        self._check()
        self._names = [_numbered(str(outputs.ark), number) for number in self._numbers]
        # Each file that is written, with the one whose receipt speaks for it.
        self._files = [
            (resolve(_numbered(file, number)), resolve(name))
            for number, name in enumerate(self._names, 1)
            for file in (str(outputs.ark), *self._whole.companions.files())
        ]
        self._list = resolve(self._scp) if self._scp and is_regular(self._scp) else None
        self._files += [(self._list, self._list)] if self._list else []

    def _check(self) -> None:
        shards, (ark, scp, _) = self._options.spell("shards"), self._outputs
        if not self._numbers:
            raise UsageError(f"{shards} must be at least 1")
        if self._options.shard:
            raise UsageError(f"{shards} writes every shard and {self._options.spell('shard')} one")
        for file in (ark, *self._whole.companions.files()):
            if not (file and "JOB" in file and is_regular(file)):
                wanted = "a file with JOB in its name, such as feats.JOB.arkz"
                raise UsageError(f"{shards} needs {wanted}, not {file or self._target}")
        if scp and "JOB" in scp:
            raise UsageError(f"one scp lists all the shards, so {scp} must not have JOB in it")
        if (format := self._whole.format).one_record:
            raise UsageError(f"a {format.name} file holds one record, so it cannot be a shard")
        with as_usage_errors():
            check_format_takes(format, ark or "", scp, self._whole.write_options().encoder)
            if scp:
                check_pair(ark or "", scp)

    def run(self, sources: Sources, executor: Executor | None) -> Converted:
        given = NamedSources(sources, self._options, self._whole.format)
        origin, first = digest_of(_names_in(sources)), self._files[0][0]
        note = new_note(first)
        old_list = self._list if is_file(self._list) else None
        listing = bool(self._scp) or self._whole.format.reader.native
        here = this_process(), current_access()
        run = Run(origin, note, old_list, listing, given.skipping, len(self._numbers), *here)
        reader = given.index()
        with contextlib.closing(reader.archives):
            self._check_files(given, reader, origin)
            tasks = self._tasks(run, reader)
        files = [file for file, _ in self._files]
        results = run_tasks(tasks, executor, note, files, self._options.progress)
        self._write_list(tasks, results, origin)
        tally = Tally(*map(sum, zip(*(result.receipt.tally for result in results), strict=True)))
        warn_again(message for result in results for message in result.warnings)
        self._whole.warn_of_result(tally)
        self._warn_of_surplus()
        size = sum(
            (result.receipt.stamps or {})[resolve(name)].size
            for result, name in zip(results, self._names, strict=True)
        )
        return Converted(tally.records, tally.record_bytes, size, sum(r.skipped for r in results))

    def _check_files(self, given: NamedSources, reader: TableReader, origin: str) -> None:
        _refuse_pipes(reader)
        speakers, receipt_of = dict(self._files), functools.lru_cache(1)(read_receipt)

        def is_ours(file: str) -> bool:
            receipt = receipt_of(speakers[file])
            return receipt is not None and receipt.owns(file, origin)

        check_targets(
            [file for file, _ in self._files],
            given.files(self._whole.companions.sources()),
            self._options.force,
            flags=self._options.flags,
            is_ours=is_ours,
        )
        for file, _ in self._files:  # a missing folder is told now, and not after hours
            if store_for(file) is LOCAL and not is_folder(file.rpartition("/")[0] + "/"):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), file)

    def _tasks(self, run: Run, reader: TableReader) -> list[ShardTask]:
        tasks, companions = [], self._whole.companions
        bounds = itertools.pairwise(shard_bounds(reader, len(self._numbers)))
        with contextlib.ExitStack() as stack:
            companions.open_inputs(stack)
            for number, name, (first, end) in zip(self._numbers, self._names, bounds, strict=True):
                records = TablePart(reader, np.arange(first, end))
                beside_them = {
                    sort: _part_for(table, records) for sort, table in companions.tables.items()
                }
                outputs = Outputs(resolve(name), None, self._outputs.text)
                target, options = _numbered(self._target, number), self._options_for(number)
                tasks.append(ShardTask(run, target, outputs, options, records, beside_them))
        return tasks

    def _options_for(self, number: int) -> ConvertOptions:
        options, formats = self._options, dict(self._options.format_options)
        if isinstance(formats.get("key_list"), (str, os.PathLike)):
            formats["key_list"] = resolve(formats["key_list"])
        written: dict[str, Any] = {
            name: _absolute(getattr(options, name), number)
            for name in self._whole.companions.outputs
        }
        return dataclasses.replace(
            options, keys=None, progress=False, format_options=formats, **written
        )

    def _write_list(self, tasks: list[ShardTask], results: list[ShardResult], origin: str) -> None:
        if self._scp is None:
            return
        shards = [
            (name, task.records.index, np.frombuffer(result.receipt.addresses, "<i8"))
            for name, task, result in zip(self._names, tasks, results, strict=True)
        ]
        with staged_output(self._scp) as output:
            write_list(output, shards, self._options.kind)
            if self._list:
                write_receipt(self._list, Receipt(origin))
        if self._list:
            write_receipt(self._list, Receipt(origin).stamped([self._list]))

    def _warn_of_surplus(self) -> None:
        if is_file(name := _numbered(str(self._outputs.ark), len(self._numbers) + 1)):
            message = f"{name} is not one of these {len(self._numbers)} shards, but a glob finds it"
            warnings.warn(message, stacklevel=5)


def _refuse_pipes(reader: TableReader) -> None:
    files: Any = reader.archives
    if files.held.files:
        raise UsageError("workers cannot share an archive that comes through a pipe; give a file")


def _part_for(table: Any, records: TablePart) -> TablePart:
    _refuse_pipes(reader := reader_behind(table))
    found = reader.index.find_keys_of(records.index)
    return TablePart(reader, np.unique(found[found >= 0]))
