"""Threads that share a writer, or one of the drop-in readers."""

import contextlib
import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, open_descriptors, run_python

import kaldiio_fast as kf

THREADS = 4
NAMES = ["a.ark", "a.ark.gz", "a.arkz", "a.npz", "a.pfile", "a.tfrecord"]
STARTS = {"create": (kf.create, ValueError), "WriteHelper": (kf.WriteHelper, RuntimeError)}


@pytest.fixture(autouse=True)
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def records(rng):
    return matrices(rng, 200, rows=(1, 400))  # on both sides of the size that is written in parts


def together(work):
    """Call `work(number)` on each thread at once, and return the results."""
    barrier = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda n: (barrier.wait(), work(n))[1], range(THREADS)))


def share(records, number):
    return list(records.items())[number::THREADS]


def assert_holds(ark, scp, records):
    listed, stored = kf.open(scp), kf.open(ark)
    assert_same(sorted(listed.items()), sorted(records.items()))
    assert_same(list(stored.values()), list(listed.values()))
    assert ark == "a.pfile" or list(stored) == list(listed)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("ark", "scp"), [*((name, "a.scp") for name in NAMES), ("a.ark", "a.scpx")]
)
def test_a_shared_writer_gives_a_whole_pair(records, start, ark, scp):
    def write(number):
        for key, value in share(records, number):
            writer[key] = value
            with pytest.raises(kf.FormatError, match="refused"):
                writer["refused"] = "no array"

    with STARTS[start][0](f"ark,scp:{ark},{scp}") as writer:
        together(write)
    assert_holds(ark, scp, records)


@pytest.mark.parametrize("name", ["a.npy", "a.htk"])
def test_a_file_of_one_record_takes_one_of_them(records, name):
    def write(number):
        with contextlib.suppress(kf.FormatError):
            writer["a"] = value = share(records, number)[0][1]
            return value

    with kf.create(name) as writer:
        [taken] = [value for value in together(write) if value is not None]
    assert_same(kf.open(name)["a"], taken)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("ark", NAMES)
def test_a_write_that_races_closing_is_kept_or_refused(records, start, ark):
    def write(number):
        with pytest.raises(refusal, match="is closed"):
            for count, (key, value) in enumerate(itertools.cycle(share(records, number))):
                writer[f"{key}-{count}"] = value
                accepted[f"{key}-{count}"] = value
                if count == 10:
                    writer.close()
                    sizes.add((os.path.getsize(ark), os.path.getsize("a.scp")))

    opener, refusal = STARTS[start]
    writer, accepted, sizes = opener(f"ark,scp:{ark},a.scp"), {}, set()
    together(write)
    assert_holds(ark, "a.scp", accepted)
    assert sizes == {(os.path.getsize(ark), os.path.getsize("a.scp"))}  # no close returned early


def test_closing_waits_for_a_file_of_a_script():
    class Slow:
        def __array__(self, *_, **__):
            begun.set()
            closed.wait(0.1)
            return np.float32([1, 2])

    Path("a.scp").write_text("a a.vec\n")
    writer, begun, closed = kf.WriteHelper("scp:a.scp"), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(writer, "a", Slow())
        begun.wait()
        writer.close()
        assert_same(kf.load_mat("a.vec"), np.float32([1, 2]))
        closed.set()


def test_a_fork_finds_nothing_locked_by_another_thread():
    code = """
        import os, signal, threading, numpy as np, kaldiio_fast as kf
        from kaldiio_fast.formats import npy

        def stall():
            if threading.current_thread() is not threading.main_thread():
                stalled.wait()
                threading.Event().wait()

        class Slow:
            def __array__(self, *_, **__):
                stall()

        read_header, stalled = npy.read_npy_header, threading.Barrier(4)
        npy.read_npy_header = lambda stream: stall() or read_header(stream)
        np.save("a.npy", np.full((2, 2), 7, "f", order="F"))  # which Python reads
        with open("a.scp", "w") as scp:
            scp.write("a a.vec\\nb b.vec\\n")
        script, table = kf.WriteHelper("scp:a.scp"), kf.WriteHelper("ark:a.ark")
        for call in [(script, "a", Slow()), (table, "a", Slow()), (kf.load_mat, "a.npy")]:
            threading.Thread(target=call[0], args=call[1:], daemon=True).start()
        stalled.wait()
        if not os.fork():
            signal.alarm(30)
            script["b"] = kf.load_mat("a.npy")[0, :1]
            try:
                table["b"] = np.float32([1])
            except RuntimeError as error:
                table.close()
                print(kf.load_mat("b.vec"), error, flush=True)
            os._exit(0)
        os._exit(os.wait()[1])
    """
    assert run_python(code).stdout == b"[7.] a.ark is being written by the parent process\n"


@pytest.mark.parametrize("table", ["ark:a.ark", "scp:a.scp", "ark,bg:a.ark"])
def test_a_shared_read_helper_gives_each_record_once(records, table):
    def read(_):
        while not reader.closed:
            try:
                for record in reader:
                    found.append(record)
            except ValueError as error:
                assert "is closed" in str(error)
                time.sleep(0.001)

    kf.save_ark("a.ark", records, "a.scp")
    reader, found = kf.ReadHelper(table), []
    together(read)
    assert_same(sorted(found), list(records.items()))


def test_any_thread_can_close_a_read_helper(records):
    def read_or_close(number):
        if number:
            begun.wait()
            return reader.close()
        for record in reader:
            found.append(record)
            begun.set()

    kf.save_ark("a.ark", records, "a.scp")
    before = open_descriptors()
    for table in ["scp:a.scp", "ark:a.ark"] * 10:
        reader, begun, found = kf.ReadHelper(table), threading.Event(), []
        together(read_or_close)
        assert_same(found, list(records.items())[: len(found)])
        assert open_descriptors() <= before


def test_edits_of_a_loaded_scp_are_all_counted():
    Path("a.scp").write_text("".join(f"k{n} a.ark:{n}\n" for n in range(3000)))

    def delete(_):
        for n in range(1, 3000):
            with contextlib.suppress(KeyError):
                del mapping[f"k{n}"]

    mapping = kf.load_scp("a.scp")
    together(delete)
    assert (len(mapping), list(mapping)) == (1, ["k0"])


@pytest.mark.parametrize("name", [*NAMES[:-2], "a.tfrecord"])
def test_a_shared_fd_dict_gives_each_thread_its_record(rng, name):
    def read(number):
        for key, location in share(locations, number):
            assert_same(kf.load_mat(location, fd_dict=files), records[key])

    kf.save_ark(name, records := matrices(rng, 100), "a.scp")
    locations, files = dict(map(str.split, Path("a.scp").read_text().splitlines())), {}
    together(read)
    files.pop(name).close()
