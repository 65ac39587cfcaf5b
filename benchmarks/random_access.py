"""The index, lookups, row ranges and prefetching."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import kaldiio_fast as kf

from . import speech
from .harness import (
    NATIVE,
    OURS,
    Bench,
    Pairs,
    check,
    consume,
    digest,
    drop_from_cache,
    each,
    in_new_process,
    optional,
    throughput,
)

_OPENING = """
{imports}
before, start = memory("VmRSS"), time.perf_counter()
table = {opener}
assert "speaker000-{last:09d}" in table
print(time.perf_counter() - start, memory("VmRSS") - before)
"""
_OPENERS = {
    OURS: ("from kaldiio_fast import open as load", "load(sys.argv[1])"),
    NATIVE: (
        "import kaldi_native_io as k",
        "k.RandomAccessFloatMatrixReader('scp:' + sys.argv[1])",
    ),
}


def shuffled(keys: Iterable[str]) -> list[str]:
    return [str(key) for key in np.random.default_rng(0).permutation(list(keys))]


def lookups(table: Any, keys: list[str]) -> Pairs:
    return zip(keys, map(table.__getitem__, keys), strict=True)


def _opening(bench: Bench, count: int, name: str) -> tuple[float, float]:
    path = bench.folder / f"{count}.scp"
    if not path.exists():
        with path.open("w") as scp:
            line = "speaker000-{:09d} /data/corpus/fbank/feats.{}.ark:{}\n"
            scp.writelines(line.format(n, n // 20_000, n % 20_000 * 288_035) for n in range(count))
    imports, opener = _OPENERS[name]
    code = _OPENING.format(imports=imports, opener=opener, last=count - 1)
    seconds, memory = min(in_new_process(code, path) for _ in range(min(bench.repeats, 3)))
    return seconds, memory


def _index(bench: Bench) -> None:
    count = bench.megabytes * 5000
    found = {name: _opening(bench, count, name) for name in _OPENERS if optional(name)}
    seconds = {name: pair[0] for name, pair in found.items()}
    bench.compare(f"open an scp of {count:,} lines", seconds, "{:.2f} s".format, {NATIVE: 4})
    beside = f"{NATIVE}, {found[NATIVE][1] / count:.0f}" if NATIVE in found else ""
    bench.judge("its bytes a key", "", beside, found[OURS][1] / count, "{:.0f}", at_most=64)
    tenth = _opening(bench, count // 10, OURS)
    for what, whole, part in zip(("time", "memory"), found[OURS], tenth, strict=True):
        bench.add(f"ten times the keys: {what}", "", "", f"{whole / part:.1f}x", "about 10x")


def _vectors(bench: Bench, matrices: list[Any]) -> None:
    corpus = speech.vectors(matrices, bench.megabytes * 250, 256)
    scp, keys = bench.path("vectors.scp"), shuffled(corpus)
    kf.save_ark(bench.path("vectors.ark"), corpus, scp=scp)
    tables = {OURS: kf.open(scp)}
    if native := optional(NATIVE):
        tables[NATIVE] = native.RandomAccessFloatVectorReader(f"scp:{scp}")
    tables |= {name: peer.load_scp(scp) for name in bench.peers if (peer := optional(name))}
    readers = {name: functools.partial(lookups, table, keys) for name, table in tables.items()}
    seconds = bench.time_readers(readers, digest(lookups(corpus, keys)))
    bench.compare("random lookups of 256-float vectors", seconds, each(len(keys)), {NATIVE: 4})


def _rows(bench: Bench, matrices: list[Any], name: str, method: int | None) -> None:
    long = np.resize(np.concatenate(matrices), (60_000, matrices[0].shape[1]))
    kf.save_ark(bench.path("long.ark"), {"long": long}, compression_method=method)
    table = kf.open(bench.path("long.ark"))
    spans = [slice(start, start + 200) for start in range(100, 59_000, 3000)]
    check(all(np.array_equal(table.read(0, span), table[0][span]) for span in spans), "row ranges")
    seconds = bench.time(
        {
            OURS: lambda: consume(("", table.read("long", span)) for span in spans),
            "the whole": lambda: consume(("", table["long"]) for _ in spans),
        }
    )
    bench.compare(f"200 of 60,000 rows, {name}", seconds, each(len(spans)), {"the whole": 20})


def hidden_share(bench: Bench, work: str, table: kf.Table, keys: list[str]) -> None:
    """The consumer spins in Python for twice the reading time. What is left over is not hidden."""

    def ahead() -> Pairs:
        return kf.prefetch(table, keys=keys, threads=1)

    check(digest(ahead()) == digest(lookups(table, keys)), work)
    reading = bench.time({"": lambda: consume(lookups(table, keys))})[""]
    pause, clock = 2 * reading / len(keys), time.perf_counter

    def train(pairs: Callable[[], Pairs]) -> None:
        for _key, _value in pairs():
            until = clock() + pause
            while clock() < until:
                pass

    seconds = bench.time(
        {"both": lambda: train(ahead), "alone": lambda: train(lambda: zip(keys, keys, strict=True))}
    )
    waited = seconds["both"] - seconds["alone"]
    beside = f"reading, {reading * 1000:.0f} ms"
    bench.judge(work, f"{waited * 1000:.0f} ms added", beside, 1 - waited / reading, "{:.0%}", 0.8)


def _cold(bench: Bench, corpus: speech.Corpus, ark: str, scp: str) -> None:
    keys = shuffled(corpus)[::3]
    table = kf.open(scp)
    readers: dict[str, Callable[[], Pairs]] = {
        f"{OURS} {threads}": functools.partial(kf.prefetch, table, keys, threads)
        for threads in (1, 2, 8)
    }
    if native := optional(NATIVE):
        peer = native.RandomAccessFloatMatrixReader(f"scp:{scp}")
        readers[NATIVE] = lambda: lookups(peer, keys)
    wanted = digest(lookups(corpus, keys))
    seconds = bench.time_readers(readers, wanted, before=lambda: drop_from_cache(ark))
    show = throughput(sum(corpus[key].nbytes for key in keys))
    for threads in (1, 2, 8):
        work = f"random reads, cold cache, {threads} thread{'s' * (threads > 1)}"
        bench.compare(work, seconds, show, {}, ours=f"{OURS} {threads}")


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    matrices = features["log-mel"]
    _index(bench)
    _vectors(bench, matrices)
    _rows(bench, matrices, "float", None)
    _rows(bench, matrices, "CM", 2)
    corpus = speech.repeated(matrices, bench.megabytes)
    ark, scp = bench.path("table.ark"), bench.path("table.scp")
    kf.save_ark(ark, corpus, scp=scp)
    hidden_share(bench, "reading time hidden, float", kf.open(scp), shuffled(corpus) * 4)
    _cold(bench, corpus, ark, scp)
    kf.save_ark(ark, corpus, scp=scp, compression_method=2)
    hidden_share(bench, "reading time hidden, CM", kf.open(scp), shuffled(corpus) * 4)
    readers: dict[str, Callable[[], Pairs]] = {
        OURS: lambda: kf.prefetch(ark, threads=2),
        "our load_ark": lambda: kf.load_ark(ark),
    }
    seconds = bench.time_readers(readers, digest(kf.load_ark(ark)))
    show = throughput(speech.size_of(corpus))
    bench.compare("CM archive, two threads", seconds, show, {"our load_ark": 1.5})
