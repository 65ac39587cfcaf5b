"""Ordinary work of every kind, through every call, beside the best alternative. Worst first."""

from __future__ import annotations

import itertools
import re
import statistics
from typing import Any

from ..harness import NATIVE, OURS, Bench, best_of_turn, check
from . import batches, commands, formats, tables
from .rows import Row, finished, kinds_of_record

_TURN_SECONDS = 0.03


def _measure(bench: Bench, row: Row) -> dict[str, float]:
    """Check that all contenders give the same result, and return each one's best seconds."""
    outcomes = {name: row.outcome(run()) for name, run in row.runs.items()}
    for name, outcome in outcomes.items():
        check(outcome == outcomes[OURS], f"{OURS} or {name} in {row.work}")
    turn = min(bench.turn, _TURN_SECONDS)
    samples = {
        name: lambda run=run: best_of_turn(lambda: finished(run()), turn)
        for name, run in row.runs.items()
    }
    return bench.best(row.work, samples)


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    # Every row is a comparison with a peer.
    if not all(bench.optional(peer) for peer in (NATIVE, "omniio.kaldi", "kaldi_io", "soundfile")):
        return
    kinds = kinds_of_record(bench, features["log-mel"])
    groups = (group.rows(bench, kinds) for group in (tables, formats, batches, commands))
    results = []
    for row in itertools.chain.from_iterable(groups):
        if re.search(bench.only, row.work):
            seconds = _measure(bench, row)
            ours = seconds.pop(OURS)
            peer = min(seconds, key=seconds.__getitem__)
            results.append((seconds[peer] / ours, row.work, ours, peer, seconds[peer]))
    for ratio, work, ours, peer, theirs in sorted(results):
        bench.add(work, f"{1e3 * ours:.3g} ms", f"{peer}, {1e3 * theirs:.3g} ms", f"{ratio:.2f}x")
    ratios = [ratio for ratio, *_ in results]
    slower = f"{sum(ratio < 1 for ratio in ratios)} are below 1x"
    bench.add(f"The median of {len(ratios)} rows", "", slower, f"{statistics.median(ratios):.2f}x")
