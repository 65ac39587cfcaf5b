"""`shuffle="blocks"`: its order, and what it reads."""

import collections
import copy
import gc
import itertools
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, matrices, write_table

import kaldiio_fast as kf
from kaldiio_fast._core import Stretches, TableReader
from kaldiio_fast.loaders import fill
from kaldiio_fast.loaders.blocks import Runs, plan_blocks
from kaldiio_fast.loaders.loader import Pass, Steps
from kaldiio_fast.loaders.plan import Sharding, Sizing
from kaldiio_fast.stages import Deltas

RUN = 16  # records, about


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(fill, "RUN_BYTES", RUN * 6400)


@pytest.fixture
def records(rng):
    return matrices(rng, 1500, rows=(30, 50), cols=40)


@pytest.fixture
def far_away(slow_store, records, monkeypatch):
    """Returns a function that opens the records in a store, and the list of each read's bytes."""
    reads, source = [], type(slow_store.open(_put(slow_store, "empty", b"")))
    read_at = source.read_at

    def noting(self, offset, out, needed):
        reads.append(range(offset, offset + (got := read_at(self, offset, out, needed))))
        return got

    def opened(name):
        path = Path(write_table(name, records))
        return kf.open(_put(slow_store, name, path.read_bytes())), path.stat().st_size

    monkeypatch.setattr(source, "read_at", noting)
    return opened, reads


def _put(store, name, data):
    store.files[f"slow://{name}"] = data
    return f"slow://{name}"


def keys_of(batches):
    return [batch.keys for batch in batches]


def pieces(numbers):
    return int((np.diff(np.sort(numbers)) > 1).sum()) + 1


def test_any_plan_gives_each_utterance_once_and_ranks_equally_many_batches(rng):
    planned = 0
    for _ in range(400):
        count, ranks, drop_last = (
            int(rng.integers(400)),
            int(rng.integers(1, 6)),
            rng.random() < 0.4,
        )
        runs = Runs(count, int(rng.integers(1, 9)), rng.permutation(count) if count % 2 else None)
        size, budget = [(4, None), (1, None), (None, 60), (3, 60), (None, 20)][rng.integers(5)]
        sizing, lengths = Sizing(size, budget, rng.random() < 0.5), rng.integers(0, 30, count)
        sharding, given = Sharding("blocks", 1, 0, ranks, drop_last), sizing.bucket or budget
        try:
            epoch = plan_blocks(runs, lengths if given else None, sizing, sharding, 0)
        except ValueError:
            assert not drop_last and (size == 1 or budget == 20 or count < 4 * ranks)
            continue
        shares = [epoch.share(sharding._replace(rank=rank)) for rank in range(ranks)]
        batches = [share.members(step) for share in shares for step in range(shares[0].end)]
        found = [number for batch in batches for number in batch]
        assert len(set(found)) == len(found) and (drop_last or len(found) == count)
        for batch in batches:
            assert 1 <= len(batch) <= sizing.capacity(lengths[batch].max())
        if drop_last and not budget:
            assert len(found) == size * len(batches) == count - count % (size * ranks)
        planned += 1
    assert planned > 300


@pytest.mark.parametrize("sizing", [Sizing(8, None, False), Sizing(None, 200, True)])
def test_ranks_have_whole_runs_and_batches_draw_on_many(sizing, rng):
    lengths = rng.integers(20, 30, 30_000) if sizing.bucket else None
    sharding = Sharding("blocks", 0, 0, 3, False)
    epoch = plan_blocks(Runs(30_000, 50, None), lengths, sizing, sharding, 0)
    for rank in range(3):
        share, sizes = epoch.share(sharding._replace(rank=rank)), []
        windows = share.windows.searchsorted(share.spans[:, 0], "right")
        for _, steps in itertools.groupby(range(share.end), windows.item):
            window = np.concatenate([share.members(step) for step in steps])
            assert pieces(window) <= len(window) / 50 + 3
            sizes.append(len(window))
        assert sizes[0] <= 4 * 50 and 30 * 50 < max(sizes) <= 48 * 50
        assert np.mean([len(set(share.members(n) // 50)) for n in range(share.end)]) > 6


def test_a_plan_of_a_billion_utterances_looks_at_few():
    sharding = Sharding("blocks", 0, 1, 2, False)
    plan = plan_blocks(Runs(10**9, 5000, None), None, Sizing(10_000, None, False), sharding, 0)
    share = plan.share(sharding)
    assert share.end == 50_000 and len(set(share.members(49_999))) == 10_000


def test_the_order_is_frozen():
    """Saved states depend on it."""
    sharding = Sharding("blocks", 7, 1, 2, False)
    share = plan_blocks(Runs(999, 5, None), None, Sizing(4, None, False), sharding, 3).share(
        sharding
    )
    assert [share.members(step).tolist() for step in (0, 60)] == [
        [391, 977, 462, 976],
        [464, 891, 939, 756],
    ]


OPTIONS = [{"batch_size": 8}, {"max_frames": 400}, {"batch_size": 8, "transform": {"x": np.copy}}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", ["a.ark", "a.arkz"])
def test_an_epoch_reads_each_run_once_and_whole(name, options, far_away, records):
    opened, reads = far_away
    table, size = opened(name)
    loaders = [
        kf.BatchLoader({"x": table}, shuffle="blocks", rank=rank, world_size=2, **options)
        for rank in range(2)
    ]
    reads.clear()
    for batch in itertools.chain(*loaders):
        for key, value, rows in zip(batch.keys, batch.data["x"], batch.lengths["x"], strict=True):
            assert np.array_equal(value[:rows], records.pop(key))
    assert not records and len(reads) < 1.2 * 1500 / RUN and sum(map(len, reads)) < 1.02 * size


@pytest.mark.parametrize("buffer_frames", [1000, 30_000])
def test_frames_come_from_whole_runs(buffer_frames, far_away, records):
    opened, reads = far_away
    table, size = opened("a.ark")
    options = {"shuffle": "blocks", "buffer_frames": buffer_frames, "world_size": 2}
    loaders = [kf.FrameLoader({"x": table}, rank=rank, **options) for rank in range(2)]
    reads.clear()
    found = np.concatenate([batch["x"] for batch in itertools.chain(*loaders)])
    wanted = np.concatenate(list(records.values()))
    assert sorted(map(bytes, found)) == sorted(map(bytes, wanted))
    assert len(reads) < 1.2 * 1500 / RUN and sum(map(len, reads)) < 1.02 * size


@pytest.mark.parametrize("workers", [2, 4])
def test_workers_keep_the_order_and_still_read_neighbours(workers, far_away):
    opened, reads = far_away
    table, size = opened("a.ark")
    loader = kf.BatchLoader({"x": table}, 4, shuffle="blocks")
    start, wanted = copy.copy(loader), keys_of(loader)
    reads.clear()
    for worker in range(workers):
        assert keys_of(Pass(Steps(copy.copy(start), worker, workers))) == wanted[worker::workers]
    assert len(reads) < 130 * (workers + 2) and sum(map(len, reads)) < 1.1 * size


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_resuming_reads_nothing_that_was_consumed(shuffle, far_away, records):
    opened, reads = far_away
    table, _ = opened("a.ark")

    def world(size):
        ranks = ({"rank": rank, "world_size": size} for rank in range(size))
        return [kf.BatchLoader({"x": table}, 8, shuffle=shuffle, **rank) for rank in ranks]

    before, after = world(2), world(3)
    consumed = {key for each in before for b in itertools.islice(each, 40) for key in b.keys}
    reads.clear()
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
        assert consumed.isdisjoint(itertools.chain(*keys_of(loader)))
    ends = np.cumsum([len(ark_bytes({key: value})) for key, value in records.items()])
    last_rows = [
        end - 300 for key, end in zip(records, ends.tolist(), strict=True) if key in consumed
    ]
    assert reads and not any(at in read for read in reads for at in last_rows)


def test_few_windows_are_held_at_once(records):
    loader = kf.BatchLoader({"x": write_table("a.arkz", records)}, 8, shuffle="blocks")

    def held():
        readers = (each for each in gc.get_objects() if type(each) is TableReader)
        return sum(isinstance(part, Stretches) for part in gc.get_referents(*readers))

    gc.collect()
    assert 1 <= max(held() for _ in itertools.islice(loader, 0, None, 30)) <= 3


def test_runs_follow_the_disk_and_the_largest_stream(records, rng):
    write_table("a.ark", records, scp="a.scp")
    lines = Path("a.scp").read_text().splitlines(keepends=True)
    Path("mixed.scp").write_text("".join(rng.permutation(lines)))
    labels = write_table("y.ark", {key: np.int32([1]) for key in rng.permutation(list(records))})
    loader = kf.BatchLoader({"y": labels, "x": "mixed.scp"}, 8, shuffle="blocks")
    plain = kf.BatchLoader({"x": "a.scp"}, 8, shuffle="blocks", transform={"x": np.copy})
    assert keys_of(pickle.loads(pickle.dumps(loader))) == keys_of(plain) == keys_of(loader)
    loader.set_epoch(0)
    assert keys_of(loader)[0] != keys_of(plain)[0]


def test_stages_and_segments_give_what_a_lookup_gives(records, rng):
    sounds = {f"r{n}": (8000, rng.integers(-99, 99, 8000).astype(np.int16)) for n in range(40)}
    lines = (f"s{n}-{key} {key} {n / 4} {n / 4 + 0.2}\n" for n in range(4) for key in sounds)
    Path("segments").write_text("".join(lines))
    write_table("wav.ark", sounds, scp="wav.scp")
    staged = kf.open(write_table("a.arkz", records)).apply(Deltas())
    for table in (staged, kf.open("wav.scp", segments="segments")):
        left = set(table)
        for batch in kf.BatchLoader({"x": table}, 8, shuffle="blocks"):
            for key, value, rows in zip(
                batch.keys, batch.data["x"], batch.lengths["x"], strict=True
            ):
                left.remove(key)
                assert np.array_equal(
                    value[:rows], table[key] if table is staged else table[key][1]
                )
        assert not left


@pytest.mark.parametrize("kind", [kf.BatchLoader, kf.FrameLoader])
def test_an_archive_that_was_cut_is_an_error_with_a_key(kind, records):
    loader = kind({"x": write_table("a.ark", records)}, 8, shuffle="blocks")
    os.truncate("a.ark", 5_000_000)
    with pytest.raises(kf.FormatError, match=r"a\.ark.*utt\d+|utt\d+.*a\.ark"):
        list(loader)


def test_no_plan_is_made_without_an_archive(records):
    """Or else the rank that missed it would cut other runs than the rest."""
    write_table("a.ark", records, scp="a.scp")
    table = kf.open("a.scp")
    os.remove("a.ark")
    with pytest.raises(FileNotFoundError, match=r"a\.ark"):
        kf.BatchLoader({"x": table}, 8, shuffle="blocks", transform={"x": np.copy})


def test_every_kind_of_stream_is_served(rng):
    records = matrices(rng, 60)
    for key, value in records.items():
        np.save(f"{key}.npy", value)
    Path("files.scp").write_text("".join(f"{key} {key}.npy\n" for key in records))
    halves = [dict(list(records.items())[n::2]) for n in range(2)]
    shards = [
        write_table(name, half) for name, half in zip(("a.ark", "b.arkz"), halves, strict=True)
    ]
    for source in (records, "files.scp", shards, write_table("a.ark.gz", records)):
        seen = collections.Counter()
        for batch in kf.BatchLoader({"x": source}, 1, shuffle="blocks"):
            assert np.array_equal(batch.data["x"][0], records[batch.keys[0]])
            seen.update(batch.keys)
        assert seen == dict.fromkeys(records, 1) and list(seen) != list(records)


@pytest.mark.parametrize("kind", [kf.BatchLoader, kf.FrameLoader])
def test_a_state_belongs_to_its_way_of_shuffling(kind, records):
    plain = write_table("a.ark", records)
    packed = write_table("b.ark", records, compression_method=2)
    loader = kind({"x": plain}, 8, shuffle="blocks")
    for other in (kind({"x": plain}, 8, shuffle=True), kind({"x": packed}, 8, shuffle="blocks")):
        with pytest.raises(ValueError, match="other data or other settings"):
            loader.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="not 'block'"):
        kind({"x": plain}, 8, shuffle="block")


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 1, "weights": [1]}, {"batch_size": 1, "epoch_size": 3}, {"sampler": max}],
)
def test_sampling_cannot_go_with_blocks(options):
    with pytest.raises(ValueError, match="cannot go with"):
        kf.BatchLoader({"x": {"a": 1}}, shuffle="blocks", **options)


def test_a_compiled_list_gives_the_order_and_state_of_its_text(records):
    write_table("a.arkz", records, scp="a.scp")
    write_table("b.arkz", records, scp="b.scpx")
    text, compiled = (kf.BatchLoader({"x": n}, 8, shuffle="blocks") for n in ("a.scp", "b.scpx"))
    assert keys_of(text) == keys_of(compiled) and text.state_dict() == compiled.state_dict()
