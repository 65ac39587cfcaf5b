"""A speaker recipe: x-vectors from a Kaldi data directory that has a vad.scp. Needs PyTorch.

usage: python train_speakers.py [data/train]

Without arguments it trains on a small directory made from the bundled speech.
"""

import collections
import sys
import tempfile
from pathlib import Path

import torch
from make_tables import make_data_dir

import kaldiio_fast as kf
from kaldiio_fast.integrations.torch import LoaderDataset
from kaldiio_fast.stages import SelectFrames, SlidingCmn


def load(folder: Path) -> tuple[LoaderDataset, int]:
    """Return crops of voiced frames, with every speaker equally likely, and how many speak."""
    data = kf.DataDir(folder)
    feats = data.feats.apply(SlidingCmn(window=300, center=True), SelectFrames(folder / "vad.scp"))
    counts = collections.Counter(data.utt2spk.values())
    weights = {key: 1 / counts[speaker] for key, speaker in data.utt2spk.items()}
    streams = {"feats": feats, "speaker": data.speaker_ids}
    drawing = {"weights": weights, "epoch_size": 64 * len(counts), "min_length": 50}
    loader = kf.BatchLoader(streams, 32, crop=(200, 400), pad={"feats": "wrap"}, **drawing)
    return LoaderDataset(loader), len(counts)


def train(folder: Path) -> None:
    dataset, speakers = load(folder)

    torch.manual_seed(0)
    frames = torch.nn.Sequential(
        torch.nn.LazyConv1d(32, 5),
        torch.nn.ReLU(),
        torch.nn.Conv1d(32, 32, 3, dilation=2),
        torch.nn.ReLU(),
    )
    embed, classify = torch.nn.Linear(64, 32), torch.nn.Linear(32, speakers)
    optimiser = torch.optim.Adam(torch.nn.ModuleList([frames, embed, classify]).parameters(), 3e-3)
    for epoch in range(8):
        total = 0.0
        for batch in torch.utils.data.DataLoader(dataset, batch_size=None):
            variance, mean = torch.var_mean(frames(batch.data["feats"].mT), dim=2)
            xvectors = embed(torch.cat([mean, (variance + 1e-5).sqrt()], dim=1))
            loss = torch.nn.functional.cross_entropy(classify(xvectors), batch.data["speaker"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(dataset):.3f}")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        train(Path(sys.argv[1]))
    elif len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as scratch:
            train(make_data_dir(Path(scratch)))
    else:
        sys.exit(__doc__)
