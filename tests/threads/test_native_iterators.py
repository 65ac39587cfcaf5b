"""The core's iterators refuse a second thread, and never give a record twice or half."""

import threading

import numpy as np
import pytest
from helpers import assert_same, write_table
from side_by_side import side_by_side

import kaldiio_fast as kf
from kaldiio_fast import _core
from kaldiio_fast.storage.names import DEFAULT_STORAGE
from kaldiio_fast.table.table import reader_of
from kaldiio_fast.threads import Workers
from kaldiio_fast.values.decoder import plain_decoder

RECORDS = {f"u{n:04}": np.full(9000 if n % 50 == 0 else 3, n, np.float32) for n in range(1000)}
ITERATORS = {
    "stream": lambda: _core.StreamReader(DEFAULT_STORAGE.file("a.ark").open(), plain_decoder()),
    "table": lambda: _core.TableRecords(reader_of(kf.open("a.scp"))),
    "table ahead": lambda: _core.TablePrefetcher(reader_of(kf.open("a.scp")), None, 1 << 16),
    "stream ahead": lambda: _core.ScanPrefetcher(ITERATORS["stream"](), 1 << 16),
    "python ahead": lambda: _core.PythonPrefetcher(iter(RECORDS.items()), 1 << 16),
}


@pytest.fixture(autouse=True)
def archive(in_scratch_folder):
    write_table("a.ark", RECORDS, scp="a.scp")


def share(iterator):
    def take(_):
        taken = []
        while True:
            try:
                taken.append(next(iterator))
            except StopIteration:
                return taken
            except ValueError as error:
                assert "another thread" in str(error) or "already executing" in str(error)

    return [item for taken in side_by_side(take, take, take) for item in taken]


@pytest.mark.parametrize("kind", ITERATORS)
def test_each_record_goes_to_one_thread(kind):
    records = ITERATORS[kind]()
    workers = Workers(records, 2) if isinstance(records, _core.WorkerPool) else None
    taken = share(records)
    assert_same(sorted(taken, key=lambda record: record[0]), list(RECORDS.items()))
    if workers:
        workers.stop()


def test_each_key_and_each_line_goes_to_one_thread():
    assert sorted(share(iter(kf.open("a.scp")))) == list(RECORDS)
    with open("a.scp") as lines:
        wanted = [tuple(line.split()) for line in lines]
    assert sorted(share(_core.ListLines(DEFAULT_STORAGE.file("a.scp").open()))) == wanted


def test_a_stream_is_closed_while_its_window_is_looked_at():
    def read(_):
        with pytest.raises(ValueError, match=r"closed|another thread"):
            while True:
                assert stream.peek(1 << 17) == start
                begun.set()

    def close(_):
        assert begun.wait(60)
        while not ended.is_set():
            stream.close()

    def until_ended(rng):
        try:
            read(rng)
        finally:
            ended.set()

    with open("a.ark", "rb") as file:
        start = file.read(1 << 17)
    for _ in range(10):
        stream, begun, ended = (
            DEFAULT_STORAGE.file("a.ark").open(),
            threading.Event(),
            threading.Event(),
        )
        side_by_side(until_ended, close)
