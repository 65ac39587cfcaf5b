"""Reads the bundled speech features, and prints what it read and how fast."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import kaldiio_fast as kf

DATA = Path(__file__).parent / "data"


def speed(read: Callable[[], Iterable[tuple[str, Any]]]) -> str:
    best = float("inf")
    for _ in range(30):
        start = time.perf_counter()
        size = sum(matrix.nbytes for _, matrix in read())
        best = min(best, time.perf_counter() - start)
    return f"{size / best / 1e9:.2f} GB/s"


def main() -> None:
    features = dict(kf.load_ark(DATA / "fbank.ark"))
    print("Log-mel features of five LibriVox clips:")
    for key, matrix in features.items():
        print(f"  {key}  {matrix.shape[0]} x {matrix.shape[1]} {matrix.dtype}")

    print(f"\n{'File':<16}{'Bytes':>9}{'Largest error':>15}{'Read at':>13}")
    for path in (DATA / "fbank.ark", DATA / "fbank_cm.ark"):
        error = max(np.abs(matrix - features[key]).max() for key, matrix in kf.load_ark(path))
        rate = speed(lambda path=path: kf.load_ark(path))  # type: ignore[misc]
        print(f"{path.name:<16}{path.stat().st_size:>9,}{error:>15.4f}{rate:>13}")


if __name__ == "__main__":
    main()
