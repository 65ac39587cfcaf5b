"""Ctrl-C, at any moment, leaves no lock held.

Python 3.14 skips `__exit__` if a signal comes just after `__enter__`.
"""

import inspect
import signal
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python, write_table
from side_by_side import side_by_side

import kaldiio_fast as kf
from kaldiio_fast.threads import CancelToken, Flag, Lock, Task, current_token, map_in_threads

ROWS = np.ones((500, 80), np.float32)
RECORDS = {f"k{n}": ROWS for n in range(8)}

AT_EACH_STEP = """
    import faulthandler, itertools, sys, kaldiio_fast as kf
    from kaldiio_fast.threads import Workers
    faulthandler.dump_traceback_later(60, exit=True)
    table = kf.open("a.scp")
    def interrupt(frame, event, _):
        while frame and frame.f_code is not Workers.__init__.__code__:
            frame = frame.f_back
        if frame and event in ("call", "c_return") and next(steps) == step:
            raise error
    error = eval(sys.argv[1])
    for step in itertools.count():
        steps = itertools.count()
        try:
            sys.setprofile(interrupt)
            list(kf.prefetch(table, threads=2))
            break
        except error:
            assert len(list(kf.prefetch(table, threads=2))) == 8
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


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "SystemExit"])
def test_threads_still_start_after_an_interrupt_at_any_step_of_starting_one(tables, error):
    assert int(run_python(AT_EACH_STEP, error).stdout) > 10


def test_shards_are_submitted_by_the_caller(tables):
    """A pool's threads and processes take after the thread that submits, and may die with it."""

    class Noting(ThreadPoolExecutor):
        def submit(self, *arguments):
            submitters.add(threading.get_ident())
            return super().submit(*arguments)

    submitters = set()
    with Noting(2) as pool:
        kf.convert("a.scp", "b.JOB.arkz", shards=2, executor=pool)
    assert submitters == {threading.get_ident()}


def test_cancelling_a_task_reaches_its_own_threads_and_no_others():
    def wait(_=None):
        started.wait()
        return current_token().wait(0.5)

    started, token = threading.Barrier(4), CancelToken()
    ours = Task(lambda: map_in_threads(lambda _: seen.append(wait()), range(2)), token)
    other, seen = Task(wait), []
    started.wait()
    token.cancel()
    assert ours.wait(20) and seen == [True, True] and other.result() is False


@pytest.mark.parametrize(
    "begin",
    [
        lambda: kf.prefetch("slow.scp"),
        lambda: iter(kf.BatchLoader({"x": "slow.scp"}, 1)),
        lambda: kf.load_scp_sequential("slow.scp"),
        lambda: kf.kaldi_io.read_mat_scp("slow.scp"),
        lambda: kf.load_ark("cat a.ark; sleep 99 |"),
        lambda: kf.ReadHelper("ark:cat a.ark; sleep 99 |"),
        lambda: kf.ReadHelper("scp:slow.scp"),
        lambda: kf.ReadHelper("scp,bg:slow.scp"),
    ],
    ids=["prefetch", "loader", "sequential", "kaldi_io", "load_ark", "ark", "scp", "bg"],
)
def test_an_interrupted_iterator_does_not_seem_to_have_ended(tables, begin):
    Path("slow.scp").write_text(Path("a.scp").read_text() + "late sleep 99 |\n")
    records = begin()
    next(iter(records))
    with pytest.raises(KeyboardInterrupt):
        main = threading.main_thread().ident
        threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
        list(records)
    with pytest.raises(RuntimeError, match="was interrupted"):
        list(records)
    records.close()


@pytest.mark.parametrize("source", ["a.scp", "files.scp"])
def test_the_main_thread_takes_no_lock_that_a_running_shard_needs(tables, source):
    callers = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code is threading.Condition.__enter__.__code__:
            callers.add(frame.f_back.f_code)

    sys.setprofile(note)
    try:
        with ThreadPoolExecutor(2) as pool:
            kf.convert(source, "b.JOB.arkz", shards=2, executor=pool)
    finally:
        sys.setprofile(None)
    of_futures = {code.co_name for code in callers if code.co_filename == inspect.getfile(Future)}
    assert of_futures == {"result"}  # which is asked for once a shard has finished


@pytest.mark.parametrize("shared", ["loader", "table", "writer"])
def test_another_thread_can_go_on_after_any_interrupt(tables, shared):
    assert run_python(INTERRUPTED, shared).stdout == b"False\n"


def test_a_lock_whose_exit_is_skipped_is_free_again():
    def take():
        with lock.held:
            return True

    lock = Lock()
    with lock.held:
        lock.held.__enter__()
        assert not (other := Task(take)).wait(0.05)
    assert other.result()


def test_a_flag_wakes_its_waiter_and_stays_set():
    flag = Flag()
    assert not flag.wait(0.001) and not flag.is_set
    assert side_by_side(lambda _: flag.wait(60), *[lambda _: flag.set()] * 3)[0]
    assert flag.is_set and flag.wait(0)
