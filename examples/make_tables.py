"""Makes the tables that the docs' examples read, from the bundled speech, in the folder given.

The loudest band of each frame stands in for an alignment, and letters for tokens.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import kaldiio_fast as kf

DATA = Path(__file__).parent / "data"
NAMES = "feats.ark", "feats.scp", "ali.ark", "tokens.ark", "text"


def main(folder: Path) -> None:
    paths = ark, scp, alignments, tokens, text = [folder / name for name in NAMES]
    if taken := [path for path in paths if path.exists()]:
        sys.exit(f"{taken[0]} exists; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    features = dict(kf.load_ark(DATA / "fbank.ark"))
    kf.save_ark(ark, features, scp=scp)
    kf.save_ark(alignments, {key: np.int32(m.argmax(axis=1) // 10) for key, m in features.items()})
    words = kf.load_ark(DATA / "text", kind="token-vector")
    kf.save_ark(tokens, {key: np.int32([*" ".join(said).encode()]) for key, said in words})
    shutil.copy(DATA / "text", text)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
