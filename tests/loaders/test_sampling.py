import collections
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, need, write_table

import kaldiio_fast as kf
from kaldiio_fast.stages import SpecAugment


@pytest.fixture
def records(rng):
    return matrices(rng, 40, rows=(5, 90), cols=30)


@pytest.fixture
def feats(records):
    return {"feats": write_table("a.arkz", records)}


def plain(batches):
    return [(batch.keys, batch.data, batch.lengths) for batch in batches]


def keys_of(batches):
    return [key for batch in batches for key in batch.keys]


def utterances(batches, name="feats"):
    for batch in batches:
        for key, rows, length in zip(
            batch.keys, batch.data[name], batch.lengths[name], strict=True
        ):
            yield key, rows[:length], rows[length:]


def noisy(value, info):
    return value + info.rng.random(value.shape, np.float32)


def in_pairs(epoch, rng):
    return ([f"utt{n:04d}" for n in rng.integers(40, size=2).repeat(2)] for _ in range(9 + epoch))


RANDOM = {
    "function": {"batch_size": 4, "shuffle": True, "augment": {"feats": noisy}},
    "masks": {"max_frames": 300, "shuffle": True, "augment": {"feats": SpecAugment()}},
    "weights": {"batch_size": 4, "weights": np.arange(40), "epoch_size": 57, "crop": (8, 20)},
    "budget": {"max_frames": 300, "epoch_size": 70, "augment": {"feats": SpecAugment()}},
    "sampler": {"sampler": in_pairs, "crop": 12, "pad": "wrap", "augment": {"feats": noisy}},
}


@pytest.mark.parametrize("name", RANDOM)
def test_threads_pickling_and_resuming_change_nothing(name, feats):
    def make(**more):
        loader = kf.BatchLoader(feats, **RANDOM[name], seed=5, **more)
        loader.set_epoch(2)
        return loader

    wanted = plain(make(threads=1))
    assert_same(plain(make(threads=4)), wanted)
    assert_same(plain(pickle.loads(pickle.dumps(make()))), wanted)
    first, resumed = make(), kf.BatchLoader(feats, **RANDOM[name])
    batches = iter(first)
    next(batches), next(batches), next(batches)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert_same(plain(resumed), wanted[3:])
    first.set_epoch(3)
    assert keys_of(first) != [key for keys, _, _ in wanted for key in keys]


@pytest.mark.parametrize("name", RANDOM)
def test_ranks_share_one_epoch(name, feats):
    options = RANDOM[name] | ({"crop": None} if name == "weights" else {})
    ranks = [list(kf.BatchLoader(feats, **options, rank=rank, world_size=4)) for rank in range(4)]
    assert len({len(batches) for batches in ranks}) == 1

    def seen(batches):
        return sorted((key, rows.tobytes()) for key, rows, _ in utterances(batches))

    assert seen(sum(ranks, [])) == seen(kf.BatchLoader(feats, **options))  # noqa: RUF017


@pytest.mark.outside
@pytest.mark.parametrize("name", ["masks", "sampler"])
def test_worker_processes_change_nothing(name, feats):
    torch = need("torch")
    from kaldiio_fast.integrations.torch import LoaderDataset

    loader, twin = (kf.BatchLoader(feats, **RANDOM[name]) for _ in range(2))
    found = torch.utils.data.DataLoader(LoaderDataset(twin), batch_size=None, num_workers=2)
    assert_same([b.data["feats"].numpy() for b in found], [b.data["feats"] for b in loader])


def test_augment_follows_transform_and_is_told_of_its_draw(feats, records):
    def augment(values, info):
        return {"sum": values["twice"].sum(), "said": f"{info.key} {info.epoch}"}

    loader = kf.BatchLoader(
        feats, 40, transform=lambda v: {"twice": 2 * v["feats"]}, augment=augment
    )
    loader.set_epoch(7)
    [batch] = loader
    assert batch.data["said"] == [f"{key} 7" for key in records]
    assert batch.data["sum"].tolist() == [(2 * value).sum() for value in records.values()]


@pytest.mark.parametrize("function", [noisy, SpecAugment()])
def test_a_repeated_key_is_augmented_afresh(function, feats, records):
    key = max(records, key=lambda key: len(records[key]))
    [batch] = kf.BatchLoader(feats, sampler=lambda *_: [[key] * 9], augment={"feats": function})
    assert len({rows.tobytes() for rows in batch.data["feats"]}) == 9


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_masks_are_the_same_natively_and_in_python(dtype, feats, records):
    masks, table = SpecAugment(value=-9), kf.open(feats["feats"], dtype=dtype)

    def epoch(source, augment):
        return plain(kf.BatchLoader({"a": source, "b": source}, 8, augment=augment, pad="wrap"))

    native = epoch(table, {"a": masks, "b": masks})
    assert_same(epoch(dict(table), {"a": masks, "b": masks}), native)
    assert_same(epoch(table, lambda v, info: {n: masks(v[n], info) for n in "ab"}), native)
    assert not np.array_equal(native[0][1]["a"], native[0][1]["b"])


def test_masks_have_every_width_and_place_and_no_more():
    streams = {"feats": write_table("a.ark", {"k": np.ones((20, 6), np.float32)})}
    masks = SpecAugment(time_masks=1, time_width=9, time_share=0.2, freq_masks=1, freq_width=2)
    [batch] = kf.BatchLoader(streams, 3000, epoch_size=3000, augment={"feats": masks})
    times, bands = set(), set()
    for rows in batch.data["feats"] == 0:
        assert np.array_equal(rows, rows.all(1)[:, None] | rows.all(0))
        times.add(tuple(np.flatnonzero(rows.all(1))))
        bands.add(tuple(np.flatnonzero(rows.all(0))))
    assert times == {tuple(range(at, at + n)) for n in range(5) for at in range(21 - n)}
    assert bands == {tuple(range(at, at + n)) for n in range(3) for at in range(7 - n)}


def test_draws_follow_the_weights_in_key_order(feats, records):
    keys = list(records)[::-1]
    weights = np.zeros(40)
    weights[[3, 8, 30]] = 1, 3, 6
    shortest = min(len(records[keys[n]]) for n in (3, 8, 30))
    options = {"keys": keys, "epoch_size": 5000, "min_length": shortest}
    drawn = keys_of(kf.BatchLoader(feats, 500, weights=weights, **options))
    counts = collections.Counter(drawn)
    assert counts.keys() == {keys[3], keys[8], keys[30]} and len(drawn) == 5000
    assert [round(counts[keys[n]] / 500) for n in (3, 8, 30)] == [1, 3, 6]
    assert len(set(drawn[:50])) == 3
    named = dict(zip(keys, weights, strict=True))
    assert keys_of(kf.BatchLoader(feats, 500, weights=named, **options)) == drawn


def test_a_state_knows_its_weights(feats):
    state = kf.BatchLoader(feats, 4, weights=np.arange(40)).state_dict()
    with pytest.raises(ValueError, match="other data or other settings"):
        kf.BatchLoader(feats, 4, weights=np.arange(40)[::-1]).load_state_dict(state)


def test_a_sampler_gets_its_batches(feats, records):
    batches = [["utt0003", "utt0003", "utt0001"], ["utt0039"]]
    found = list(kf.BatchLoader(feats, sampler=lambda epoch, rng: batches))
    assert [batch.keys for batch in found] == batches
    for key, rows, _ in utterances(found):
        assert_same(rows, records[key])
    whole = kf.BatchLoader(feats, sampler=in_pairs, rank=1, world_size=2, drop_last=True)
    assert [len(batch.keys) for batch in whole] == [4] * 4


def test_lengths_are_kept_within_bounds(feats, records):
    low, high = sorted(map(len, records.values()))[10::20]
    loader = kf.BatchLoader(feats, 7, min_length=low, max_length=high)
    assert keys_of(loader) == [key for key in records if low <= len(records[key]) <= high]
    assert loader.skipped == 0


def test_each_step_has_one_crop_on_every_rank():
    ramps = {f"k{n}": np.arange(4 + n % 9, dtype=np.int32) for n in range(600)}
    streams = {"feats": write_table("a.ark", ramps), "copy": ramps}
    loaders = [kf.BatchLoader(streams, 5, crop=(3, 6), rank=n, world_size=2) for n in (0, 1)]
    lengths, ends = set(), set()
    for batch, other in zip(*loaders, strict=True):
        lengths.add(length := batch.data["feats"].shape[1])
        assert other.data["feats"].shape[1] == length
        assert_same(batch.data["copy"], batch.data["feats"])
        for key, rows, _ in utterances([batch]):
            assert len(rows) == min(length, len(ramps[key])) and (np.diff(rows) == 1).all()
            ends |= {("first", rows[0] == 0), ("last", rows[-1] == ramps[key][-1])}
    assert lengths == {3, 4, 5, 6} and len(ends) == 4


@pytest.mark.parametrize("route", ["native", "mapping", "transform", "npz"])
def test_wrapping_repeats_an_utterance(route, records):
    records["empty"] = np.zeros((0, 30), np.float32)
    source = write_table("a.npz" if route == "npz" else "a.ark", records)
    streams = {"feats": records if route == "mapping" else source, "zeros": source}
    transform = {"feats": np.copy} if route == "transform" else None
    batches = list(kf.BatchLoader(streams, 8, pad={"feats": "wrap"}, transform=transform))
    batches += kf.BatchLoader(streams, 41, pad={"feats": "wrap"}, transform=transform)
    for key, rows, padding in utterances(batches):
        assert_same(rows.reshape(-1, 30), records[key])
        assert np.array_equal(padding, np.resize(rows, padding.shape))
    assert not any(padding.any() for _, _, padding in utterances(batches, "zeros"))


def test_text_and_labels_pass_through_a_crop(feats, records):
    words = {key: ["é", key][: n % 3] for n, key in enumerate(records)}
    write_table("words.ark", words, kind="token-vector")
    labels = {key: n for n, key in enumerate(reversed(records))}
    write_table("labels.ark", labels, kind="int")
    streams = feats | {
        "text": {key: " ".join(said) for key, said in words.items()},
        "words": kf.open("words.ark", kind="token-vector"),
        "label": labels,
        "stored": kf.open("labels.ark", kind="int"),
    }
    for size in (1, 16):
        for keys, data, lengths in kf.BatchLoader(streams, size, crop=4, shuffle=True):
            assert list(data) == list(streams)
            assert data["text"] == [" ".join(words[key]) for key in keys]
            assert data["words"] == [words[key] for key in keys]
            assert lengths["words"].tolist() == [len(words[key]) for key in keys]
            assert_same(data["label"], np.array([labels[key] for key in keys]))
            assert_same(data["stored"], data["label"])


def test_many_stored_labels_keep_their_keys(rng):
    labels = {f"k{n:05}": int(label) for n, label in enumerate(rng.integers(-99, 99, 70_001))}
    Path("labels").write_text("".join(f"{key} {label}\n" for key, label in labels.items()))
    table, keys = kf.open("ark:labels", kind="int"), list(labels)[:0:-1]
    [batch] = kf.BatchLoader({"label": table}, len(keys), keys=keys)
    assert batch.data["label"].tolist() == [labels[key] for key in keys]


def test_labels_may_change_between_epochs(feats, records):
    labels = dict.fromkeys(records, 1)
    loader = kf.BatchLoader(feats | {"label": labels}, 40)
    labels["utt0000"] = 7
    assert next(iter(loader)).data["label"][:2].tolist() == [7, 1]


@pytest.mark.outside
def test_text_reaches_the_frameworks(feats, records):
    need("torch"), need("tensorflow")
    from kaldiio_fast.integrations.tensorflow import as_dataset
    from kaldiio_fast.integrations.torch import LoaderDataset, TableDataset

    streams = feats | {"text": {key: f"é {key}" for key in records}}
    loader = kf.BatchLoader(streams, sampler=lambda *_: [["utt0001"], ["utt0002"]])
    assert next(iter(LoaderDataset(loader))).data["text"] == ["é utt0001"]
    assert TableDataset(streams)[1]["text"] == "é utt0001"
    said = [item["data"]["text"].numpy()[0].decode() for item in as_dataset(loader)]
    assert said == ["é utt0001", "é utt0002"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "there are 40 keys"),
        ({"weights": {"utt0000": 1}}, "none for the key 'utt0001'"),
        ({"weights": [1] * 39 + [-1]}, "weight of 'utt0039' is -1"),
        ({"weights": [np.nan] * 40}, "weight of 'utt0000' is nan"),
        ({"weights": [0] * 40}, "above 0"),
        ({"epoch_size": 0}, "epoch_size must be at least 1"),
        ({"sampler": in_pairs}, "batch_size cannot go with it"),
        ({"batch_size": None, "sampler": in_pairs, "shuffle": True}, "shuffle cannot"),
        ({"batch_size": None, "sampler": lambda *_: [["x"]]}, "gives 'x', which is no key"),
        ({"batch_size": None, "sampler": lambda *_: ["utt0001"]}, "lists of keys"),
        ({"batch_size": None, "sampler": lambda *_: [[]]}, "is empty"),
        ({"min_length": 900}, "leave nothing"),
        ({"min_length": 9, "max_length": 8}, "max_length must be at least 9"),
        ({"crop": (9, 8)}, "longest crop must be at least 9"),
        ({"pad": "edge"}, 'give a number, or pad="wrap"'),
        ({"pad": "wrap", "eos": {"feats": 1}}, "has bos or eos"),
        ({"augment": SpecAugment()}, "goes with a stream"),
        ({"transform": {"feats": SpecAugment()}}, "goes with a stream"),
        ({"augment": {"fets": noisy}}, "augment names 'fets'"),
        ({"augment": lambda values, info: None}, "gave a NoneType"),
    ],
)
def test_a_wrong_option_is_named(options, message, feats):
    with pytest.raises((ValueError, TypeError), match=message):
        list(kf.BatchLoader(feats, **{"batch_size": 4} | options))
