"""Reads the bundled speech features, converts them, and prints sizes and speeds."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import kaldiio_fast as kf

DATA = Path(__file__).parent / "data"


def speed(read: Callable[[Path], Iterable[tuple[str, Any]]], path: Path) -> str:
    best = float("inf")
    for _ in range(30):
        start = time.perf_counter()
        size = sum(matrix.nbytes for _, matrix in read(path))
        best = min(best, time.perf_counter() - start)
    return f"{size / best / 1e9:.2f} GB/s"


def main() -> None:
    features = dict(kf.load_ark(DATA / "fbank.ark"))
    print("Log-mel features of five LibriVox clips:")
    for key, matrix in features.items():
        print(f"  {key}  {matrix.shape[0]} x {matrix.shape[1]} {matrix.dtype}")

    with tempfile.TemporaryDirectory() as folder:
        paths = {"ark, float": DATA / "fbank.ark", "ark, Kaldi's CM": DATA / "fbank_cm.ark"}
        for name, max_error in (("arkz, lossless", None), ("arkz, max_error=1/64", 1 / 64)):
            paths[name] = Path(folder, f"{len(paths)}.arkz")
            with kf.create(paths[name], max_error=max_error) as table:
                for key, matrix in features.items():
                    table[key] = matrix

        line = "{:<22}{:>9}{:>7}{:>15}{:>12}{:>12}".format
        print("", line("", "Bytes", "Size", "Largest error", "load_ark", "prefetch"), sep="\n")
        for name, path in paths.items():
            size = path.stat().st_size
            share = size / sum(matrix.nbytes for matrix in features.values())
            error = max(np.abs(matrix - features[key]).max() for key, matrix in kf.prefetch(path))
            speeds = (speed(read, path) for read in (kf.load_ark, kf.prefetch))
            print(line(name, f"{size:,}", f"{share:.2f}", f"{error:.4f}", *speeds))
    print("\nOn files this small, starting threads costs prefetch more than they save.")


if __name__ == "__main__":
    main()
