"""An ASR recipe: CTC training from a Kaldi data directory. Needs PyTorch.

usage: python train_ctc.py [data/train data/lang/words.txt]

Without arguments it trains on a small directory made from the bundled speech.
"""

import sys
import tempfile
from pathlib import Path

import torch
from make_tables import make_data_dir

import kaldiio_fast as kf
from kaldiio_fast.integrations.torch import LoaderDataset
from kaldiio_fast.stages import Deltas, SpecAugment


def load(folder: Path, words: Path) -> LoaderDataset:
    data = kf.DataDir(folder)
    feats = data.feats.apply(data.cmvn(norm_vars=True), Deltas())
    streams = {"feats": feats, "tokens": data.tokens(words, unk="<unk>")}
    masks = {"feats": SpecAugment()}
    return LoaderDataset(kf.BatchLoader(streams, max_frames=3000, shuffle=True, augment=masks))


def train(folder: Path, words: Path) -> None:
    dataset = load(folder, words)
    symbols = len(words.read_bytes().splitlines())  # number 0, <eps>, serves as the blank

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.LazyConv1d(64, 9, padding="same"),
        torch.nn.ReLU(),
        torch.nn.Conv1d(64, symbols, 9, padding="same"),
        torch.nn.LogSoftmax(dim=1),
    )
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for epoch in range(8):
        total = 0.0
        for batch in torch.utils.data.DataLoader(dataset, batch_size=None):
            scores = model(batch.data["feats"].mT).permute(2, 0, 1)
            loss = torch.nn.functional.ctc_loss(
                scores, batch.data["tokens"], batch.lengths["feats"], batch.lengths["tokens"]
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(dataset):.3f}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        train(*map(Path, sys.argv[1:]))
    elif len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as scratch:
            train(make_data_dir(Path(scratch)), Path(scratch, "data/lang/words.txt"))
    else:
        sys.exit(__doc__)
