"""Reading and writing archives from start to end, on one thread."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import kaldiio_fast as kf

from . import speech
from .harness import NATIVE, OURS, Bench, Pairs, check, digest, in_new_process, optional, throughput


def _bare_pread(path: str, scp: str, corpus: speech.Corpus) -> Callable[[], Pairs]:
    """The ceiling: shapes and offsets are known beforehand, and nothing is parsed."""
    offsets = [int(line.rpartition(":")[2]) + 15 for line in Path(scp).read_text().splitlines()]
    plan = [(key, corpus[key].shape, at) for key, at in zip(corpus, offsets, strict=True)]

    def read() -> Pairs:
        with open(path, "rb") as file:
            fd = file.fileno()
            for key, shape, offset in plan:
                array = np.empty(shape, np.float32)
                os.preadv(fd, [array.data], offset)
                yield key, array

    return read


def _read(
    bench: Bench,
    work: str,
    corpus: speech.Corpus,
    targets: dict[str, float],
    native_class: str,
    **saving: Any,
) -> None:
    path, scp = bench.path("table.ark"), bench.path("table.scp")
    kf.save_ark(path, corpus, scp=scp, **saving)
    readers: dict[str, Callable[[], Pairs]] = {OURS: lambda: kf.load_ark(path)}
    if (native := optional(NATIVE)) and NATIVE in targets:
        readers[NATIVE] = lambda: getattr(native, native_class)(f"ark:{path}")
    if "bare pread" in targets:
        readers["bare pread"] = _bare_pread(path, scp, corpus)
    if "kaldi_io" in targets and (kaldi_io := optional("kaldi_io")):
        readers["kaldi_io"] = lambda: kaldi_io.read_vec_int_ark(path)
    for name in bench.peers:
        if peer := optional(name):
            readers[name] = functools.partial(peer.load_ark, path)
    # Compression loses digits, so there the peers' agreement is the check.
    wanted = digest(kf.load_ark(path) if "compression_method" in saving else corpus.items())
    seconds = bench.time_readers(readers, wanted)
    bench.compare(work, seconds, throughput(speech.size_of(corpus)), targets)


def _write_compressed(bench: Bench, corpus: speech.Corpus) -> None:
    ours, theirs = bench.path("ours.ark"), bench.path("theirs.ark")
    writers = {OURS: lambda: kf.save_ark(ours, corpus, compression_method=2)}
    if native := optional(NATIVE):

        def write() -> None:
            with native.CompressedMatrixWriter(f"ark:{theirs}") as writer:
                for key, matrix in corpus.items():
                    writer.write(key, matrix, method=native.CompressionMethod.kSpeechFeature)

        writers[NATIVE] = write
    seconds = bench.time(writers)
    check(not native or Path(ours).read_bytes() == Path(theirs).read_bytes(), "writing CM")
    bench.compare("writing CM", seconds, throughput(speech.size_of(corpus)), {NATIVE: 2})


def _importing(bench: Bench, work: str, statement: str, target: float | None = None) -> None:
    code = (
        # An installed package has its bytecode, which the first round here writes.
        "import numpy; sys.dont_write_bytecode, sys.pycache_prefix = False, sys.argv[1]\n"
        f"start = time.perf_counter(); {statement}\n"
        "print(1000 * (time.perf_counter() - start))"
    )
    milliseconds = min(in_new_process(code, bench.folder)[0] for _ in range(bench.repeats + 1))
    bench.judge(work, "", "", milliseconds, "{:.0f} ms", at_most=target)


def run(bench: Bench, features: dict[str, list[Any]]) -> None:
    matrices = features["log-mel"]
    corpus = speech.repeated(matrices, bench.megabytes)
    small = speech.repeated(matrices, bench.megabytes / 10)
    count = bench.megabytes * 250
    reader = "SequentialFloatMatrixReader"
    _read(bench, "float matrices", corpus, {NATIVE: 1.15, "bare pread": 0.9}, reader)
    _read(bench, "the same as CM", corpus, {NATIVE: 5}, reader, compression_method=2)
    vectors = speech.vectors(matrices, count, 256)
    work = f"{count:,} vectors of 256 floats"
    _read(bench, work, vectors, {NATIVE: 10}, "SequentialFloatVectorReader")
    alignments = speech.alignments(matrices, count // 2, 800)
    _read(bench, "alignments of 800 integers", alignments, {"kaldi_io": 8}, "")
    _read(bench, "text matrices", small, {NATIVE: 8}, reader, text=True)
    _write_compressed(bench, speech.repeated(matrices, bench.megabytes / 4))
    _importing(bench, "importing the package, beyond NumPy", "import kaldiio_fast", 30)
    _importing(bench, "and loading its readers", "from kaldiio_fast import ReadHelper, load_ark")
