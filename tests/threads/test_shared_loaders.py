"""Threads that share a loader, one of its iterators, or a prefetch iterator."""

import copy
import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same, run_python, running_threads, write_table

import kaldiio_fast as kf
from kaldiio_fast.loaders import fill
from kaldiio_fast.stages import SpecAugment, Subsample

THREADS = 4
RECORDS = {
    f"u{n}": np.float32([[n, row, 1] for row in range(3 + n % 11)]) for n in range(120)
}  # no two frames are alike


def noise(value, info):
    return value + np.float32(info.rng.random())


LOADERS = {
    "padded": lambda x: kf.BatchLoader(x, max_frames=40, shuffle=True, threads=2),
    "blocks": lambda x: kf.BatchLoader(x, 3, shuffle="blocks", threads=2),
    "masked": lambda x: kf.BatchLoader(x, 3, crop=6, augment={"x": SpecAugment(freq_width=1)}),
    "python": lambda x: kf.BatchLoader(x, 3, shuffle=True, transform=dict, augment={"x": noise}),
    "frames": lambda x: kf.FrameLoader(x, 25, buffer_frames=99, context={"x": 1}, shuffle=True),
    "frame blocks": lambda x: kf.FrameLoader(x, 25, buffer_frames=99, shuffle="blocks"),
}


@pytest.fixture(autouse=True)
def restless_threads(monkeypatch):
    monkeypatch.setattr(fill, "RUN_BYTES", 400)
    interval, threads = sys.getswitchinterval(), running_threads()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    assert running_threads() <= threads


@pytest.fixture(params=LOADERS)
def make(request):
    write_table("a.ark", RECORDS, scp="a.scp")
    return lambda: LOADERS[request.param]({"x": "a.scp"})


def together(*functions):
    start = threading.Barrier(len(functions))
    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(lambda function: (start.wait(), function())[1], functions))


def contents(batch):
    if isinstance(batch, dict):
        return batch["x"].shape, batch["x"].tobytes()
    return batch.data["x"].shape, batch.data["x"].tobytes(), *batch.keys, *batch.lengths["x"]


def all_of(batches):
    return [contents(batch) for batch in batches]


def test_each_thread_with_its_own_iterator_gets_the_whole_epoch(make):
    wanted, loader = all_of(make()), make()
    sources = [iter(loader), iter(loader), copy.copy(loader), pickle.loads(pickle.dumps(loader))]
    readers = [lambda source=source: all_of(source) for source in sources]
    assert together(*readers) == [wanted] * 4


def test_threads_that_pull_from_one_iterator_get_each_batch_once(make):
    wanted, loader = all_of(make()), make()
    batches = iter(loader)

    def pull():
        taken, counts = [], []
        for batch in batches:
            taken.append(wanted.index(contents(batch)))
            counts.append(loader.state_dict()["batches"])
        assert taken == sorted(taken) and counts == sorted(counts)
        assert all(count > step for count, step in zip(counts, taken, strict=True))
        return taken

    assert sorted(itertools.chain(*together(*[pull] * THREADS))) == [*range(len(wanted))]
    assert loader.state_dict()["batches"] == len(wanted)


@pytest.mark.filterwarnings("ignore:two loops have left")
def test_a_place_that_moves_meanwhile_is_seen_whole(make):
    loader, done = make(), threading.Event()
    states = [loader.state_dict(9 + n) | {"epoch": n, "seed": n} for n in range(3)]
    wanted = []
    for state in states:
        loader.load_state_dict(state)
        wanted += [all_of(itertools.islice(loader, 2)) for _ in ("resumed", "from the start")]

    def move():
        for state in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(states)):
            loader.load_state_dict(state)

    def read():
        try:
            for _ in range(4):
                assert all_of(itertools.islice(loader, 2)) in wanted
                state = loader.state_dict()
                assert state["seed"] == state["epoch"]
        finally:
            done.set()

    together(move, read, read)


def test_a_loaded_place_serves_one_of_the_threads(make):
    wanted, loader = all_of(make()), make()
    loader.load_state_dict(loader.state_dict(7))
    firsts = together(*[lambda: wanted.index(contents(next(iter(loader))))] * THREADS)
    assert sorted(firsts) == [0, 0, 0, 7]


def test_set_epoch_leaves_a_shared_iterator_its_order(make):
    wanted, loader = all_of(make()), make()
    batches = iter(loader)
    _, *taken = together(
        lambda: [*map(loader.set_epoch, range(50))], *[lambda: all_of(batches)] * 2
    )
    assert sorted(itertools.chain(*taken)) == sorted(wanted)
    assert loader.state_dict() == loader.state_dict(0) and loader.epoch == 49


@pytest.mark.parametrize("last", [0, 9])
def test_after_a_close_the_state_resumes_with_what_no_thread_got(make, last):
    wanted, loader = all_of(make()), make()
    batches = iter(loader)

    def close():
        taken = all_of(itertools.islice(batches, last))
        batches.close()
        return taken

    taken = [*itertools.chain(*together(close, close, *[lambda: all_of(batches)] * 2))]
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(0)  # even if the threads got all of it
    assert sorted(taken) == sorted(wanted[: len(taken)]) and all_of(loader) == wanted[len(taken) :]


@pytest.mark.parametrize("source", ["a.ark", "a.scp", "ark:cat a.ark |", "a.npz", "part*.ark"])
@pytest.mark.parametrize("closing", [False, True])
def test_threads_that_pull_from_one_prefetch_get_each_record_once(source, closing):
    write_table("a.ark", RECORDS, scp="a.scp"), write_table("a.npz", RECORDS)
    for part in range(4):
        write_table(f"part{part}.ark", dict([*RECORDS.items()][30 * part : 30 * part + 30]))
    records, taken = kf.prefetch(source, max_bytes=999), []

    def pull():
        try:
            for key, value in records:
                taken.append((key, value))
                if closing and key == "u59":
                    records.close()
        except ValueError as error:
            assert closing and "closed" in str(error)

    together(*[pull] * THREADS)
    assert len(taken) >= (60 if closing else len(RECORDS))
    taken.sort(key=lambda record: int(record[0][1:]))
    assert_same(taken, [*RECORDS.items()][: len(taken)])


@pytest.mark.parametrize("name", ["a.npz", "a.ark.gz"])
def test_threads_share_the_readers_that_python_keeps(name):
    write_table(name, RECORDS, scp="a.scp")
    table = kf.open("a.scp", dtype="float64").apply(Subsample(2))
    wanted = {key: np.float64(value[::2]) for key, value in RECORDS.items()}
    assert_same(together(*[lambda: dict(table)] * THREADS), [wanted] * THREADS)


def test_transforms_run_side_by_side():
    both = threading.Barrier(2, timeout=20)  # which a lock around the calls would break

    def meet(value):
        both.wait()
        return -value

    streams = {"x": write_table("a.ark", dict([*RECORDS.items()][:8]))}
    for batch in kf.BatchLoader(streams, 4, transform={"x": meet}, threads=2):
        for key, rows, length in zip(batch.keys, batch.data["x"], batch.lengths["x"], strict=True):
            assert_same(rows[:length], -RECORDS[key])


HELD_UP = """
    import os, signal, threading, warnings, numpy as np, kaldiio_fast as kf
    warnings.simplefilter("ignore")
    parent, inside, go_on, taken = os.getpid(), threading.Semaphore(0), threading.Event(), []

    def hold_up(value=None):
        if os.getpid() == parent and not go_on.is_set():
            inside.release()
            go_on.wait()
        return value

    def sampler(epoch, rng):
        return (hold_up if epoch else list)([["a"], ["b"]])

    streams = {"x": {"a": np.ones(2), "b": np.zeros(2)}}
    loader = kf.BatchLoader(streams, sampler=sampler, transform=hold_up, threads=1)
    batches = iter(loader)
    loader.set_epoch(1)
    # One thread waits inside the iterator, and the other inside the loader's planning.
    threads = [threading.Thread(target=taken.extend, args=[each]) for each in (batches, loader)]
    for thread in threads:
        thread.start()
        inside.acquire()

    if not os.fork():
        signal.alarm(20)
        try:
            next(batches)
        except RuntimeError as error:
            batches.close()
            print("forking" in str(error), [batch.keys for batch in loader], flush=True)
        os._exit(0)
    os.wait()

    def interrupt(_, frame):
        if frame.f_globals["__name__"].startswith("kaldiio_fast"):  # or else it is too early
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    for waits in (batches.__next__, loader.state_dict):
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            waits()
        except KeyboardInterrupt:
            print("interrupted")
    go_on.set()
    for thread in threads:
        thread.join()
    print(sorted(batch.keys[0] for batch in taken))
"""


def test_a_fork_and_ctrl_c_while_other_threads_hold_the_locks():
    assert run_python(HELD_UP).stdout.decode().splitlines() == [
        "True [['a'], ['b']]",
        *["interrupted"] * 2,
        "['a', 'a', 'b', 'b']",
    ]
