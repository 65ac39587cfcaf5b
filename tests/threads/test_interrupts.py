"""Ctrl-C, at any moment, leaves no lock held.

Python 3.14 skips `__exit__` if a signal comes just after `__enter__`.
"""

import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest
from helpers import run_python, write_table
from side_by_side import side_by_side

import kaldiio_fast as kf
from kaldiio_fast.flag import Flag
from kaldiio_fast.storage.forks import Guard

ROWS = np.ones((500, 80), np.float32)
RECORDS = {f"k{n}": ROWS for n in range(8)}

AT_EACH_STEP = """
    import faulthandler, itertools, sys, threading, kaldiio_fast as kf
    faulthandler.dump_traceback_later(60, exit=True)
    table = kf.open("a.scp")
    def interrupt(frame, event, _):
        while frame and frame.f_code is not threading.Thread.start.__code__:
            frame = frame.f_back
        if frame and event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt
    for step in itertools.count():
        steps = itertools.count()
        try:
            sys.setprofile(interrupt)
            table.read_many(table, threads=2)
            break
        except KeyboardInterrupt:
            assert len(table.read_many(table, threads=2)) == 8
    print(step)
"""
INTERRUPTED = """
    import signal, sys, threading, numpy as np, kaldiio_fast as kf
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    loader, table = kf.BatchLoader({"x": "a.scp"}, 2), kf.load_scp("a.scp")
    writer = kf.create("b.ark")
    def write():
        try:
            writer["no key"] = np.ones(3)
        except ValueError:
            pass
    def edit():
        table["k0"] = "a.ark:3"
    use = {"loader": loader.state_dict, "table": edit, "writer": write}[sys.argv[1]]
    use()
    for attempt in range(1500):
        try:
            signal.setitimer(signal.ITIMER_REAL, 2e-5 + attempt / 3e7)
            for _ in range(10_000):
                use()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            pass
    (other := threading.Thread(target=use, daemon=True)).start()
    other.join(20)
    print(other.is_alive())
"""


@pytest.fixture
def tables():
    write_table("a.ark", RECORDS, scp="a.scp")
    with open("files.scp", "w") as scp:
        for key, rows in RECORDS.items():
            np.save(key, rows)
            scp.write(f"{key} {key}.npy\n")


def test_threads_still_start_after_an_interrupt_at_any_step_of_starting_one(tables):
    assert int(run_python(AT_EACH_STEP).stdout) > 10


@pytest.mark.parametrize("source", ["a.scp", "files.scp"])
def test_the_main_thread_takes_no_lock_that_a_running_shard_needs(tables, source):
    callers = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code is threading.Condition.__enter__.__code__:
            callers.add(frame.f_back.f_code)

    sys.setprofile(note)
    try:
        kf.convert(source, "b.JOB.arkz", shards=2)
    finally:
        sys.setprofile(None)
    assert callers - {threading.Event.wait.__code__} == {Future.result.__code__}  # once finished


@pytest.mark.parametrize("shared", ["loader", "table", "writer"])
def test_another_thread_can_go_on_after_any_interrupt(tables, shared):
    assert run_python(INTERRUPTED, shared).stdout == b"False\n"


def test_a_lock_whose_exit_is_skipped_is_free_again():
    def is_free(_):
        with guard.lock_if_free as taken:
            return taken

    guard = Guard()
    with guard.lock:
        assert guard.lock.__enter__()
        assert not any(side_by_side(is_free))
    assert any(side_by_side(is_free))


def test_a_flag_wakes_its_waiter_and_stays_set():
    flag = Flag()
    assert not flag.wait(0.001) and not flag.is_set
    assert side_by_side(lambda _: flag.wait(60), *[lambda _: flag.set()] * 3)[0]
    assert flag.is_set and flag.wait(0) and flag.wait()
