"""Padded batches of spectrograms, computed in the background from a wav.scp.

Pass your own wav.scp, or nothing for four tones made on the spot.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kaldiio_fast as kf

RATE, FFT, HOP = 16000, 512, 160


def spectrogram(audio: tuple[int, NDArray[Any]]) -> NDArray[np.float32]:
    rate, samples = audio
    if rate != RATE or samples.ndim != 1:
        raise ValueError(f"expected mono audio at {RATE} Hz")
    samples = np.pad(samples, (0, max(FFT - len(samples), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(samples, FFT)[::HOP]
    return np.abs(np.fft.rfft(frames * np.hamming(FFT))).astype(np.float32)


def write_tones(folder: Path) -> Path:
    with open(folder / "wav.scp", "w") as scp:
        for hertz in (500, 1000, 1500, 2000):
            tone = 9000 * np.sin(2 * np.pi * hertz * np.arange(8 * hertz) / RATE)
            kf.wavio.write_wav(folder / f"{hertz}.wav", RATE, tone.astype(np.int16))
            print(f"tone{hertz} {folder}/{hertz}.wav", file=scp)
    return folder / "wav.scp"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scp = sys.argv[1] if sys.argv[1:] else write_tones(Path(folder))
        for batch in kf.BatchLoader({"audio": scp}, 2, transform={"audio": spectrogram}):
            rows = zip(batch.keys, batch.data["audio"], batch.lengths["audio"], strict=True)
            for key, frames, length in rows:
                peak = frames[:length].mean(axis=0).argmax() * RATE / FFT
                print(f"{key}: {length} of {len(frames)} frames are real; loudest hertz {peak:.0f}")


if __name__ == "__main__":
    main()
