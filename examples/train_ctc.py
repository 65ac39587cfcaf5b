"""CTC training on the bundled speech, from padded batches. Needs PyTorch."""

from pathlib import Path

import numpy as np
import torch

import kaldiio_fast as kf
from kaldiio_fast.integrations.torch import LoaderDataset

DATA = Path(__file__).parent / "data"
LETTERS = "_ abcdefghijklmnopqrstuvwxyz"  # the blank comes first


def main() -> None:
    tokens = {
        key: np.array([LETTERS.index(letter) for letter in " ".join(words)], np.int32)
        for key, words in kf.load_ark(DATA / "text", kind="token-vector")
    }
    streams = {"feats": DATA / "fbank.ark", "tokens": tokens}
    dataset = LoaderDataset(kf.BatchLoader(streams, max_frames=1500, shuffle=True))

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.BatchNorm1d(80),
        torch.nn.Conv1d(80, 64, 9, padding="same"),
        torch.nn.ReLU(),
        torch.nn.Conv1d(64, len(LETTERS), 9, padding="same"),
        torch.nn.LogSoftmax(dim=1),
    )
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(10):
        dataset.set_epoch(epoch)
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
    main()
