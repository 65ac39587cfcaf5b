import gc
import io
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CORPUS,
    WHOLE_CASES,
    ark_bytes,
    assert_same,
    expected_records,
    has_ended,
    linux_only,
    matrices,
    open_descriptors,
    read_until_error,
    run_python,
    running_threads,
)

import kaldiio_fast as kf


@pytest.fixture
def records(rng):
    records = matrices(rng, 300, (1, 1500))
    kf.save_ark("a.ark", records, scp="a.scp")
    return records


@pytest.fixture(autouse=True)
def nothing_leaks(in_scratch_folder):
    gc.collect()
    before = running_threads(), open_descriptors()
    yield
    gc.collect()
    assert running_threads() <= before[0] and open_descriptors() <= before[1]


@pytest.mark.filterwarnings("ignore:.*(cut short|skipping)")
@pytest.mark.parametrize("case", WHOLE_CASES, ids=[case["name"] for case in WHOLE_CASES])
def test_the_corpus(case, monkeypatch):
    monkeypatch.chdir(CORPUS)
    wanted, rspecifier = expected_records(case), case["rspecifier"]
    if case["name"] != "scp_shuffled":  # which gives one key two records
        assert_same(list(kf.prefetch(rspecifier, kind=case["kind"])), wanted)
    assert_same(list(kf.ReadHelper("bg," + rspecifier, kind=case["kind"])), wanted)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("max_bytes", [0, 100_000, 1 << 26])
def test_order_does_not_depend_on_threads(records, rng, threads, max_bytes):
    options = {"threads": threads, "max_bytes": max_bytes}
    sources = ["a.ark", "a.scp", "ark:gzip -1c a.ark |", "scp:cat a.scp |", records]
    sources += [kf.open("a.scp"), kf.load_scp("a.scp"), io.BytesIO(ark_bytes(records))]
    for source in sources:
        assert_same(dict(kf.prefetch(source, **options)), records)
    keys = rng.choice(list(records), 500).tolist()
    for source in ("a.ark", "ark:cat a.ark |", records):
        wanted = [(key, records[key]) for key in keys]
        assert_same(list(kf.prefetch(source, keys=iter(keys), **options)), wanted)


@pytest.mark.parametrize("source", ["a.ark", "a.scp", ["a.ark", "a.scp"]])
def test_more_records_than_the_ring_holds(source):
    kf.save_ark("a.ark", {f"k{n}": np.int32([n]) for n in range(20_000)}, scp="a.scp")
    run = kf.prefetch(source, threads=3)
    time.sleep(0.05)
    numbers = [int(value[0]) for _, value in run]
    assert numbers == list(range(20_000)) * (2 if isinstance(source, list) else 1)


@linux_only
@pytest.mark.parametrize("source", ["a.ark", "a.scp"])
def test_max_bytes_bounds_the_reading_and_workers_need_no_gil(source):
    kf.save_ark("a.ark", {f"k{n}": np.ones(25_000, np.float32) for n in range(400)}, scp="a.scp")
    code = """
        import sys, time, kaldiio_fast as kf, ctypes
        read = lambda: int(open("/proc/self/io").read().split()[1])
        list(kf.prefetch(sys.argv[1]))
        before = read()
        run = kf.prefetch(sys.argv[1], max_bytes=20_000_000)
        ctypes.PyDLL(None).usleep(1_000_000)  # holds the GIL throughout
        print(read() - before)
    """
    assert 19_000_000 < int(run_python(code, source).stdout) < 21_000_000


@pytest.mark.parametrize("source", ["a.ark", "a.scp", "ark:cat a.ark |", "scp:cat a.scp |"])
def test_an_error_comes_at_its_turn(records, source):
    offset = int(kf.load_scp("a.scp")._dict["utt0200"].partition(":")[2])
    os.truncate("a.ark", offset + 20)
    good, error = read_until_error(kf.prefetch(source, threads=3))
    assert_same(good, list(records.items())[:200])
    assert (error.key, error.offset) == ("utt0200", offset)


def test_a_missing_key_and_a_bad_line_come_at_their_turn(records):
    good, error = read_until_error(kf.prefetch("a.scp", ["utt0005", "no", "utt0001"]), KeyError)
    assert len(good) == 1 and error.args == ("no",)
    Path("a.scp").write_text(Path("a.scp").read_text() + "lonely\n")
    good, error = read_until_error(kf.prefetch("a.scp"))
    assert len(good) == 300 and error.line == 301


def test_yielded_arrays_are_never_reused(records):
    views = [value[:1] for _, value in kf.prefetch("a.ark", max_bytes=1 << 18)]
    assert_same(views, [value[:1] for value in records.values()])


@pytest.mark.parametrize("how", ["close", "drop", "break"])
@pytest.mark.parametrize(
    "source", ["ark:echo a 1; {} |", "scp:echo 'a echo 1 |'; {} |", "slow.scp"]
)
def test_stopping_ends_waiting_workers_and_their_commands(how, source):
    slow = "sleep 300 & echo $! > pid.tmp; mv pid.tmp pid; wait"
    Path("slow.scp").write_text(f"a echo 1 |\nb {slow} |\n")
    threads = running_threads()

    def wait_for_the_command():
        while not Path("pid").exists():
            time.sleep(0.01)

    if how == "break":
        for _ in kf.prefetch(source.format(slow)):
            wait_for_the_command()
            break
    else:
        run = kf.prefetch(source.format(slow))
        assert next(run)[0] == "a"
        wait_for_the_command()
        if how == "close":
            run.close()
        else:
            del run
    assert running_threads() <= threads and has_ended(int(Path("pid").read_text()))


def test_an_unstarted_iterator_can_be_dropped(records):
    threads = running_threads()
    for source in ("a.ark", "a.scp", ["a.ark", "a.scp"], "ark:sleep 300 |"):
        kf.prefetch(source, max_bytes=1)
        assert running_threads() <= threads


def test_ctrl_c_and_exit(records):
    code = """
        import os, signal, threading, kaldiio_fast as kf
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        left_running = kf.prefetch("a.scp", max_bytes=1)
        waiting = kf.prefetch("ark:echo pid $$; exec sleep 300 |")
        print(next(waiting)[1][0])
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        for _, pid in kf.prefetch("ark:echo pid $$; exec sleep 300 |"):
            print(pid[0])
    """
    done = run_python(code, check=False)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith(b"KeyboardInterrupt\n")
    assert [has_ended(int(pid)) for pid in done.stdout.split()] == [True, True]


def test_fork_during_prefetch(records):
    code = """
        import os, sys, warnings, kaldiio_fast as kf
        warnings.simplefilter("ignore")
        table = kf.open("a.scp")
        runs = kf.prefetch(table, max_bytes=1 << 17), kf.prefetch("ark:cat a.ark |", max_bytes=1)
        for number, _ in enumerate(zip(*runs, strict=True)):
            if number % 60 == 0 and os.fork() == 0:
                for run in runs:
                    try:
                        next(run)
                    except RuntimeError:
                        print(len(list(kf.prefetch(table))), flush=True)
                sys.exit()
            if number % 60 == 0:
                assert os.wait()[1] == 0
        print(number + 1)
    """
    done = run_python(code)
    assert done.stdout.split() == [b"300"] * 11 and not done.stderr


def test_bg_starts_a_thread(records):
    threads = running_threads()
    kf.save_ark("big.ark", {f"k{n}": np.int32([n]) for n in range(9000)})
    with kf.ReadHelper("ark,bg:big.ark") as reader:
        next(iter(reader))
        assert len(running_threads() - threads) == 1


def test_bad_arguments(records):
    for options in ({"threads": 0}, {"max_bytes": -1}, {"kind": "tensor"}):
        with pytest.raises(ValueError):
            kf.prefetch("a.scp", **options)
    for options in ({"keys": "utt0001"}, {"thread": 2}):
        with pytest.raises(TypeError):
            kf.prefetch("a.scp", **options)


@pytest.mark.parametrize("sources", ["?.ark", ["a.ark", "ark:b.ark"], ["a.ark", Path("b.scp")]])
def test_later_sources_are_those_of_the_folder_at_the_call(sources, monkeypatch):
    Path("sub").mkdir()
    for name, value in {"a": 1, "b": 2, "sub/b": 3}.items():
        kf.save_ark(f"{name}.ark", {name[-1]: np.float32([value])}, scp=f"{name}.scp")
    records = kf.prefetch(sources)
    monkeypatch.chdir("sub")
    assert [value[0] for _, value in records] == [1, 2]


def test_a_key_that_a_list_gives_two_locations():
    kf.save_ark("a.ark", {key: np.full(2, n, np.float32) for n, key in enumerate("abc")}, "a.scp")
    kf.save_ark("b.ark", {"a": np.ones(2, np.float32)}, "a.scp", append=True)
    with pytest.raises(kf.FormatError, match="comes again"):
        list(kf.prefetch("a.scp"))
    with pytest.warns(UserWarning, match="comes again"):
        assert [key for key, _ in kf.prefetch("scp,p:a.scp")] == ["b", "c"]
    assert [key for key, _ in kf.ReadHelper("scp,bg:a.scp")] == ["a", "b", "c", "a"]
