"""Resuming under another world size, through the real frameworks."""

import itertools

import numpy as np
import pytest
from test_resuming import (
    WORKERS,
    data_loader,
    each_workers,
    keys_of,
    stateful,
    tf_dataset,
    tf_keys,
    torch_dataset,
)

import kaldiio_fast as kf

pytestmark = [
    pytest.mark.outside,
    pytest.mark.filterwarnings("ignore:.*(fork|worker processes|set_vital)"),
]
FEATS = {f"u{n}": np.full((1 + n % 5, 2), n, np.float32) for n in range(100)}


def make(rank, world_size, state=None):
    loader = kf.BatchLoader(
        {"x": FEATS}, 4, shuffle="blocks", threads=1, rank=rank, world_size=world_size
    )
    if state:
        loader.load_state_dict(state)
    return loader


def twice_changed():
    return make(0, 1, make(0, 4).state_dict(2)).state_dict(5)


@each_workers
def test_workers_follow_a_state_of_other_worlds(workers):
    dataset, state = torch_dataset(make(1, 2)), twice_changed()
    batches, resumed = data_loader(dataset, **workers), make(1, 2, state)
    whole = keys_of(batches)
    dataset.load_state_dict(state)
    assert keys_of(batches) == keys_of(resumed) and len(dataset.loader) == len(resumed)
    assert len(dataset) == max(len(whole), len(resumed))
    assert dataset.state_dict(7) == resumed.state_dict(7)
    dataset.set_epoch(0)
    assert keys_of(batches) == whole
    assert dataset.state_dict(7) == make(1, 2).state_dict(7) and len(dataset) == len(whole)
    dataset.load_state_dict(state)
    dataset.set_epoch(1)
    resumed.set_epoch(1)
    assert keys_of(batches) == keys_of(resumed)


@pytest.mark.parametrize("workers", [*WORKERS.values(), WORKERS["forked"] | {"num_workers": 3}])
def test_torchdata_resumes_under_each_new_world(workers):
    state, found = None, []
    for size, steps in [(2, 1), (1, 1), (1, 3), (3, 0), (2, 2), (1, 0), (2, None)]:
        taken = []
        for rank in range(size):
            batches = stateful(make(rank, size), workers)
            if state:
                batches.load_state_dict(state)
            taken.append(keys_of(itertools.islice(batches, steps)))
        assert len(set(map(len, taken))) == 1
        found += [key for rank in taken for batch in rank for key in batch]
        state = batches.state_dict()
    assert sorted(found) == sorted(FEATS)
    (following := make(1, 2)).set_epoch(1)
    assert keys_of(batches) == keys_of(following)


@pytest.mark.parametrize("size", [1, 5])
def test_tf_data_finishes_the_epoch_and_then_gives_whole_ones(size):
    dataset = tf_dataset(make(0, size, twice_changed()))
    plain = make(0, size, twice_changed())
    assert tf_keys(dataset) == keys_of(plain)
    plain.set_epoch(1)
    assert tf_keys(dataset) == keys_of(plain) and len(dataset) == len(plain)
