"""What goes wrong in jobs that last weeks: kills, full disks, signals, and scarce resources."""

import contextlib
import errno
import gc
import gzip
import io
import os
import random
import signal
import struct
import subprocess
import sys
import time
import types
from pathlib import Path

import arkz_reference
import numpy as np
import pytest
from fuzzing.sealing import as_tfrecord, seal_arkz
from helpers import (
    SMALL_RESERVES,
    assert_same,
    linux_only,
    matrices,
    measures_memory,
    need,
    run_python,
    write_table,
)

import kaldiio_fast as kf
from kaldiio_fast import _core

FORMATS = ["a.ark", "a.arkz", "a.ark.gz", "a.tfrecord", "a.pfile", "a.pfile.gz", "a.npz"]
ENDLESS_WRITER = """
import itertools, sys, numpy as np, kaldiio_fast as kf
with kf.create(sys.argv[1], scp="a.scp", append=sys.argv[2] == "True") as table:
    print(flush=True)
    for n in itertools.count():
        table[f"new{n}"] = np.random.default_rng(n).random((1 + n % 7 * 90, 13), np.float32)
"""


def new_record(n):
    return f"new{n}", np.random.default_rng(n).random((1 + n % 7 * 90, 13), np.float32)


@pytest.fixture
def records(rng):
    return {f"a-{n}": matrix for n, matrix in enumerate(matrices(rng, 20, (50, 300)).values())}


def records_in_whole_blocks(data):
    count, at = 0, 0
    while at + 27 <= len(data):
        if data.startswith(b"\x89ARKZ", at):
            at += 8
            continue
        tag, table, payload, _, _, _, slots = struct.unpack_from("<4sIQIIBH", data, at)
        at += 24 + table + payload
        count += slots * (tag == b"KZB1" and at <= len(data))
    return count


@pytest.mark.parametrize(("name", "append"), [("a.arkz", 0), ("a.arkz", 1), ("a.ark", 1)])
def test_a_writer_killed_at_random_moments(records, cli, name, append):
    moments = random.Random(0)
    for _ in range(4):
        before = Path(write_table(name, records, scp="a.scp")).read_bytes()
        command = [sys.executable, "-c", ENDLESS_WRITER, name, str(bool(append))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(moments.uniform(0, 0.08))
            writer.kill()
        assert writer.returncode == -signal.SIGKILL
        assert_same(kf.open("a.scp"), records)
        after = Path(name).read_bytes()
        assert after.startswith(before) if append else after == before
        cli("repair", name, "mended", "--force")
        found = dict(kf.load_ark("mended"))
        assert_same(found, records | dict(map(new_record, range(len(found) - len(records)))))
        assert name == "a.ark" or len(found) == records_in_whole_blocks(after)


@pytest.mark.parametrize("name", FORMATS)
def test_the_file_size_limit_leaves_the_old_files(records, name):
    write_table(name, records, scp="a.scp")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))"
    done = run_python(limited + ENDLESS_WRITER, name, False, check=False)
    assert done.returncode == 1 and f"Errno {errno.EFBIG}" in done.stderr.decode()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@linux_only
@pytest.mark.parametrize("format", ["ark", "arkz", "tfrecord", "pfile", "npz"])
def test_a_full_disk_is_an_error(records, format):
    with pytest.raises(OSError, match="No space"):
        write_table("/dev/full", records, format=format)


@pytest.mark.parametrize("name", FORMATS)
def test_signals_interrupt_no_read(records, name):
    write_table(name, records)
    code = """
        import signal, sys, kaldiio_fast as kf
        def contents(records): return [matrix.tobytes() for _, matrix in records]
        wanted, caught = contents(kf.load_ark(sys.argv[1])), []
        signal.signal(signal.SIGALRM, lambda *_: caught.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        slow = f"head -c 40000 {sys.argv[1]}; sleep 0.05; tail -c +40001 {sys.argv[1]} |"
        for read in (kf.load_ark, kf.prefetch, lambda source: kf.open(source).items()):
            assert contents(read(slow)) == contents(read(sys.argv[1])) == wanted
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert len(caught) > 20
    """
    run_python(code, name)


class Trickle(io.RawIOBase):
    def __init__(self, data):
        self._data, self._sizes = io.BytesIO(data), random.Random(0)

    def readinto(self, buffer):
        return self._data.readinto(buffer[: self._sizes.choice([1, 2, 7, 300])])


@pytest.mark.parametrize("name", [*FORMATS, "a.tfrecord.zlib"])
def test_short_reads(records, name):
    data = Path(write_table(name, records)).read_bytes()
    for read in (kf.load_ark, kf.prefetch):
        assert_same([value for _, value in read(Trickle(data))], list(records.values()))


def test_running_out_of_descriptors_is_an_error_that_passes(records):
    for number, name in enumerate(FORMATS):
        write_table(name, {f"{number}{key}": m for key, m in records.items()}, scp=f"{number}.scp")
    code = """
        import errno, os, resource, kaldiio_fast as kf
        def everything():
            table = kf.open("*.scp")
            total = sum(m.size for _, m in kf.prefetch(table)) + table[0].size
            total += sum(len(batch.keys) for batch in kf.BatchLoader({"x": table}, 9))
            with kf.create("new.arkz", scp="new.list") as out:
                out["x"] = next(kf.load_ark("cat a.ark |"))[1]
            return total
        wanted, held, outcomes = everything(), [], []
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        while not held or held[-1] < 63:
            held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(24):
            try:
                outcomes.append(everything())
            except OSError as error:
                outcomes.append(errno.errorcode[error.errno])
            os.close(held.pop())
        assert (outcomes[0], outcomes[-1], len(set(outcomes))) == ("EMFILE", wanted, 2), outcomes
        assert not [name for name in os.listdir() if "partial" in name]
    """
    run_python(code)


@pytest.mark.parametrize(
    "failing",
    [
        lambda: dict(kf.prefetch("cat a.ark; exit 1 |")),
        lambda: dict(kf.prefetch("bad.scp")),
        lambda: kf.open("a.ark", format="npz"),
        lambda: list(kf.kaldi_io.read_vec_flt_ark("a.ark")),
        lambda: dict(kf.prefetch(kf.open("a.ark"), ["a-0", "missing"])),
        lambda: kf.open("a.ark").read_many(["a-0", "missing"]),
        lambda: list(kf.BatchLoader({"x": "a.ark"}, 2, transform={"x": lambda _: {}[0]})),
    ],
)
def test_an_error_leaves_nothing_for_the_collector(records, failing):
    """It may not run for a long time, and knows nothing of native memory or descriptors."""
    write_table("a.ark", records)
    Path("bad.scp").write_text("a a.ark:4\nlonely\n")
    while gc.collect():  # what earlier tests left may take several rounds
        pass
    gc.disable()
    try:
        with contextlib.suppress(kf.FormatError, kf.CommandError, KeyError):
            failing()
            raise AssertionError
        native = (_core.Archives, _core.TableReader, _core.WorkerPool, _core.ByteStream)
        gc.set_debug(gc.DEBUG_SAVEALL)  # a count of live objects would see other threads' too
        gc.collect()
        frames = [thing for thing in gc.garbage if isinstance(thing, types.FrameType)]
        assert not [thing for thing in gc.garbage if issubclass(type(thing), native)], frames
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


def huge_claims():
    """Kaldi's own objects are in test_bad_input.py."""
    small = {"k": np.ones((2, 3), np.float32)}
    arkz, pfile, npy, npz = (
        Path(write_table(f"small.{suffix}", small)).read_bytes()
        for suffix in ("arkz", "pfile", "npy", "npz")
    )
    for offset, tag, _, _ in arkz_reference.sections(arkz):
        for field in (4, 8, 27, 28, 31, 35) if tag in (b"KZB1", b"KZI1") else ():
            at = offset + field
            yield "arkz", seal_arkz(arkz[:at] + b"\xff\xff\xff\x7f" + arkz[at + 4 :])
    yield "tfrecord", as_tfrecord(bytes(2**20))[:99]
    yield "tfrecord", as_tfrecord(b"\x0a\xff\xff\xff\xff\x7f")
    plain = pfile.replace(b"-data", b"-xxxx").replace(b"-format", b"-xxxxxx")
    for name in (b"num_frames 2", b"num_features 3", b"num_sentences 1"):
        yield "pfile", plain.replace(name, name[:-1] + b"2000000000")
    yield "pfile", pfile.replace(b"size 32768", b"size 2000000000")
    yield "htk", struct.pack(">iihH", 2**31 - 1, 1, 32764, 9) + bytes(99)
    yield "npy", npy.replace(b"(2, 3), }" + b" " * 10, b"(20000000000, 3), }")
    at = npz.index(b"PK\1\2") + 20
    yield "npz", npz[:at] + b"\xf0\xff\xff\x7f" * 2 + npz[at + 8 :]
    facts = b"""{"dtype": "'<f4'", "shape": [500000000], "order": "C"}"""
    yield (
        "blp",
        struct.pack("<5sBBBiiqq", b"blpk\3", 2, 0, 4, 2 * 10**9, 2 * 10**9, 1, 0)
        + struct.pack("<8s4B3I8x", b"JSON", 0, 0, 0, 0, *[len(facts)] * 3)
        + facts
        + struct.pack("<4B3I", 2, 1, 0, 4, 2 * 10**9, 1 << 16, 32).ljust(32, b"\0"),
    )


@measures_memory
def test_small_files_that_claim_to_be_huge():
    need("blosc")
    for number, (suffix, data) in enumerate(huge_claims()):
        Path(f"claim{number}.{suffix}").write_bytes(data)
        Path(f"claim{number}.{suffix}.gz").write_bytes(gzip.compress(data))
    code = """
        import glob, resource, time, kaldiio_fast as kf
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        for path in glob.glob("claim*"):
            start = time.process_time()
            try:
                dict(kf.load_ark(path)), dict(kf.open(path))
                print(path)
            except kf.FormatError:
                assert time.process_time() - start < 1, path
    """
    # A compressed block archive is read by its blocks, so its index's claims go unused.
    read = run_python(code, **SMALL_RESERVES).stdout.split()
    assert all(name.endswith(b".arkz.gz") for name in read), read


def test_a_block_archive_past_4_gib(records):
    """The space is a section for readers to pass over, and a hole in the file."""
    data, hole = Path(write_table("a.arkz", {})).read_bytes(), 5 << 30
    filler = seal_arkz(struct.pack("<4sIQII", b"KZx1", 0, hole, 0, 0))
    size = len(data) + len(filler) + hole
    end = seal_arkz(data[-48:-24] + struct.pack("<QQQ", size, 0, size - 48))
    with open("a.arkz", "wb") as file:
        file.write(data[:-48] + filler)
        file.seek(hole, os.SEEK_CUR)
        file.write(end)
    write_table("a.arkz", records, scp="a.scp", append=True)
    assert int(Path("a.scp").read_text().split()[1].partition(":")[2]) >> 8 > hole
    for read in (kf.load_ark, kf.open, kf.prefetch):
        assert_same(dict(read("a.arkz")), records)
    assert_same(kf.open("a.scp"), records)


@measures_memory
@pytest.mark.slow
def test_ten_million_records_leave_nothing_behind():
    vectors = {f"utt{n}": np.full(1 + n % 9, n, np.float32) for n in range(50_000)}
    write_table("a.ark", vectors, scp="a.scp")
    write_table("a.arkz", vectors)
    write_table("text.ark", vectors, text=True)
    few = {f"utt{n}": np.ones((3, 2), np.float32) for n in range(500)}
    for name in FORMATS:
        data = Path(write_table(f"few{name}", few)).read_bytes()
        Path(f"cut{name}").write_bytes(data[:-60])
    Path("bad.scp").write_text(
        "a a.ark:3\nb a.ark:5[9:99]\nc gone:1\nd cuta.arkz:99\ne cuta.npz:0\n"
    )
    code = """
        import contextlib, ctypes, gc, glob, os, sysconfig, warnings, kaldiio_fast as kf
        warnings.simplefilter("ignore")

        def one_round():
            sources = [kf.load_ark("a.ark"), kf.load_ark("a.arkz"), kf.load_ark("text.ark"),
                       kf.load_scp_sequential("a.scp"), kf.load_ark("cat a.ark |"),
                       kf.prefetch("a.scp"), kf.prefetch("a.ark"), kf.prefetch("a.arkz"),
                       kf.open("a.arkz").items(), kf.load_scp("a.scp").items(),
                       *map(kf.prefetch, glob.glob("few*"))]
            count = sum(1 for source in sources for _ in source)
            next(kf.prefetch("cat a.ark |")), next(iter(kf.BatchLoader({"x": "a.scp"}, 8)))
            bad = kf.open("bad.scp")
            failing = [lambda key=key: bad[key] for key in list(bad) * 400]
            for source in [*glob.glob("cut*"), "cat cuta.ark; exit 1 |"]:
                failing += [lambda s=source, r=r: dict(r(s)) for r in (kf.prefetch, kf.open)]
            for call in failing:
                with contextlib.suppress(kf.FormatError, OSError):
                    call()
                    raise AssertionError
            assert not list(kf.ReadHelper("scp,p,bg:bad.scp"))
            return count

        def resources():
            gc.collect()
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # freed memory is no leak
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
            return resident, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

        for _ in range(3):
            one_round()
        before, count = resources(), sum(one_round() for _ in range(17))
        counts, readings = zip(*[(one_round(), resources()) for _ in range(4)])
        count, after = count + sum(counts), min(readings)  # mimalloc returns pages with a delay
        assert count >= 10**7 and after[1:] == before[1:], (count, before, after)
        # Without the GIL, mimalloc's own size moves by up to 14 MB, and then grows no further.
        slack = 24 if sysconfig.get_config_var("Py_GIL_DISABLED") else 8
        assert after[0] < before[0] + slack * 10**6, (before, after)
    """
    run_python(code, MALLOC_ARENA_MAX="1")
