"""The commands, without Python's start, beside Kaldi's programs, and then their start."""

from __future__ import annotations

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import kaldiio_fast as kf
from kaldiio_fast.cli import main
from kaldiio_fast.errors import count_text

from ..harness import Bench, check
from .rows import Kind, Row, Run, plain, program, row

_UTTERANCES_A_SPEAKER = 20


def _command(*words: str) -> Run:
    def run() -> str:
        out = io.TextIOWrapper(io.BytesIO())
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
            check(main(words) == 0, words[0])
        out.seek(0)
        return out.read()

    return run


def _keys(text: str) -> list[str]:
    return [line.split()[0] for line in text.splitlines()]


def _says(ours: Run, wanted: str) -> Run:
    """Return a run that checks the last line of our output, where Kaldi's has no counterpart."""

    def run() -> None:
        check(ours().splitlines()[-1].endswith(wanted), wanted)

    return run


def _ignored(_: object) -> None:
    """The outcome of a row whose own run checks its output."""


def _totals(text: str) -> tuple[int, int]:
    """Return the numbers of records and of frames, from `info --json` or from feat-to-len."""
    if text.startswith("{"):
        return json.loads(text)["records"], json.loads(text)["frames"]
    lengths = text.split()[1::2]
    return len(lengths), sum(map(int, lengths))


def _rows_for(kind: Kind, target: str, in_blocks: bool) -> Iterator[Row]:
    """With `in_blocks`, our commands read an arkz copy of the ark that Kaldi reads."""
    name, ark, scp, keys = kind.name, kind.ark, kind.scp, list(kind.values)
    theirs, spk2utt = f"scp:{scp}", f"{kind.stem}.spk2utt"
    lengths = program("feat-to-len", theirs, "ark,t:-")
    reading = program("copy-feats", f"ark:{ark}", "ark:/dev/null")
    listing = program("copy-feats", f"ark:{ark}", f"ark,scp:{target},-")
    comparing = program("compare-feats", theirs, theirs)
    copying = program("sh", "-c", 'copy-feats ark,p:"$0" ark:"$1" && sync "$1"', ark, target)
    printing = program("sh", "-c", 'grep "^$1 " "$0" | copy-feats scp:- ark,t:-', scp, keys[-1])
    with open(spk2utt, "w") as speakers:
        for first in range(0, len(keys), _UTTERANCES_A_SPEAKER):
            print(f"speaker{first}", *keys[first : first + _UTTERANCES_A_SPEAKER], file=speakers)
    if in_blocks:
        name, ark, scp = f"{name} in arkz", f"{kind.stem}-cli.arkz", f"{kind.stem}-cli.scp"
        _command("convert", kind.scp, ark, "--scp", scp, "--force")()

    def written(_: str) -> bytes:
        return Path(target).read_bytes()

    def copied(_: str) -> object:
        return plain(kf.load_ark(target))

    def first_key(text: str) -> str:
        return text.split()[0].removesuffix(":")

    yield row(f"lengths: {name}", _command("lengths", scp), str.split, Kaldi=lengths)
    yield row(f"keys: {name}", _command("keys", ark), _keys, Kaldi=lengths)
    yield row(f"info: {name}", _command("info", scp, "--json"), _totals, Kaldi=lengths)
    yield row(f"show: {name}", _command("show", scp, keys[-1]), first_key, Kaldi=printing)
    yield row(f"index: {name}", _command("index", ark), _keys, Kaldi=listing)
    count = count_text(len(keys))
    ours = _says(_command("verify", ark), f": OK, {count}")
    yield row(f"verify: {name}", ours, _ignored, Kaldi=reading)
    ours = _says(_command("diff", scp, scp), f"same: {count} in both")
    yield row(f"diff: {name}", ours, _ignored, Kaldi=comparing)
    for each, output, flags in (
        ("", target, []),
        (" by speaker", f"ark:{target}", [f"--spk2utt=ark:{spk2utt}"]),
        (" by utterance", f"ark:{target}", []),
    ):
        ours = _command("cmvn-stats", scp, "-o", output, "--force", *flags)
        summing = program("compute-cmvn-stats", *flags, theirs, output)
        yield row(f"cmvn-stats{each}: {name}", ours, written, Kaldi=summing)
    yield row(f"repair: {name}", _command("repair", ark, target, "--force"), copied, Kaldi=copying)


def _start_rows(kind: Kind) -> Iterator[Row]:
    """Time a whole process on a tiny table. The aim is 0.8x, since most commands load NumPy."""
    peer = {"import numpy": program(sys.executable, "-c", "import numpy")}
    target = f"{kind.stem}-start.ark"
    for name, *words in (
        ["--help"],
        ["keys", kind.scp],
        ["info", kind.scp],
        ["diff", kind.scp, kind.ark],
        ["cmvn-stats", kind.scp, "-o", target, "--force"],
        ["convert", kind.scp, target, "--force"],
    ):
        ours = program(sys.executable, "-m", "kaldiio_fast", name, *words)
        yield row(f"start: {name}", ours, _ignored, **peer)


def rows(bench: Bench, kinds: dict[str, Kind]) -> Iterator[Row]:
    for name in ("4 x 13 matrices", "utterances", "CM of five rows", "CM utterances"):
        yield from _rows_for(kinds[name], bench.path("result.ark"), in_blocks=False)
    for name in ("4 x 13 matrices", "utterances"):
        yield from _rows_for(kinds[name], bench.path("result.ark"), in_blocks=True)
    yield from _start_rows(kinds["five matrices"])
