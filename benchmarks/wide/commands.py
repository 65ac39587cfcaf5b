"""The commands, without Python's start, beside Kaldi's programs."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator

import numpy as np

import kaldiio_fast as kf
from kaldiio_fast.cli import main

from ..harness import Bench, check
from .rows import Kind, Row, Run, plain, program, row


def _command(*words: str) -> Run:
    def run() -> str:
        out = io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
            check(main(words) == 0, words[0])
        return out.getvalue()

    return run


def _rows_for(kind: Kind, target: str) -> Iterator[Row]:
    name, ark, scp = kind.name, kind.ark, kind.scp
    lengths, reading = (
        program("feat-to-len", f"scp:{scp}", "ark,t:-"),
        program("copy-feats", f"ark:{ark}", "ark:/dev/null"),
    )
    comparing = program("compare-feats", f"scp:{scp}", f"scp:{scp}")
    summing = program("compute-cmvn-stats", f"scp:{scp}", target)
    copying = program("sh", "-c", 'copy-feats ark,p:"$0" ark:"$1" && sync "$1"', ark, target)

    def succeeded(_: str) -> bool:
        return True  # its status is the verdict, which each run checks

    def keys(text: str) -> list[str]:
        return [line.split()[0] for line in text.splitlines()]

    def statistics(_: str) -> list[str]:
        return [f"{value:.4g}" for value in np.ravel(kf.load_mat(target))]

    def copied(_: str) -> object:
        return plain(kf.load_ark(target))

    yield row(f"lengths: {name}", _command("lengths", scp), str.split, Kaldi=lengths)
    yield row(f"keys: {name}", _command("keys", ark), keys, Kaldi=lengths)
    yield row(f"info: {name}", _command("info", scp), succeeded, Kaldi=lengths)
    yield row(f"verify: {name}", _command("verify", ark), succeeded, Kaldi=reading)
    yield row(f"diff: {name}", _command("diff", scp, scp), succeeded, Kaldi=comparing)
    ours = _command("cmvn-stats", scp, "-o", target, "--force")
    yield row(f"cmvn-stats: {name}", ours, statistics, Kaldi=summing)
    yield row(f"repair: {name}", _command("repair", ark, target, "--force"), copied, Kaldi=copying)


def rows(bench: Bench, kinds: dict[str, Kind]) -> Iterator[Row]:
    for name in ("4 x 13 matrices", "utterances", "CM utterances"):
        yield from _rows_for(kinds[name], bench.path("result.ark"))
