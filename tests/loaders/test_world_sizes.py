"""A state from one world size resumes under another."""

import collections
import itertools
import json
import pickle

import numpy as np
import pytest
from helpers import write_table

import kaldiio_fast as kf
from kaldiio_fast.loaders import fill

COUNT = 230


@pytest.fixture
def table(monkeypatch):
    """Each frame holds its utterance's number and its own. Three records make a run."""
    monkeypatch.setattr(fill, "RUN_BYTES", 300)
    lengths = np.random.default_rng(0).integers(1, 16, COUNT)
    records = {f"u{n}": np.float32([[n, t] for t in range(rows)]) for n, rows in enumerate(lengths)}
    return kf.open(write_table("a.ark", records))


def noise(value, info):
    return value + np.float32(info.rng.random())


def sampler(epoch, rng):
    return [[f"u{n}" for n in rng.integers(COUNT, size=rng.integers(4, 9))] for _ in range(40)]


BATCHES = [
    {"batch_size": 6, "shuffle": shuffle} | more
    for shuffle in (False, True, "blocks")
    for more in ({}, {"bucket": True}, {"crop": 4, "augment": {"x": noise}})
]
BATCHES += [
    {"max_frames": 90, "bucket": bucket, "shuffle": shuffle}
    for shuffle in (True, "blocks")
    for bucket in (False, True)
]
BATCHES += [
    {"batch_size": 6, "weights": np.arange(COUNT), "crop": 4, "augment": {"x": noise}},
    {"sampler": sampler, "crop": 3},
]
FRAMES = [
    {"batch_size": 32, "buffer_frames": frames, "shuffle": shuffle, "context": {"x": 1}}
    for shuffle in (False, True, "blocks")
    for frames in (32, 200)
]
CASES = [(kf.BatchLoader, case) for case in BATCHES] + [(kf.FrameLoader, case) for case in FRAMES]


def items_of(batch):
    if isinstance(batch, dict):
        return [window.tobytes() for window in batch["x"]]
    return [x[:rows].tobytes() for x, rows in zip(batch.data["x"], batch.lengths["x"], strict=True)]


def tally(batches):
    return collections.Counter(item for batch in batches for item in items_of(batch))


def world(make, size, state=None):
    loaders = [make(rank=rank, world_size=size) for rank in range(size)]
    for loader in loaders:
        loader.load_state_dict(state) if state else loader.set_epoch(2)
    return loaders


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("kind", "options"), CASES)
def test_everything_comes_once_however_the_world_changes(kind, options, drop_last, table, rng):
    def make(**ranks):
        return kind({"x": table}, threads=1, drop_last=drop_last, **options, **ranks)

    for _ in range(3):
        sizes, state, found = rng.integers(1, 5, 4).tolist(), None, []
        wanted = tally(batch for loader in world(make, sizes[0]) for batch in loader)
        for size in sizes[:-1]:
            loaders, steps = world(make, size, state), int(rng.integers(state is None, 3))
            for batches in map(iter, loaders):
                found += [next(batches) for _ in range(steps)]
            [state] = map(json.loads, {json.dumps(loader.state_dict()) for loader in loaders})
        assert len(state) <= 9 and {type(number) for number in state.values()} == {int}
        loaders = world(make, sizes[-1], state)
        rests = [list(pickle.loads(pickle.dumps(loader))) for loader in loaders]
        assert {len(rest) for rest in rests} == {len(loaders[0]) - state["batches"]}
        found += [batch for rest in rests for batch in rest]
        largest = max(len(items_of(batch)) for batch in found)
        assert not tally(found) - wanted and all(map(items_of, found))
        assert (wanted - tally(found)).total() <= drop_last * largest * sum(
            n - 1 for n in sizes[1:]
        )
        if drop_last and "batch_size" in options:
            assert {len(items_of(batch)) for batch in found} == {options["batch_size"]}


@pytest.mark.parametrize(("kind", "options"), [CASES[3], CASES[6], CASES[-1]])
def test_a_history_lasts_for_one_pass_of_one_epoch(kind, options, table):
    def make(**ranks):
        return kind({"x": table}, **options, **ranks)

    state = world(make, 3)[0].state_dict(4)
    loader, fresh = world(make, 2, state)[1], world(make, 2)[1]
    assert loader.state_dict() == state
    rest = list(map(items_of, loader))
    again = world(make, 2, loader.state_dict(7))[1]
    assert list(map(items_of, again)) == rest[3:]
    ended = world(make, 5, loader.state_dict())[0]
    ended.set_epoch(2)
    assert list(ended) == []
    fresh.set_epoch(3)
    assert tally(loader) == tally(fresh) and loader.state_dict() == fresh.state_dict()
    loader.load_state_dict(state)
    for each in (loader, fresh):
        each.set_epoch(3)
    assert len(loader) == len(fresh) and tally(loader) == tally(fresh)


def test_ranks_crop_to_one_length_after_a_change(table):
    def make(**ranks):
        return kf.BatchLoader({"x": table}, 6, crop=(2, 12), shuffle=True, **ranks)

    loaders = world(make, 3, world(make, 4)[0].state_dict(2))
    [lengths] = {tuple(batch.data["x"].shape[1] for batch in loader) for loader in loaders}
    assert len(set(lengths)) > 2


@pytest.mark.parametrize("kind", [kf.BatchLoader, kf.FrameLoader])
@pytest.mark.parametrize("shuffle", [False, "blocks"])
@pytest.mark.parametrize(("steps", "twice"), [(5, 1), (4, 2)])
def test_too_little_for_the_new_ranks_is_made_up_with_repeats(kind, shuffle, steps, twice):
    def make(**ranks):
        streams = {"x": {f"u{n}": np.float32([[n]]) for n in range(12)}}
        return kind(streams, 1, shuffle=shuffle, **ranks)

    before = world(make, 2)
    found = [next(batches) for batches in map(iter, before) for _ in range(steps)]
    loaders = world(make, 3, before[0].state_dict())
    with pytest.warns(UserWarning, match=f"last step repeats {twice} "):
        rests = [list(loader) for loader in loaders]
    assert {len(rest) for rest in rests} == {len(loaders[0]) - steps}
    found += [batch for rest in rests for batch in rest]
    assert tally(found).keys() == tally(make()).keys() and len(found) == 12 + twice
    assert len(list(world(make, 3, loaders[0].state_dict())[0])) == 4


def test_a_rank_may_take_several_parts_of_one_buffer(table):
    def make(**ranks):
        return kf.FrameLoader({"x": table}, 4, buffer_frames=800, shuffle="blocks", **ranks)

    state, found = None, []
    for size, steps in (2, 20), (8, 3), (2, None):
        loaders = world(make, size, state)
        found += [batch for loader in loaders for batch in itertools.islice(loader, steps)]
        state = loaders[0].state_dict()
    assert tally(found) == tally(make())


def test_a_state_tells_its_world_size_but_an_older_one_need_not(table):
    def make(**ranks):
        return kf.BatchLoader({"x": table}, 6, **ranks)

    state = world(make, 3)[0].state_dict(4)
    older = {name: state[name] for name in ("seed", "epoch", "batches", "fingerprint")}
    assert state["world_size"] == 3 and world(make, 2, older)[0].state_dict() == state
    for size, reason in ((2, "other settings"), (10**9, "world_size must be from 1 to")):
        with pytest.raises(ValueError, match=reason):
            make().load_state_dict(state | {"world_size": size})


def test_a_state_that_lost_part_of_its_history_is_refused(table):
    def make(**ranks):
        return kf.BatchLoader({"x": table}, 6, **ranks)

    loader = world(make, 2, world(make, 3)[0].state_dict(4))[0]
    state = loader.state_dict(6)
    for lost in (["world_size_0"], ["batches_0"], ["world_size_0", "batches_0"]):
        with pytest.raises(ValueError, match=r"other settings|batches_0"):
            loader.load_state_dict({name: state[name] for name in state if name not in lost})
