"""Where reads wait: the extra workers, their gate, the fetcher and the disk cache."""

import numpy as np
import pytest
from helpers import assert_same, matrices, write_table
from side_by_side import shuffled, side_by_side

import kaldiio_fast as kf
from kaldiio_fast.loaders import fill
from kaldiio_fast.remote.cache import CachedObject, cache_for

formats = pytest.mark.parametrize("name", ["a.ark", "a.arkz"])


@pytest.fixture
def records(rng):
    return matrices(rng, 100, (50, 300), 40)


@pytest.fixture
def url(name, records, slow_store, tmp_path):
    slow_store.files[f"slow://{name}"] = (tmp_path / write_table(name, records)).read_bytes()
    return f"slow://{name}"


def prefetch(table, records, rng):
    keys = shuffled(records, rng)
    assert_same(list(kf.prefetch(table, keys, 2)), [(key, records[key]) for key in keys])


def read_epoch(table, records, rng):
    seen, seed = [], int(rng.integers(99))
    for batch in kf.BatchLoader({"x": table}, 8, shuffle="blocks", seed=seed, threads=2):
        for key, rows, length in zip(batch.keys, batch.data["x"], batch.lengths["x"], strict=True):
            assert np.array_equal(rows[:length], records[key])
        seen += batch.keys
    assert sorted(seen) == list(records)


@formats
@pytest.mark.parametrize("read", [prefetch, read_epoch])
def test_pools_that_grow_share_a_table(url, records, slow_store, read, monkeypatch):
    monkeypatch.setattr(fill, "RUN_BYTES", 1 << 17)
    table, slow_store.seconds = kf.open(url), 0.002
    side_by_side(*[lambda rng: read(table, records, rng)] * 2)


@formats
@pytest.mark.parametrize("bound", [64 << 20, 1 << 20])
def test_threads_fill_and_read_one_disk_cache(url, records, slow_store, bound, monkeypatch):
    def cached(path, whole=False):
        return CachedObject(far(path), cache_for("cache", bound), "", path, version)

    def version(asking):
        return '"1"' if asking or slow_store.offsets else None

    def look_up(rng):
        for key in shuffled(records, rng):
            assert_same(table[key], records[key])

    def read_ahead(rng):
        prefetch(table, records, rng)

    far = slow_store.open
    monkeypatch.setattr(slow_store, "open", cached)
    table = kf.open(url)
    side_by_side(look_up, look_up, read_ahead, read_ahead)
    slow_store.offsets[:] = [0]
    side_by_side(look_up, read_ahead)
    assert (len(slow_store.offsets) == 1) == (bound > 1 << 20)
