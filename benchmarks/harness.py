"""Timing, checking and reporting, shared by every suite."""

from __future__ import annotations

import gc
import importlib
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Pairs = Iterable[tuple[str, Any]]
_TURN_SECONDS = 0.4  # a scheduler may keep threads on one core until they have run a while
OURS = "kaldiio_fast"
NATIVE = "kaldi_native_io"


def optional(name: str) -> Any:
    """Return a peer's module, or None with a remark."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"({name} is not installed, so it is left out)", file=sys.stderr)
        return None


def digest(pairs: Pairs) -> int:
    total = 0
    for key, value in pairs:
        array = np.ascontiguousarray(value)
        total = zlib.crc32(array.data, zlib.crc32(f"{key}{array.shape}".encode(), total))
    return total


def consume(pairs: Pairs) -> None:
    for _key, _value in pairs:
        pass


def check(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong output from {what}")


def drop_from_cache(*paths: str | Path) -> None:
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def in_new_process(code: str, *arguments: object) -> list[float]:
    """Run code that prints numbers. `memory(field)` gives it a line of /proc in bytes."""
    prelude = (
        "import sys, time\n"
        "def memory(field):\n"
        "    return 1024 * int(open('/proc/self/status').read().split(field + ':')[1].split()[0])\n"
    )
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return [float(word) for word in done.stdout.split()]


@dataclass
class Bench:
    folder: Path
    repeats: int
    megabytes: int
    peers: list[str]
    plot: Path | None = None
    rows: list[tuple[str, ...]] = field(default_factory=list)

    def path(self, name: str) -> str:
        return str(self.folder / name)

    def time(
        self, runs: Mapping[str, Callable[[], object]], before: Callable[[], object] | None = None
    ) -> dict[str, float]:
        """Best seconds of each. Rounds take turns, so that a slow spell hits everyone."""
        best = dict.fromkeys(runs, float("inf"))
        gc.collect()
        for _ in range(self.repeats):
            for name, run in runs.items():
                turn_ends = time.perf_counter() + _TURN_SECONDS
                while time.perf_counter() < turn_ends:
                    if before:
                        before()
                    start = time.perf_counter()
                    run()
                    best[name] = min(best[name], time.perf_counter() - start)
        return best

    def time_readers(
        self,
        readers: Mapping[str, Callable[[], Pairs]],
        wanted: int,
        before: Callable[[], object] | None = None,
    ) -> dict[str, float]:
        """Check each reader's output against the digest `wanted`, then time it."""
        runs: dict[str, Callable[[], object]] = {}
        for name, reader in readers.items():
            if digest(reader()) != wanted:
                check(name in self.peers, name)
                print(f"({name} returns other values than Kaldi does)", file=sys.stderr)
            runs[name] = lambda reader=reader: consume(reader())  # type: ignore[misc]
        return self.time(runs, before)

    def add(self, work: str, ours: str, beside: str, result: str, target: str = "") -> None:
        self.rows.append((work, ours, beside, result, target))
        print("  " + " | ".join(filter(None, self.rows[-1])), file=sys.stderr, flush=True)

    def add_growth(self, work: str, once: float, tenfold: float) -> None:
        """Report peak memory, in MB, that should not follow the size of the data."""
        beside, ratio = f"once, {once:.0f} MB", f"{tenfold / once:.2f}x"
        self.add(f"{work}: peak memory", f"{tenfold:.0f} MB", beside, ratio, "flat")

    def judge(
        self,
        work: str,
        ours: str,
        beside: str,
        value: float,
        form: str,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        target = ""
        if at_least is not None:
            target = f"at least {form.format(at_least)}" + ", MISSED" * (value < at_least)
        elif at_most is not None:
            target = f"at most {form.format(at_most)}" + ", MISSED" * (value > at_most)
        self.add(work, ours, beside, form.format(value), target)

    def compare(
        self,
        work: str,
        seconds: Mapping[str, float],
        show: Callable[[float], str],
        targets: Mapping[str, float],
        ours: str = OURS,
    ) -> None:
        """Add a row for each peer, with how many times faster we are."""
        peers = [name for name in seconds if not name.startswith(OURS) or name in targets]
        for name in peers:
            beside, ratio = f"{name}, {show(seconds[name])}", seconds[name] / seconds[ours]
            self.judge(work, show(seconds[ours]), beside, ratio, "{:.2f}x", targets.get(name))
        if not peers:
            self.add(work, show(seconds[ours]), "", "")


def throughput(size: int) -> Callable[[float], str]:
    return lambda seconds: f"{size / seconds / 1e9:.3g} GB/s"


def each(count: int) -> Callable[[float], str]:
    return lambda seconds: f"{float(f'{seconds / count * 1e6:.3g}'):g} µs"


def markdown(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])
