"""Makes the tables that the docs' examples read, from the bundled speech, in the folder given.

The loudest band of each frame stands in for an alignment, and letters for tokens. In the data
directory, data/train, two more speakers are the reader with the bands shifted, and the audio is a
whisper made from the features.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import kaldiio_fast as kf

DATA = Path(__file__).parent / "data"
NAMES = "feats.ark", "feats.scp", "ali.ark", "tokens.ark", "text", "data"
SHIFTS = {"ann": 0, "bob": -4, "cat": 4}  # of each speaker's bands
RATE, HOP = 16000, 160


def whisper(features: np.ndarray) -> np.ndarray:
    """Noise with the spectrum of each log-mel frame."""
    mels = np.log1p(np.linspace(0, RATE / 2, HOP + 1) / 700)
    bands = np.rint(mels / mels[-1] * (features.shape[1] - 1)).astype(int)
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (len(features), HOP + 1))
    frames = np.fft.irfft(np.exp(features[:, bands] / 2 + 1j * phases)) * np.hanning(2 * HOP)
    samples = (frames[:, :HOP] + np.roll(frames[:, HOP:], 1, axis=0)).ravel()
    return np.int16(samples * (20000 / np.abs(samples).max()))


def make_data_dir(folder: Path) -> Path:
    """Write data/train and data/lang/words.txt under `folder`, and return the first."""
    train, lang = folder / "data" / "train", folder / "data" / "lang"
    train.mkdir(parents=True)
    lang.mkdir()
    clips = dict(kf.load_ark(DATA / "fbank.ark"))
    said = dict(kf.load_ark(DATA / "text", kind="token-vector"))
    lists = {name: [] for name in ("text", "utt2spk", "spk2utt", "segments", "wav.scp")}
    feats, vad, cmvn = {}, {}, {}
    for speaker, shift in SHIFTS.items():
        bands, start = np.clip(np.arange(80) - shift, 0, 79), 0
        for clip, matrix in clips.items():
            key, end, loudness = f"{speaker}-{clip}", start + len(matrix), matrix.mean(axis=1)
            feats[key] = matrix[:, bands]
            vad[key] = np.float32(loudness > np.quantile(loudness, 0.2))
            lists["text"].append(f"{key} {' '.join(said[clip])}")
            lists["utt2spk"].append(f"{key} {speaker}")
            lists["segments"].append(f"{key} {speaker} {start / 100} {end / 100}")
            start = end
        lists["spk2utt"].append(" ".join([speaker, *(f"{speaker}-{clip}" for clip in clips)]))
        frames = np.concatenate([*clips.values()], dtype=np.float64)[:, bands]
        cmvn[speaker] = np.array([[*frames.sum(0), len(frames)], [*(frames**2).sum(0), 0]])
        kf.save_mat(train / f"{speaker}.wav", (RATE, whisper(frames)))
        lists["wav.scp"].append(f"{speaker} {train / speaker}.wav")
    kf.save_ark(train / "feats.ark", feats, scp=train / "feats.scp", compression_method=2)
    kf.save_ark(train / "vad.ark", vad, scp=train / "vad.scp")
    kf.save_ark(train / "cmvn.ark", cmvn, scp=train / "cmvn.scp")
    for name, lines in lists.items():
        (train / name).write_text("".join(f"{line}\n" for line in lines))
    words = ["<eps>", "<unk>", *sorted({word for words in said.values() for word in words})]
    (lang / "words.txt").write_text("".join(f"{word} {n}\n" for n, word in enumerate(words)))
    return train


def main(folder: Path) -> None:
    paths = ark, scp, alignments, tokens, text, _ = [folder / name for name in NAMES]
    if taken := [path for path in paths if path.exists()]:
        sys.exit(f"{taken[0]} exists; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    features = dict(kf.load_ark(DATA / "fbank.ark"))
    kf.save_ark(ark, features, scp=scp)
    kf.save_ark(alignments, {key: np.int32(m.argmax(axis=1) // 10) for key, m in features.items()})
    words = kf.load_ark(DATA / "text", kind="token-vector")
    kf.save_ark(tokens, {key: np.int32([*" ".join(said).encode()]) for key, said in words})
    shutil.copy(DATA / "text", text)
    make_data_dir(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
