"""What a plain loop gets: every epoch in turn, within its budget, and never nothing."""

import copy
import itertools

import numpy as np
import pytest
from helpers import assert_same, write_table

import kaldiio_fast as kf
from kaldiio_fast.stages import SpecAugment

FEATS = {f"u{n:02}": np.full((2 + n % 9, 2), n + 1, np.float32) for n in range(30)}
each_kind = pytest.mark.parametrize("kind", [kf.BatchLoader, kf.FrameLoader])


def make(kind, epoch=None):
    loader = kind({"x": FEATS}, 4, shuffle=True)
    if epoch is not None:
        loader.set_epoch(epoch)
    return loader


@each_kind
def test_a_finished_pass_leads_to_the_next_epoch(kind):
    loader = make(kind)
    next(iter(loader))
    assert_same(list(loader), list(make(kind, 0)))
    assert_same(list(itertools.islice(loader, len(loader))), list(make(kind, 1)))
    assert loader.epoch == 1
    iter(loader)
    assert_same(list(loader), list(make(kind, 2)))
    for epoch in (2, 2, 0):
        loader.set_epoch(epoch)
        assert_same(list(loader), list(make(kind, epoch)))
    for _ in loader:
        loader.set_epoch(1)
    assert_same(list(loader), list(make(kind, 1)))


def test_partitions_go_on_to_the_next_epoch_too():
    loader = make(kf.FrameLoader)
    for epoch in range(2):
        assert_same(list(loader.partitions(50)), list(make(kf.FrameLoader, epoch).partitions(50)))
    assert_same(list(loader), list(make(kf.FrameLoader, 2)))


@each_kind
def test_a_state_from_an_epochs_end_goes_on_as_its_run_did(kind):
    loader, resumed = make(kind, 4), make(kind)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    named = copy.copy(resumed)
    named.set_epoch(4)
    assert list(named) == []
    assert_same([list(resumed), list(named)], [list(loader)] * 2)


def test_an_iterator_that_gave_no_batch_leaves_a_loaded_state():
    faults = [ZeroDivisionError]

    def fail_once(values):
        if faults:
            raise faults.pop()
        return values

    loader = kf.BatchLoader({"x": FEATS}, 4, shuffle=True, transform=fail_once, threads=1)
    loader.load_state_dict(state := loader.state_dict(3))
    iter(loader), iter(loader).close()
    with pytest.raises(ZeroDivisionError):
        next(iter(loader))
    assert loader.state_dict() == state
    assert_same(list(loader), list(make(kf.BatchLoader))[3:])


def test_loops_that_keep_stopping_early_are_told():
    loader = make(kf.BatchLoader)
    with pytest.warns(UserWarning, match="set_epoch.*epoch_size="):
        for _ in range(3):
            list(itertools.islice(loader, 2))


def test_no_order_comes_from_hashing():
    keys = sorted(FEATS)
    for given in (set(keys), frozenset(keys), iter(set(keys))):
        assert next(iter(kf.BatchLoader({"x": FEATS}, 30, keys=given))).keys == keys
    halves = {frozenset(keys[15:]), frozenset(keys[:15])}
    sampled = kf.BatchLoader({"x": FEATS}, sampler=lambda *_: halves)
    assert [batch.keys for batch in sampled] == [keys[:15], keys[15:]]
    with pytest.raises(ValueError, match="weights as a mapping"):
        kf.BatchLoader({"x": FEATS}, 4, keys=set(keys), weights=np.arange(30))


@pytest.mark.parametrize("crop", [None, 8, (5, 9), 40])
@pytest.mark.parametrize("more", [{}, {"eos": {"x": 0}}, {"augment": {"x": lambda x, _: x}}])
def test_no_batch_exceeds_max_frames(crop, more):
    streams = {"x": write_table("a.ark", FEATS)}
    batches = list(kf.BatchLoader(streams, max_frames=24, crop=crop, aligned="x", **more))
    assert max(batch.data["x"][..., 0].size for batch in batches) <= 24
    assert sorted(key for batch in batches for key in batch.keys) == list(FEATS)


def test_what_cannot_keep_to_max_frames_is_refused():
    with pytest.raises(ValueError, match=r"'u08' has 11.*max_length=8"):
        kf.BatchLoader({"x": FEATS}, max_frames=9, eos={"x": 0})
    assert list(kf.BatchLoader({"x": FEATS}, max_frames=9, eos={"x": 0}, max_length=8))
    with pytest.raises(ValueError, match=r"over max_frames.*batch_size="):
        list(kf.BatchLoader({"x": FEATS}, max_frames=20, transform={"x": lambda x: x.repeat(2, 0)}))


def test_a_crop_pads_only_values_that_kept_its_rows():
    def shape(function):
        [batch] = kf.BatchLoader({"x": FEATS}, 30, crop=12, augment={"x": function})
        return batch.data["x"].shape

    assert shape(lambda x, _: -x) == (30, 12, 2) and shape(lambda x, _: x[::2]) == (30, 5, 2)


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        (kf.BatchLoader, {"streams": {"x": {}}}, "'x' has no keys"),
        (kf.FrameLoader, {"keys": []}, "keys= is empty"),
        (kf.BatchLoader, {"keys": ["other"], "skip_mismatched": True}, "leaves no utterance"),
        (kf.BatchLoader, {"batch_size": 31, "drop_last": True}, "drop_last=True leaves no"),
        (kf.FrameLoader, {"rank": 0, "world_size": 99, "drop_last": True}, "each of 99 rank"),
        (kf.BatchLoader, {"batch_size": None, "sampler": lambda *_: []}, "no batch for epoch 0"),
        (kf.FrameLoader, {"streams": {"x": {"u": np.ones((0, 2))}}}, "have no frames"),
        (kf.FrameLoader, {"streams": {"x": {"u": [1]}}, "ignore_labels": {"x": [1]}}, "no frame"),
    ],
)
def test_an_empty_loader_is_refused(kind, options, reason):
    with pytest.raises(ValueError, match=reason):
        kind(**{"streams": {"x": FEATS}, "batch_size": 4} | options)


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        (kf.BatchLoader, {"batch_size": 4, "epoch_size": 10**9}, "epoch_size can be at most"),
        (kf.BatchLoader, {"sampler": lambda *_: itertools.repeat([*FEATS])}, "sampler gives over"),
        (kf.BatchLoader, {"sampler": lambda *_: [itertools.cycle(FEATS)]}, "sampler gives over"),
        (kf.FrameLoader, {"rank": 0, "world_size": 10**9}, "world_size must be from 1 to 131072"),
        (kf.FrameLoader, {"context": {"x": 10**9}}, "context must be from 0 to 10000"),
    ],
)
def test_a_size_beyond_its_limit_is_refused(kind, options, reason):
    with pytest.raises(ValueError, match=reason):
        kind({"x": FEATS}, **options)


@pytest.mark.parametrize(("columns", "widest"), [(2, 0), (13, 4), (80, 27), (160, 54)])
def test_the_default_mask_follows_the_features_width(columns, widest):
    streams = {"x": write_table("a.ark", {"u": np.ones((1, columns), np.float32)})}
    [batch] = kf.BatchLoader(streams, 999, epoch_size=999, augment={"x": SpecAugment(freq_masks=1)})
    assert (batch.data["x"] == 0).sum(axis=(1, 2)).max() == widest
