"""The feature storage, on real lhotse."""

import functools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, need, open_descriptors, run_python, write_table

import kaldiio_fast as kf

pytestmark = [pytest.mark.outside, pytest.mark.filterwarnings("ignore:.*fork")]
SETTLED = 0.03  # seconds, after which a file's times vouch for it


@pytest.fixture
def lhotse():
    module = need("lhotse")
    import kaldiio_fast.integrations.lhotse  # noqa: F401

    return module


@pytest.fixture
def writer(lhotse):
    return lhotse.features.io.get_writer("kaldiio_fast")


@pytest.fixture
def read(lhotse):
    reader = lhotse.features.io.get_reader("kaldiio_fast")
    return lambda path, *arguments: reader(path).read(*arguments)


@pytest.fixture
def cuts(lhotse, rng):
    for number in range(4):
        samples = rng.integers(-9000, 9000, 16000 + 1600 * number, np.int16)
        kf.wavio.write_wav(f"take {number}.wav", 16000, samples)
    recordings = map(lhotse.Recording.from_file, sorted(Path().glob("*.wav")))
    return lhotse.CutSet.from_cuts(recording.to_cut() for recording in recordings)


def assert_stored(lhotse, stored, count, tolerance=1e-3):
    assert len(list(stored)) == count
    for cut in stored:
        whole = cut.load_features()
        assert cut.features.storage_type == "kaldiio_fast"
        wanted = cut.compute_features(lhotse.Fbank())  # in a batch, the last frame sees padding
        assert whole.shape == wanted.shape and np.abs(whole - wanted)[:-1].max() <= tolerance
        assert_same(cut.truncate(offset=0.2, duration=0.5).load_features(), whole[20:70])


@pytest.mark.parametrize("name", ["a.ark", "a.arkz", "a.npz", "a.tfrecord", "a.ark.gz"])
def test_any_table_with_row_ranges(read, rng, name):
    write_table(name, records := matrices(rng, 3, (20, 30)), scp="a.scp")
    for path in (name, Path(name), "a.scp", "scp:a.scp", "*.scp"):
        for key, matrix in records.items():
            assert_same(read(path, key), matrix)
            for rows in ((3, 9), (5, None), (10, 99)):
                assert_same(read(path, key, *rows), matrix[slice(*rows)])
    with pytest.raises(KeyError, match=f"{name}.*absent"):
        read(name, "absent")


def test_a_manifest_cannot_run_a_command(read):
    for path in ("touch ran |", "ark:touch ran |", "-"):
        with pytest.raises(ValueError, match="must name files"):
            read(path, "key")
    assert not os.path.exists("ran")


@pytest.mark.parametrize("jobs", [1, 2])
def test_extraction(lhotse, cuts, writer, jobs):
    lossy = functools.partial(writer, tick_power=-5)
    stored = cuts.compute_and_store_features(lhotse.Fbank(), "feats", jobs, storage_type=lossy)
    assert_stored(lhotse, stored, 4, 1 / 64)
    paths = {"feats.arkz"} if jobs == 1 else {"feats/feats-0.arkz", "feats/feats-1.arkz"}
    assert {cut.features.storage_path for cut in stored} == paths
    with writer("copy.ark") as copy:
        assert_stored(lhotse, stored.copy_feats(copy), 4, 1 / 64)


def test_the_batch_extractor_resumes(lhotse, cuts, writer):
    for count in (2, 4):
        stored = cuts.subset(first=count).compute_and_store_features_batch(
            lhotse.Fbank(), "feats", "cuts.jsonl", num_workers=0, storage_type=writer
        )
        assert_stored(lhotse, stored, count)
    assert len(kf.open("feats.arkz")) == 4


@pytest.mark.parametrize("name", ["a.ark", "a.arkz"])
def test_any_array_under_any_key_while_open_and_after(writer, rng, name):
    kinds = [("f4", (9, 3)), ("f8", (9,)), ("i4", (9,)), ("i8", (9,)), ("i2", (9, 8))]
    kinds += [("f2", (9, 2)), ("f4", (9, 2, 3)), ("?", (9,)), ("f4", (0, 80))]
    stored = []

    def check():
        for manifest, array in stored:
            assert_same(manifest.array.load(), array)
            assert_same(manifest.load(start=2, duration=3), array[2:5])

    for mode in "wa":
        with writer(name, mode) as out:
            for dtype, shape in kinds:
                array = (rng.normal(size=shape) * 99).astype(dtype)
                stored.append((out.store_array("a b", array, 1, 0), array))
                check()
        check()
    assert len(kf.open(name)) == len(stored)
    with pytest.raises(ValueError, match="closed"):
        out.write("late", array)


def test_kaldi_reads_an_ark(writer, kaldi, speech):
    with writer("a.ark", compression_method=2) as out:
        for key, matrix in speech.items():
            assert out.write(key, matrix) == key
    assert kaldi("feat-to-dim", "ark:a.ark", "-") == b"80\n"


@pytest.mark.parametrize("max_error", [None, 0.01])
def test_a_killed_writer_is_read_and_resumed(writer, read, speech, max_error):
    with_tail = dict(list(speech.items())[:3])
    with writer("a", max_error=max_error) as out:
        for key, matrix in with_tail.items():
            out.write(key, matrix)
        Path("killed.arkz").write_bytes(Path("a.arkz").read_bytes()[:-100])
    *whole, torn = with_tail
    for key in whole:
        assert_same(read("killed.arkz", key, 5, 50), read("a.arkz", key, 5, 50))
    with pytest.raises(kf.FormatError, match=torn):
        read("killed.arkz", torn)
    with pytest.warns(UserWarning, match="never finished"):
        with writer("killed", "a", max_error=max_error) as out:
            out.write(torn, with_tail[torn])
    assert_same(dict(kf.open("killed.arkz")), dict(kf.open("a.arkz")))


def test_an_ark_that_is_caught_in_a_write(read, rng):
    write_table("a.ark", records := matrices(rng, 2))
    os.truncate("a.ark", os.path.getsize("a.ark") - 9)
    assert_same(read("a.ark", "utt0000"), records["utt0000"])
    with pytest.raises(kf.FormatError, match="utt0001"):
        read("a.ark", "utt0001")


def test_a_real_kill_loses_no_record(read):
    code = """
        import os, numpy
        from kaldiio_fast.integrations.lhotse import KaldiioFastWriter
        (out := KaldiioFastWriter("a")).write("key", numpy.ones(3))
        os.kill(os.getpid(), 9)
    """
    assert run_python(code, check=False).returncode == -signal.SIGKILL
    assert_same(read("a.arkz", "key"), np.ones(3))


def test_nothing_that_the_user_had_is_lost(writer, speech):
    with pytest.raises(KeyboardInterrupt), writer("a") as out:
        for key, matrix in speech.items():
            out.write(key, matrix)
        for mode in "wa":
            with pytest.raises(OSError, match="another writer"):
                writer("a", mode)
        raise KeyboardInterrupt
    for options in ({"mode": "r"}, {"level": 99}, {"max_error": 1, "tick_power": 1}):
        with pytest.raises(ValueError):
            writer("a", **options)
    assert_same(dict(kf.open("a.arkz")), speech)
    damaged = bytearray(Path("a.arkz").read_bytes()[:-9])
    damaged[2000] ^= 1
    Path("a.arkz").write_bytes(damaged)
    with pytest.raises(kf.FormatError, match="repair"):
        writer("a", "a")
    assert os.listdir() == ["a.arkz"] and Path("a.arkz").read_bytes() == damaged
    writer("dropped").write("key", np.ones(3))
    assert list(kf.open("dropped.arkz")) == ["key"]


@pytest.mark.parametrize("pause", [0, SETTLED])
@pytest.mark.parametrize("path", ["a.arkz", "a.scp"])
def test_a_table_that_changes(read, rng, path, pause):
    for _ in range(3):
        write_table("a.arkz", records := matrices(rng, 2, (5, 6)), scp="a.scp")
        time.sleep(pause)
        assert_same(read(path, "utt0001"), records["utt0001"])
        write_table("a.arkz", {"more": np.ones(2)}, scp="a.scp", append=True)
        time.sleep(pause)
        assert_same(read(path, "more"), np.ones(2))


def test_an_archive_replaced_behind_its_scp(read):
    write_table("a.ark", {"key": np.zeros(3)}, scp="a.scp")
    time.sleep(SETTLED)
    assert_same(read("a.scp", "key"), np.zeros(3))
    write_table("a.ark", {"key": np.ones(3)})
    time.sleep(SETTLED)
    assert_same(read("a.scp", "key"), np.ones(3))


def test_tables_are_kept_but_not_without_bound(read, monkeypatch):
    kept = need("kaldiio_fast.integrations.lhotse")
    names = [f"{number}.ark" for number in range(kept._MOST_KEPT + 40)]
    for number, name in enumerate(names):
        kf.save_ark(name, {"key": np.full(2, float(number))})
    time.sleep(SETTLED)
    before, opened, open_table = open_descriptors(), [], kept.Sources
    monkeypatch.setattr(kept, "Sources", lambda *a: opened.append(a[0]) or open_table(*a))
    for name in [*names, *names[-9:], names[0]]:
        read(name, "key")
    assert opened == [*names, names[0]] and len(open_descriptors() - before) <= kept._MOST_KEPT
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: read(name, "key")[0], names * 2))
    assert found == [*range(len(names))] * 2


def test_forked_workers_while_the_writer_is_open(lhotse, cuts, writer):
    with writer("feats") as out:
        stored = [cut.compute_and_store_features(lhotse.Fbank(), out) for cut in cuts]
        loader = need("torch").utils.data.DataLoader(
            stored,
            None,
            num_workers=1,
            multiprocessing_context="fork",
            collate_fn=lambda cut: cut.load_features(),
        )
        assert_same([np.array(m) for m in loader], [cut.load_features() for cut in stored])
        out.write("later", np.ones(2))
    assert len(kf.open("feats.arkz")) == 5
