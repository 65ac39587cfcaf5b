"""Made this folder's files with release 0.1.0 (commit 3081e6f). See README.md."""

import importlib
import inspect
import json
import os
import re
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent.parent))

import release_probes as probes  # noqa: E402
from helpers import command, write_table  # noqa: E402
from release_probes import KEYS, PLACEHOLDER, features, labels, samples, tokens  # noqa: E402

import kaldiio_fast as kf  # noqa: E402

# Seed, epoch, rank and world size. No seed means no shuffling.
RUNS = [
    *((None, 0, 0, 1), (None, 1, 1, 2), (0, 0, 0, 1), (0, 1, 0, 1), (7, 3, 0, 2), (7, 3, 1, 2)),
    (2**40 + 5, 12, 2, 3),
]
SOME_KEYS = [KEYS[number * 7 % 40] for number in range(23)]
TOKENS = {"bos": {"tokens": 1}, "eos": {"tokens": 2}, "pad": {"tokens": -1}}
BATCHES = {
    "batch_size": ("feats tokens", {"batch_size": 6}),
    "batch_size, drop_last": ("feats", {"batch_size": 6, "drop_last": True}),
    "batch_size, bucket": ("feats", {"batch_size": 2, "bucket": True}),
    "bucket, drop_last": ("feats", {"batch_size": 3, "bucket": True, "drop_last": True}),
    "max_frames": ("feats tokens", {"max_frames": 70}),
    "max_frames under the longest": ("feats", {"max_frames": 25}),
    "max_frames, no bucket": ("feats", {"max_frames": 70, "bucket": False}),
    "max_frames, drop_last": ("feats", {"max_frames": 70, "drop_last": True}),
    "max_frames, batch_size": ("feats", {"max_frames": 70, "batch_size": 4}),
    "crop": ("feats labels", {"batch_size": 5, "crop": 8}),
    "crop, max_frames": ("feats labels tokens", {"max_frames": 50, "crop": 12, **TOKENS}),
    "crop, aligned": ("tokens feats", {"batch_size": 5, "crop": 8, "aligned": ["feats"]}),
    "bos and eos in the budget": ("tokens feats", {"max_frames": 24, **TOKENS}),
    "keys": ("feats", {"batch_size": 4, "keys": SOME_KEYS, "crop": 6}),
    "transform": ("feats tokens", {"max_frames": 70, "transform": "of a stream", **TOKENS}),
    "transform, crop": (
        "feats labels",
        {"batch_size": 5, "crop": 8, "transform": "of an utterance"},
    ),
}
BUFFERED = {"batch_size": 32, "buffer_frames": 100}
IGNORING = {"ignore_labels": {"labels": [0, 3]}, "context": {"feats": 2}}
FRAMES = {
    "one buffer": {"batch_size": 50},
    "buffer_frames": BUFFERED,
    "buffer_frames under a batch": {"batch_size": 32, "buffer_frames": 5},
    "frames, drop_last": {**BUFFERED, "drop_last": True},
    "context": {**BUFFERED, "context": {"feats": [3, 1], "labels": 1}},
    "flatten, columns": {
        **BUFFERED,
        "context": {"feats": 1},
        "flatten": True,
        "columns": {"feats": [0, 1]},
    },
    "ignore_labels": {**BUFFERED, **IGNORING, "one_hot": {"labels": 5}},
    "frames, keys": {**BUFFERED, "keys": SOME_KEYS},
}


def write_files():
    for make in (features, labels, tokens):
        name = "feats" if make is features else make.__name__
        records = {key: make(number) for number, key in enumerate(KEYS)}
        kf.save_ark(f"{name}.ark", records, scp="feats.scp" if make is features else None)
    few = {key: features(number) for number, key in enumerate(KEYS[:4])}
    for name in ("few.ark", "few.arkz", "few.tfrecord"):
        write_table(name, few, scp=f"{name}.scp")
    write_table("few.pfile", {key: (few[key], labels(n)) for n, key in enumerate(few)})
    kf.save_mat("whole.mat", features(5))
    kf.save_ark("words.txt", {"a": ["one", "two"], "b": ["three"]}, kind="token-vector")
    kf.save_mat("one.wav", (8000, samples(0)))
    kf.save_ark("wav.ark", {"two": (8000, samples(1))}, scp="wav.scp")
    with open("wav.scp", "a") as scp:
        scp.write("one one.wav\n")
    Path("segments").write_text("a one 0.005 0.015\nb two 0.01 -1\n")
    ark, arkz, tfrecord = (
        Path(f"few.{suffix}.scp").read_text().split()[1::2]
        for suffix in ("ark", "arkz", "tfrecord")
    )
    lines = [
        *(f"plain {ark[0]}", f"rows {ark[1]}[2:5]", f"both {ark[2]}[1:4,0:1]"),
        *(f"step {ark[2]}[0:8:2]", f"absolute {PLACEHOLDER}/{ark[3]}"),
        *("whole whole.mat", "part whole.mat[3:6]", f"block {arkz[1]}", f"example {tfrecord[2]}"),
    ]
    Path("mixed.scp").write_text("".join(f"{line}\n" for line in lines))


def observed(case, runs):
    case["runs"] = []
    for seed, epoch, rank, world_size in runs:
        options = {"shuffle": seed is not None, "seed": seed or 0}
        loader = probes.make_loader(".", case, **options, rank=rank, world_size=world_size)
        loader.set_epoch(epoch)
        run = [[seed, epoch, rank, world_size], probes.summary(list(probes.one_pass(loader, case)))]
        if "partitions" not in case:
            batches = iter(loader)
            for _ in range(len(loader) // 2):
                next(batches)
            run.append(loader.state_dict())
        case["runs"].append(run)
    return case


def orders():
    cases = {}
    for name, (streams, options) in BATCHES.items():
        case = {"loader": "BatchLoader", "streams": streams.split(), "options": options}
        cases[name] = observed(case, RUNS)
    # These epochs make too many batches for the ranks, and fall back on buckets.
    options = {"max_frames": 54, "bucket": False}
    case = {"loader": "BatchLoader", "streams": ["feats"], "options": options}
    cases["many ranks"] = observed(case, [(1, epoch, 3 * epoch, 21) for epoch in range(6)])
    frames = {"loader": "FrameLoader", "streams": ["feats", "labels"]}
    for name, options in FRAMES.items():
        cases[name] = observed({**frames, "options": options}, RUNS)
    for name, options in {"partitions": BUFFERED, "partitions, ignore_labels": IGNORING}.items():
        cases[name] = observed({**frames, "options": options, "partitions": 90}, RUNS)
    return cases


def public_names():
    loader = "__iter__ __len__ epoch skipped set_epoch state_dict load_state_dict"
    mapping = "__getitem__ __iter__ __len__ __contains__ keys values items"
    closing = "close __enter__ __exit__"
    members = {
        ":Table": f"{mapping} {closing} get read read_many shape dtype lengths key_at",
        ":BatchLoader": f"{loader} padding_report",
        ":FrameLoader": f"{loader} partitions",
        ":Batch": "keys data lengths",
        ":ReadHelper": f"{closing} __iter__",
        ":WriteHelper": f"{closing} __call__ __setitem__",
        "utils:LazyLoader": f"{mapping} __setitem__ __delitem__",
        "integrations.torch:LoaderDataset": "__iter__ __len__ set_epoch state_dict load_state_dict",
        "integrations.torch:TableDataset": "__getitem__ __len__",
    }
    modules = {
        "": "open matio utils wavio highlevel kaldi_io",
        "matio": "_load_mat _read_length_header _write_length_header",
        "utils": "LazyLoader open_or_fd open_like_kaldi parse_specifier default_encoding "
        "string_types",
        "wavio": "read_wav write_wav",
        "highlevel": "ReadHelper WriteHelper",
        "kaldi_io": "kaldi_io _read_mat_binary _read_vec_flt_binary _read_compressed_mat "
        "_read_mat_ascii",
        **{f"integrations.{name}": "" for name in ("torch", "tensorflow", "returnn")},
    }
    for module, more in modules.items():
        listed = getattr(
            importlib.import_module(f"kaldiio_fast.{module}".rstrip(".")), "__all__", []
        )
        yield from (f"{module}:{name}" for name in sorted({*listed, *more.split()}))
    yield from (f"{owner}.{name}" for owner, names in members.items() for name in names.split())


def signatures():
    facts = {}
    for name in public_names():
        found = probes.resolve(name)
        fact = facts[name] = {}
        if inspect.isclass(found) and probes.base_names(found):
            fact["bases"] = probes.base_names(found)
        # Only `open` makes a Table, only the library raises its errors, and Python calls these.
        unmade = inspect.isclass(found) and issubclass(found, (kf.Table, Exception))
        if callable(found) and not unmade and not re.search(r"\.__(?!call__)", name):
            fact["parameters"] = probes.parameters(found)
    return facts


def flags():
    def help_of(*words):
        return command(*words, "--help", COLUMNS="2000", NO_COLOR="1")[0].decode()

    facts = {"": {**probes.interface(help_of()), "choices": {}}}
    for name in re.findall(r"^    (\w+)", help_of(), re.M):
        text = help_of(name)
        choices = {
            flag: listed.split(",") for flag, listed in re.findall(r"(--[\w-]+) \{(.*?)\}", text)
        }
        for flag, first, last in re.findall(r"(--[\w-]+) (\d+)-(\d+)", text):
            choices[flag] = [str(number) for number in range(int(first), int(last) + 1)]
        choices["--kind"] = re.search(r"what the records are: (.*)", text)[1].split(", ")
        facts[name] = {**probes.interface(text), "choices": choices}
    return facts


def save(name, facts):
    """One line for each entry, and for each of its runs."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(fact)}" for key, fact in facts.items())
    (HERE / name).write_text("{\n" + re.sub(r" ?\[\[(?=\d|null)", "\n  [[", lines) + "\n}\n")


def main():
    if kf.__version__ != "0.1.0" or (HERE / "files").exists():
        sys.exit("these files come from release 0.1.0 alone, and are never rewritten")
    os.mkdir(PLACEHOLDER)
    os.chdir(PLACEHOLDER)
    write_files()
    save("orders.json", orders())
    save("signatures.json", signatures())
    save("flags.json", flags())
    for listing in Path().glob("few.*.scp"):
        listing.unlink()
    os.chdir(HERE)
    shutil.move(PLACEHOLDER, "files")


if __name__ == "__main__":
    main()
