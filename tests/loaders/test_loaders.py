import itertools
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, read_until_error, running_threads, write_table

import kaldiio_fast as kf

STREAMS = {"feats": "feats.scp", "labels": "ali.ark"}


@pytest.fixture
def corpus(rng):
    """Every frame says which utterance and frame it is, in its label and its first column."""
    feats = matrices(rng, 53, (1, 60), 5)
    labels = {
        k: np.arange(len(m), dtype=np.int32) + 100 * n for n, (k, m) in enumerate(feats.items())
    }
    for key, matrix in feats.items():
        matrix[:, 0] = labels[key]
    kf.save_ark("feats.ark", feats, scp="feats.scp")
    kf.save_ark("ali.ark", dict(reversed(labels.items())))
    return {"feats": feats, "labels": labels}


def unpadded(batches, pad=0):
    found = {}
    for batch in batches:
        for name, array in batch.data.items():
            for key, rows, length in zip(batch.keys, array, batch.lengths[name], strict=True):
                assert key not in found.setdefault(name, {}) and (rows[length:] == pad).all()
                found[name][key] = rows[:length]
    return {name: dict(sorted(arrays.items())) for name, arrays in found.items()}


def keys_of(loader):
    return [batch.keys for batch in loader]


SIZINGS = [
    {"batch_size": 8},
    {"batch_size": 8, "bucket": True},
    {"max_frames": 150},
    {"max_frames": 150, "bucket": False},
    {"max_frames": 60, "batch_size": 3},
]


@pytest.mark.parametrize("sizing", SIZINGS, ids=str)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("world_size", [1, 4])
def test_batches_cover_the_corpus_once(corpus, sizing, shuffle, world_size):
    options = {"shuffle": shuffle, "pad": -1, "world_size": world_size, **sizing}
    loaders = [kf.BatchLoader(STREAMS, rank=rank, **options) for rank in range(world_size)]
    shares = [list(loader) for loader in loaders]
    assert (
        {len(share) for share in shares} == {len(loader) for loader in loaders} == {len(shares[0])}
    )
    assert_same(unpadded(itertools.chain(*shares), -1), corpus)
    for batch in itertools.chain(*shares):
        size, longest, _ = batch.data["feats"].shape
        assert 1 <= size <= sizing.get("batch_size", size) and longest == max(
            batch.lengths["feats"]
        )
        assert size * longest <= sizing.get("max_frames", 999)


@pytest.mark.parametrize("sizing", SIZINGS, ids=str)
def test_order_depends_on_seed_and_epoch_alone(corpus, sizing):
    one, other = (kf.BatchLoader(STREAMS, shuffle=True, threads=n, **sizing) for n in (1, 5))
    first = keys_of(one)
    one.set_epoch(0)
    assert keys_of(one) == keys_of(other) == first
    one.set_epoch(1)
    assert keys_of(one) != first != keys_of(kf.BatchLoader(STREAMS, shuffle=True, seed=1, **sizing))
    assert len(one) == len(first) or sizing.get("bucket") is False


def test_drop_last_and_ranks_that_cannot_be_evened(corpus):
    assert [len(keys) for keys in keys_of(kf.BatchLoader(STREAMS, 10, drop_last=True))] == [10] * 5
    with pytest.raises(ValueError, match="drop_last"):
        kf.BatchLoader(STREAMS, 1, rank=0, world_size=2)
    assert len(kf.BatchLoader(STREAMS, 1, rank=1, world_size=2, drop_last=True)) == 26
    with pytest.raises(ValueError, match="drop_last"):
        kf.FrameLoader(STREAMS, 1, rank=0, world_size=100_000)


def test_padding_report(corpus):
    loader = kf.BatchLoader(STREAMS, 8, bucket=True, shuffle=True)
    report, frames = loader.padding_report(), sum(map(len, corpus["feats"].values()))
    padded = sum(batch.data["labels"].size for batch in loader)
    plain = sum(batch.data["labels"].size for batch in kf.BatchLoader(STREAMS, 8, shuffle=True))
    assert list(report.values())[:3] == [frames, padded - frames, plain - frames]
    assert report["saved"] > 0.5


def test_every_sort_of_stream(corpus):
    feats, labels = corpus.values()
    write_table("f.arkz", feats)
    write_table("f.ark.gz", feats)
    posteriors = {key: [[(label, 1.0)] for label in ids] for key, ids in labels.items()}
    kf.save_ark("post.txt", posteriors, scp="post.scp", text=True, kind="posterior")
    lines = (f"{key}, {' '.join(map(str, ids))}\r\n" for key, ids in labels.items())
    Path("labels.csv").write_text("\ufeff" + "".join(lines) + "\n")
    with pytest.raises(kf.FormatError):
        kf.BatchLoader({"feats": "feats.scp", "labels": "labels.csv"}, 8)
    for pair in [
        ("f.arkz", "post.txt"),
        ("f.ark.gz", "post.scp"),
        (feats, kf.open("labels.csv", format="comma-labels")),
        (kf.load_scp("feats.scp"), labels),
    ]:
        streams = dict(zip(corpus, pair, strict=True))
        assert_same(unpadded(kf.BatchLoader(streams, 8, shuffle=True)), corpus)
        assert_same(list(kf.FrameLoader(streams, 99)), list(kf.FrameLoader(STREAMS, 99)))


def test_tokens_scalars_and_empty_utterances():
    feats = {"a": np.zeros((0, 0), np.float32), "b": np.ones((1, 2), np.float32)}
    streams = {"x": write_table("x.ark", feats), "y": {"a": np.int32([7, 8]), "b": np.int32([])}}
    for transform in (None, dict):
        options = {"bos": {"y": 1}, "eos": {"y": 2}, "pad": {"y": -1}, "transform": transform}
        [batch] = kf.BatchLoader(streams | {"speaker": {"a": 3, "b": 4}}, 2, **options)
        assert_same(batch.data["x"], np.float32([[[0, 0]], [[1, 1]]]))
        assert_same(batch.data["y"], np.int32([[1, 7, 8, 2], [1, 2, -1, -1]]))
        assert (batch.lengths["y"].tolist(), batch.data["speaker"].tolist()) == ([4, 2], [3, 4])
    with pytest.raises(ValueError, match="int32 cannot hold"):
        kf.BatchLoader(streams, 2, pad=0.5)


@pytest.mark.parametrize("transform", [None, dict])
def test_crops_keep_aligned_streams_together(corpus, transform):
    streams = STREAMS | {"tokens": dict.fromkeys(corpus["feats"], np.int32([1, 2]))}
    loader = kf.BatchLoader(streams, 8, crop=20, aligned=STREAMS, transform=transform)
    found = unpadded(loader)
    for key, ids in found["labels"].items():
        start = ids[0] % 100
        assert_same(found["feats"][key], corpus["feats"][key][start : start + 20])
        assert len(ids) == min(20, len(corpus["feats"][key])) and len(found["tokens"][key]) == 2
    loader.set_epoch(1)
    assert any(
        a[0] != b[0]
        for a, b in zip(*(f["labels"].values() for f in (found, unpadded(loader))), strict=True)
    )


def test_transforms_run_in_the_background():
    kf.save_ark("wav.ark", {f"u{n}": (8000, np.full(4 * n, n, np.int16)) for n in range(1, 9)})
    threads = set()

    def frame(audio):
        threads.add(threading.current_thread())
        return audio[1].reshape(-1, 4) / audio[0]

    found = unpadded(kf.BatchLoader({"wav": "wav.ark"}, 3, transform={"wav": frame}))
    assert_same(found["wav"], {f"u{n}": np.full((n, 4), n / 8000) for n in range(1, 9)})
    assert threading.current_thread() not in threads
    failing = kf.BatchLoader(
        {"wav": "wav.ark"}, 3, transform={"wav": lambda a: 1 // (len(a[1]) - 20)}
    )
    assert len(read_until_error(failing, ZeroDivisionError)[0]) == 1


@pytest.mark.parametrize(
    "loader", [kf.FrameLoader, lambda s, **k: kf.BatchLoader(s, 8, crop=9, **k)]
)
def test_mismatches_are_named_or_counted(corpus, loader):
    labels = corpus["labels"]
    short = labels | {"utt0007": np.int32([0] * 99)}
    fewer = {key: ids for key, ids in labels.items() if key != "utt0007"}
    for streams in [
        {"feats": "feats.scp", "labels": short},
        {"feats": "feats.scp", "labels": fewer},
        {"labels": fewer, "feats": "feats.scp"},
    ]:
        with pytest.raises(kf.FormatError, match="'labels', key 'utt0007'"):
            loader(streams)
        with pytest.warns(UserWarning, match="skipping 1 "):
            assert loader(streams, skip_mismatched=True).skipped == 1
        assert loader(streams, keys=["utt0003"]).skipped == 0
    with pytest.raises(kf.FormatError, match=r"utt0007.*shape"):
        loader({"feats": corpus["feats"] | {"utt0007": np.ones((3, 9), np.float32)}})


def test_damage_is_raised_at_its_batch_and_stops_the_threads(corpus):
    loader, threads = kf.BatchLoader(STREAMS, 10), running_threads()
    os.truncate("feats.ark", os.path.getsize("feats.ark") - 1)
    good, error = read_until_error(loader)
    assert (len(good), error.key) == (5, "utt0052")
    next(iter(kf.FrameLoader({"labels": "ali.ark"}, 8, buffer_frames=16)))
    assert running_threads() <= threads


def windows(array, left, right):
    rows = np.arange(len(array))[:, None] + np.arange(-left, right + 1)
    return array[np.clip(rows, 0, len(array) - 1)]


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@pytest.mark.parametrize("buffer_frames", [1, 100, 10_000])
@pytest.mark.parametrize(("shuffle", "world_size"), [(False, 1), (True, 1), (True, 3)])
@pytest.mark.parametrize("ignored", [[], [n for n in range(5300) if n % 7 < 3 or n // 100 == 4]])
def test_windows_stay_within_their_utterance(corpus, buffer_frames, shuffle, world_size, ignored):
    options = {"buffer_frames": buffer_frames, "shuffle": shuffle, "world_size": world_size}
    options |= {"context": {"feats": (4, 2), "clean": 1}, "ignore_labels": {"labels": ignored}}
    streams = STREAMS | {"clean": "feats.ark"}
    loaders = [kf.FrameLoader(streams, 32, rank=rank, **options) for rank in range(world_size)]
    shares = [list(loader) for loader in loaders]
    assert {len(share) for share in shares} == {len(loaders[0])}
    found = joined(itertools.chain(*shares))
    wanted = joined(
        {"feats": windows(m, 4, 2), "labels": corpus["labels"][key], "clean": windows(m, 1, 1)}
        for key, m in corpus["feats"].items()
    )
    order, kept = np.argsort(found["labels"]), ~np.isin(wanted["labels"], ignored)
    assert (order == np.arange(len(order))).all() != shuffle
    assert_same({n: a[order] for n, a in found.items()}, {n: a[kept] for n, a in wanted.items()})


@pytest.mark.parametrize("total", range(8, 30))
def test_frame_shares_have_equally_many_batches(total):
    streams = {"x": {"u": np.arange(total)}}
    shares = [list(kf.FrameLoader(streams, 4, rank=rank, world_size=3)) for rank in range(3)]
    assert len({len(share) for share in shares}) == 1
    assert all(1 <= len(batch["x"]) <= 4 for share in shares for batch in share)
    assert joined(itertools.chain(*shares))["x"].tolist() == list(range(total))


def test_frame_options():
    feats = np.arange(12, dtype=np.float32).reshape(4, 3)
    streams = {"x": write_table("x.ark", {"u": feats}), "y": {"u": np.int32([0, 1, 2, 9])}}
    streams["z"] = "x.ark"
    [batch] = kf.FrameLoader(
        streams,
        context={"x": (1, 0)},
        flatten=True,
        columns={"x": slice(0, 2), "z": [2, 0]},
        ignore_labels={"y": [9]},
        map_labels={"y": {0: 1, 1: 2}},
        one_hot={"y": 3},
    )
    assert_same(batch["x"], np.float32([[0, 1, 0, 1], [0, 1, 3, 4], [3, 4, 6, 7]]))
    assert_same(batch["y"], np.eye(3, dtype=np.float32)[[1, 2, 2]])
    assert_same(batch["z"], feats[:3, [2, 0]])
    with pytest.raises(kf.FormatError, match="'u': the label 9"):
        list(kf.FrameLoader(streams, one_hot={"y": 3}))
    assert [len(part["y"]) for part in kf.FrameLoader(streams).partitions(3)] == [3, 1]
    assert [len(part["y"]) for part in kf.FrameLoader(streams, 3, drop_last=True)] == [3]
    for options in ({"context": {"other": 1}}, {"one_hot": {"x": 3}}, {"context": {"x": -1}}):
        with pytest.raises(ValueError):
            kf.FrameLoader(streams, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda **k: kf.BatchLoader(STREAMS, 5, crop=9, shuffle=True, **k),
        lambda **k: kf.FrameLoader(STREAMS, 64, buffer_frames=200, shuffle=True, **k),
    ],
)
def test_resuming(corpus, make):
    loader = make(seed=5)
    loader.set_epoch(3)
    whole = list(loader)
    for done in (0, 1, 7, len(whole)):
        loader.set_epoch(3)
        list(itertools.islice(iter(loader), done))
        state = json.loads(json.dumps(loader.state_dict()))
        resumed = make(threads=1)
        resumed.load_state_dict(state)
        resumed.set_epoch(3)
        assert_same(list(resumed), whole[done:])
        resumed.set_epoch(3)
        assert_same(list(resumed), whole)
    with pytest.raises(ValueError, match="other data"):
        make(keys=["utt0001"]).load_state_dict(state)


def test_a_state_from_other_lengths_or_keys_is_refused():
    def loader(lengths, last="z"):
        keys = [*map(str, range(len(lengths) - 1)), last]
        streams = {"x": dict(zip(keys, map(np.ones, lengths), strict=True))}
        return kf.BatchLoader(streams, max_frames=9)

    state = loader([3] * 3000).state_dict()
    for other in (loader([4] * 3000), loader([3] * 3000, "y")):
        with pytest.raises(ValueError, match="other data"):
            other.load_state_dict(state)


def test_ranks_that_were_even_at_first_are_even_in_every_epoch():
    streams = {"x": {str(n): np.ones(length) for n, length in enumerate([9] * 12 + [2] * 5)}}
    options = {"max_frames": 10, "bucket": False, "shuffle": True, "world_size": 3}
    loaders = [kf.BatchLoader(streams, rank=rank, **options) for rank in range(3)]
    for epoch in range(8):
        for loader in loaders:
            loader.set_epoch(epoch)
        keys = [key for loader in loaders for batch in loader for key in batch.keys]
        assert sorted(keys) == sorted(streams["x"]) and len(set(map(len, loaders))) == 1


def test_columns_as_a_mask_and_transforms_in_place():
    matrix = np.arange(8.0).reshape(2, 4)
    streams = {"x": {"a": matrix.copy()}}
    [frames] = kf.FrameLoader(streams, columns={"x": np.array([True, False, True, False])})
    assert_same(frames["x"], matrix[:, ::2].copy())
    with pytest.raises(ValueError, match="no column"):
        kf.FrameLoader(streams, columns={"x": slice(5, 9)})
    list(kf.BatchLoader(streams, 1, transform={"x": lambda rows: np.negative(rows, out=rows)}))
    assert_same(streams["x"]["a"], matrix)
