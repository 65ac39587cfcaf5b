import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python, running_threads

import kaldiio_fast as kf


def test_a_fork_waits_for_an_import_on_a_worker():
    Path("slow_module.py").write_text("import time; time.sleep(0.3); value = 7")
    code = """
        import os, signal, time, warnings
        from kaldiio_fast.importing import load
        from kaldiio_fast.threads import Task
        warnings.simplefilter("ignore")
        Task(lambda: load("slow_module"))
        time.sleep(0.1)
        if not os.fork():
            signal.alarm(20)
            os._exit(load("slow_module").value)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code).stdout == b"7\n"


def test_a_child_forked_while_a_worker_wants_a_module():
    kf.save_mat("a.wav", (8000, np.zeros(9, np.int16)))
    Path("wav.scp").write_text("utt cat a.wav |\n")
    code = """
        import os, signal, time, warnings, kaldiio_fast as kf
        warnings.simplefilter("ignore")
        table = kf.open("wav.scp")
        records = kf.prefetch(table, threads=1)
        time.sleep(0.002)
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(len(table["utt"][1]))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(next(records)[1][1]))
    """
    assert run_python(code).stdout == b"9 9\n"


@pytest.mark.parametrize(
    "source",
    ["ark:echo a 1; sleep 99 |", "slow.scp", "scp:cat slow.scp; sleep 99 |", ["a.ark", "slow.scp"]],
    ids=str,
)
def test_closing_wakes_a_consumer_that_waits(source):
    Path("a.ark").write_text("z 1\n")
    Path("slow.scp").write_text("a echo 1 |\nb sleep 99 |\n")
    threads, records, seen = running_threads(), kf.prefetch(source), []

    def consume():
        try:
            for key, _ in records:
                seen.append(key)
        except (ValueError, kf.CommandError) as error:
            seen.append(type(error))

    (consumer := threading.Thread(target=consume)).start()
    while "a" not in seen:
        time.sleep(0.005)
    time.sleep(0.05)
    records.close()
    consumer.join(20)
    assert seen[-2:] == ["a", ValueError] and running_threads() <= threads


@pytest.mark.parametrize("source", ["a.ark", "a.scp", ["a.ark"] * 3], ids=str)
def test_closing_at_any_moment_gives_only_right_records(source):
    kf.save_ark("a.ark", {f"{n}": np.full(9000, n, np.float32) for n in range(300)}, "a.scp")
    for attempt in range(15):
        records = kf.prefetch(source, max_bytes=1 << 17)
        (closer := threading.Timer(attempt / 5000, records.close)).start()
        try:
            assert all((value == int(key)).all() for key, value in records)
        except ValueError as error:
            assert "closed" in str(error)
        closer.join()
        assert next(records, None) is None
