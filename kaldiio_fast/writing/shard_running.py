"""Has an executor run the shards, and stops them all if one fails or the caller is interrupted.

An executor cannot stop a task that has begun. So a run keeps a note beside its first shard, and
workers on any machine go on only while that exists.
"""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed, wait

from ..storage.local import usable_cpus
from ..storage.outputs import staged_output
from ..storage.paths import store_for
from ..storage.waiting import away_from_signals
from ..storage.workers import starting_threads
from .progress import progress_bar
from .shard_receipts import beside, remove_unfinished
from .shard_task import ShardResult, ShardTask

_GRACE_SECONDS = 5  # that running shards get to stop and tidy up


def new_note(first_shard: str) -> str:
    return beside(first_shard, f"running-{uuid.uuid4().hex}")


def run_tasks(
    tasks: list[ShardTask], executor: Executor | None, note: str, files: list[str], progress: bool
) -> list[ShardResult]:
    """Whatever happens, nothing unfinished is left of `files`."""
    pool = executor or ThreadPoolExecutor(min(len(tasks), usable_cpus()))
    pending: dict[Future[ShardResult], ShardTask] = {}
    total = sum(len(task.records.index) for task in tasks)

    def wind_down() -> None:
        wait([future for future in pending if not future.cancel()], _GRACE_SECONDS)
        if executor is None:
            pool.shutdown(wait=False)

    try:
        with _announced(note), progress_bar(progress, total) as advance:
            for task in tasks:  # on this thread, which the executor's workers take after
                pending[starting_threads(pool.submit, ShardTask.convert, task)] = task
            finished = as_completed(futures := list(pending))
            while pending:
                future = away_from_signals(finished.__next__)
                advance(_result_of(future, pending.pop(future)).receipt.tally.records)
    finally:
        away_from_signals(wind_down)
        with contextlib.suppress(OSError):
            if not _notes_like(note):  # or else a later run is at work
                remove_unfinished([note, *files])
    return [future.result() for future in futures]


def _notes_like(note: str) -> list[str]:
    stem = re.sub(r"[*?[]", r"[\g<0>]", note.rpartition("-")[0])
    return store_for(note).glob(stem + "-" + "[0-9a-f]" * 32)


@contextlib.contextmanager
def _announced(note: str) -> Iterator[None]:
    """This also stops the workers of an earlier run that was killed."""
    store = store_for(note)
    for earlier in _notes_like(note):
        store.remove(earlier)
    try:
        with staged_output(note) as output:
            output.write([b"A sharded conversion is running, or was killed.\n"])
        yield
    finally:
        with contextlib.suppress(OSError):
            store.remove(note)


def _result_of(future: Future[ShardResult], task: ShardTask) -> ShardResult:
    """Errors about the data or the options come as they would without shards."""
    try:
        return future.result()
    except (ValueError, OSError, TypeError, ImportError, MemoryError):
        raise
    except Exception as error:  # each executor has its own for a worker that died
        reason = f"{type(error).__name__}: {error}".removeprefix("RuntimeError: ").rstrip(":. ")
        advice = "Running this again keeps the shards that are finished"
        raise RuntimeError(f"{task.name} was not finished: {reason}. {advice}") from error
