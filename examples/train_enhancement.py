"""An enhancement model, trained on windows of noisy frames against clean frames and senones.

Needs PyTorch. The clean stream is the bundled speech. The noise is synthetic, and the band with
the most energy stands in for a senone alignment.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import kaldiio_fast as kf
from kaldiio_fast.integrations.torch import LoaderDataset

CLEAN = Path(__file__).parent / "data" / "fbank.ark"
BINS, SENONES, CONTEXT = 80, 8, 5


def make_streams(folder: Path) -> dict[str, Path]:
    rng = np.random.default_rng(0)
    with kf.create(folder / "noisy.arkz") as noisy, kf.create(folder / "ali.ark") as senones:
        for key, clean in kf.load_ark(CLEAN):
            noisy[key] = np.logaddexp(clean, rng.normal(13, 1, clean.shape)).astype(np.float32)
            senones[key] = (clean.argmax(axis=1) * SENONES // BINS).astype(np.int32)
    return {"noisy": folder / "noisy.arkz", "clean": CLEAN, "senones": folder / "ali.ark"}


def train(streams: dict[str, Path]) -> None:
    loader = kf.FrameLoader(streams, 128, context={"noisy": CONTEXT}, flatten=True, shuffle=True)
    dataset = LoaderDataset(loader)

    torch.manual_seed(0)
    width = (2 * CONTEXT + 1) * BINS
    model = torch.nn.Sequential(
        torch.nn.BatchNorm1d(width),
        torch.nn.Linear(width, 128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, BINS + SENONES),
    )
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(5):
        total = 0.0
        for frames in torch.utils.data.DataLoader(dataset, batch_size=None):
            enhanced, scores = model(frames["noisy"]).split([BINS, SENONES], dim=1)
            loss = torch.nn.functional.mse_loss(enhanced, frames["clean"])
            loss = loss + torch.nn.functional.cross_entropy(scores, frames["senones"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(dataset):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train(make_streams(Path(scratch)))
