"""Measures kaldiio_fast beside the installed peers, and prints a table of ratios."""

from __future__ import annotations

import argparse
import functools
import importlib
import os
import platform
import tempfile
from pathlib import Path

import numpy as np

from kaldiio_fast import _core

from . import speech
from .harness import Bench, markdown

SUITES = ("sequential", "random_access", "block_archive", "loaders", "pfile")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
    add("--data", metavar="SCP", help="your own log-mel features (default: the bundled sample)")
    add("--cmvn", metavar="SCP", help="the same after CMVN (default: computed from --data)")
    add("--mfcc", metavar="SCP", help="MFCCs of the same speech (default: computed from --data)")
    add("--plot", metavar="PNG", type=Path, help="draw size against speed")
    add("--peer", metavar="MODULE", action="append", default=[], help="one with kaldiio's calls")
    add("--megabytes", type=int, default=400, help="how far to repeat the speech (default: 400)")
    add("--repeats", type=int, default=5, help="rounds, of which the best counts (default: 5)")
    add("--folder", help="where to put the scratch files (default: the temporary folder)")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")

    load = functools.partial(speech.load, megabytes=arguments.megabytes)
    log_mel = load(arguments.data)
    features = {
        "log-mel": log_mel,
        "after CMVN": load(arguments.cmvn) if arguments.cmvn else list(map(speech.cmvn, log_mel)),
        "MFCC": load(arguments.mfcc) if arguments.mfcc else list(map(speech.mfcc, log_mel)),
    }
    print(
        f"{platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, {'vector' if _core.vector_code_in_use() else 'portable'} code"
    )
    for name in arguments.suites or SUITES:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            bench = Bench(
                Path(folder), arguments.repeats, arguments.megabytes, arguments.peer, arguments.plot
            )
            importlib.import_module(f"benchmarks.{name}").run(bench, features)
        header = "Work", "kaldiio_fast", "Beside", "Result", "Target"
        print(f"\n## {name}\n\n{markdown(header, bench.rows)}", flush=True)


if __name__ == "__main__":
    main()
