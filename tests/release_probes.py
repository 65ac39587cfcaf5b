"""Describes loaders, signatures and flags through public names, the same way for any release.

data/release-0.1.0 holds what these functions said of that release, so keep their results stable.
"""

import importlib
import inspect
import re
import zlib
from pathlib import Path

import numpy as np

import kaldiio_fast as kf

PLACEHOLDER = "/tmp/kaldiio-fast-release"  # the folder in which the files were made
KEYS = [f"utt{number:02d}" for number in range(40)]


def features(number):
    """Each row starts with its utterance's number and its own, which shows orders and crops."""
    frames = np.arange(3 + number * 11 % 29)
    columns = [np.full_like(frames, number), frames, number + frames / 64]
    return np.stack(columns, axis=1).astype(np.float32)


def labels(number):
    return ((np.arange(len(features(number))) // 2 + number) % 5).astype(np.int32)


def tokens(number):
    return np.arange(3, 4 + number % 6, dtype=np.int32)


def samples(number):
    return (np.arange(160) * (number + 3) - 200).astype(np.int16)


def every_other_frame(utterance):
    return {name: value[::2] for name, value in utterance.items()}


TRANSFORMS = {"of a stream": {"feats": np.flipud}, "of an utterance": every_other_frame}


def make_loader(folder, case, **changes):
    options = {**case["options"], **changes}
    if "transform" in options:
        options["transform"] = TRANSFORMS[options["transform"]]
    streams = {name: str(Path(folder, f"{name}.ark")) for name in case["streams"]}
    return getattr(kf, case["loader"])(streams, **options)


def one_pass(loader, case):
    return loader.partitions(case["partitions"]) if "partitions" in case else iter(loader)


def digest(batches):
    """Covers keys, names, types, shapes and values, and so the order and the crops."""
    total = 0
    for batch in batches:
        keys, *groups = batch if isinstance(batch, kf.Batch) else ([], batch)
        total = zlib.crc32(" ".join(keys).encode(), total)
        for name, array in (item for group in groups for item in group.items()):
            total = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), total)
            total = zlib.crc32(array.tobytes(), total)
    return f"{total:08x}"


def summary(batches):
    """The batch count, the first few items as utterance:frame, and a digest of everything."""
    first = batches[0].data["feats"][:, 0] if isinstance(batches[0], kf.Batch) else None
    if first is None:
        first = batches[0]["feats"].reshape(len(batches[0]["feats"]), -1)
    start = " ".join(f"{row[0]:.0f}:{row[1]:.0f}" for row in first[:4])
    return [len(batches), start, digest(batches)]


def resolve(name):
    """Find "module:attribute.attribute", with the module named from within the package."""
    module, _, attributes = name.partition(":")
    found = importlib.import_module(f"kaldiio_fast.{module}".rstrip("."))
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found


def parameters(function):
    """Each parameter as "name" or "name=default", with "*" and "/" where Python writes them."""
    found = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in found if one.name != "self"]
    text = str(inspect.Signature(bare))[1:-1]
    return re.split(r", (?=[*/]|\w+(?:=|,|$))", text) if text else []


def base_names(cls):
    """The bases that callers can name: those from outside the package, and its two errors."""
    return sorted(
        base.__name__
        for base in cls.__mro__[1:]
        if base in (kf.FormatError, kf.CommandError)
        or base.__name__ in ("Dataset", "IterableDataset", "CachedDataset2")
        or base.__name__ in ("Mapping", "MutableMapping", "tuple")
        or (base.__module__ == "builtins" and issubclass(base, Exception))
    )


def interface(help_text):
    """Read --help, printed without wrapping: its operands, and what each flag takes."""
    usage = help_text.split("\n\n")[0]
    required = re.sub(r"\[-[^]]*\]", "", usage)
    flags = {}
    for entry in re.findall(r"^  (-\S.*?)(?:  |$)", help_text, re.M):
        names = re.findall(r"(?:^|, )(--?[\w-]+)", entry)
        takes = "a value" if " " in entry.split(", ")[-1] else "nothing"
        needed = any(name in required.split() for name in names)
        flags |= dict.fromkeys(names, takes + ", required" * needed)
    operands = re.sub(r" -\S+ \S+", "", required).split(maxsplit=3)[3:]
    return {"operands": re.sub(r"\w+", "X", " ".join("".join(operands).split())), "flags": flags}
