"""`cache=` on tables in a real S3 server."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, run_python
from object_server import Proxy

import kaldiio_fast as kf

CACHE = {"cache": "cache", "cache_bytes": 64 << 20}
formats = pytest.mark.parametrize("suffix", ["ark", "arkz"])


@pytest.fixture
def records(rng):
    return matrices(rng, 120, (100, 400), 40)


def write(s3, records, suffix, listed="feats.scpx"):
    with kf.create(f"{s3.folder}/feats.{suffix}", scp=f"{s3.folder}/{listed}") as out:
        for key, matrix in records.items():
            out[key] = matrix
    s3.seen.clear()
    return f"{s3.folder}/{listed}"


def fetched(s3):
    """The sizes of the archives' ranges since the last call."""
    sizes = [one.size for one in s3.seen if ".ark" in one.path and one.method == "GET"]
    s3.seen.clear()
    return sizes


def check_epoch(table, records, epoch, **options):
    loader, seen = kf.BatchLoader({"x": table}, 8, **options), []
    loader.set_epoch(epoch)
    for batch in loader:
        seen += batch.keys
        for key, rows, length in zip(batch.keys, batch.data["x"], batch.lengths["x"], strict=True):
            assert "crop" in options or np.array_equal(rows[:length], records[key])
    assert sorted(seen) == list(records)


@formats
@pytest.mark.parametrize("listed", ["feats.scp", "feats.scpx"])
@pytest.mark.parametrize("shuffle", ["blocks", True])
def test_later_epochs_fetch_nothing(s3, records, suffix, listed, shuffle):
    table = kf.open(url := write(s3, records, suffix, listed), **CACHE)
    check_epoch(table, records, 0, shuffle=shuffle)
    assert fetched(s3)
    for epoch, options in enumerate([{}, {"shuffle": "blocks"}, {"crop": 50}], 1):
        check_epoch(table, records, epoch, **{"shuffle": True, **options})
    assert not s3.seen
    check_epoch(kf.open(url, **CACHE), records, 5, shuffle=shuffle)
    assert sum(fetched(s3)) <= 4096


@formats
def test_a_lookup_is_one_request_and_then_none(s3, records, suffix, rng):
    table = kf.open(write(s3, records, suffix), **CACHE)
    table[0], fetched(s3)
    total = 0
    for key in rng.permutation(list(records)):
        assert_same(table[key], records[key])
        sizes = fetched(s3)
        assert len(sizes) <= 1
        assert_same(table[key], records[key])
        assert not fetched(s3)
        total += sum(sizes)
    assert total < 1.01 * sum(matrix.nbytes for matrix in records.values())


@formats
def test_a_whole_archive_is_read_once(s3, records, suffix):
    write(s3, records, suffix)
    for again in (False, True):
        found = dict(kf.prefetch(f"{s3.folder}/feats.{suffix}", **CACHE))
        assert_same(found, records)
        assert (sum(fetched(s3)) <= 65536) == again


@pytest.mark.parametrize("name", ["feats.scpx", "feats.ark"])
def test_a_replaced_object_is_fetched_anew(s3, records, name):
    for sign in (1, -1):  # which leaves every size as it was
        write(s3, wanted := {key: sign * matrix for key, matrix in records.items()}, "ark")
        assert_same(dict(kf.open(f"{s3.folder}/{name}", **CACHE).items()), wanted)


def test_forks_and_pickles_share_it(s3, records):
    code = """
        import os, pickle, sys, kaldiio_fast as kf
        table = pickle.loads(sys.stdin.buffer.read())
        table[0]
        if os.fork() == 0:
            table.read_many(list(table)[::2])
            os._exit(0)
        table.read_many(list(table)[1::2])
        assert os.wait()[1] == 0
    """
    table = kf.open(write(s3, records, "ark"), **CACHE)
    run_python(code, stdin=pickle.dumps(table))
    assert fetched(s3)
    assert_same(dict(table.items()), records)
    assert not fetched(s3)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in path.read_bytes() for path in Path("cache").glob("*/*"))


def test_a_data_directory(s3, records):
    write(s3, records, "ark", "feats.scp")
    data = kf.DataDir(s3.folder, **CACHE)
    assert_same(dict(data.feats.items()), records)
    fetched(s3)
    assert_same(dict(pickle.loads(pickle.dumps(data)).feats.items()), records)
    assert sum(fetched(s3)) <= 4096


def test_a_local_list_of_far_archives(s3, records):
    with kf.create(f"{s3.folder}/feats.ark", scp="feats.scp") as out:
        for key, matrix in records.items():
            out[key] = matrix
    for _ in range(2):
        fetched(s3)
        assert_same(dict(kf.prefetch("feats.scp", **CACHE)), records)
    assert sum(fetched(s3)) <= 4096


def test_files_of_one_record(s3, records):
    some = dict(list(records.items())[:5])
    for key, matrix in some.items():
        kf.save_mat(f"{s3.folder}/{key}.mat", matrix)
    Path("mats.scp").write_text("".join(f"{key} {s3.folder}/{key}.mat\n" for key in some))
    for _ in range(2):
        s3.seen.clear()
        assert_same(dict(kf.open("mats.scp", **CACHE).items()), some)
    assert not sum(one.size for one in s3.seen)


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: kf.open("feats.scp", **options),
        lambda **options: kf.open("feats.ark", **options),
        lambda **options: list(kf.prefetch("feats.scp", **options)),
        lambda **options: list(kf.prefetch("feats.ark", **options)),
        lambda **options: kf.DataDir(".", **options).feats,
    ],
)
def test_local_files_are_not_cached(records, call):
    kf.save_ark("feats.ark", records, scp="feats.scp")
    call(**CACHE)
    with pytest.raises(ValueError, match="cache_bytes= needs cache="):
        call(cache_bytes=1 << 30)
    assert not Path("cache").exists()


def test_a_cache_smaller_than_the_corpus_saves_its_share(s3, records):
    url, size = write(s3, records, "ark"), sum(matrix.nbytes for matrix in records.values())
    for epoch in range(3):
        with kf.open(url, cache="cache", cache_bytes=size // 2) as table:
            check_epoch(table, records, epoch, shuffle=True)
        share = sum(fetched(s3)) / size
        assert epoch == 0 or 0.5 < share < 0.65
    assert sum(512 * path.stat().st_blocks for path in Path("cache").rglob("*")) <= size // 2


def test_another_endpoint_has_a_copy_of_its_own(s3, records):
    url = write(s3, records, "ark")
    assert_same(dict(kf.open(url, **CACHE).items()), records)
    with Proxy(s3.target) as other:
        table = kf.open(url, storage_options={"endpoint": other.endpoint}, **CACHE)
        assert_same(dict(table.items()), records)
        assert sum(fetched(other)) > sum(matrix.nbytes for matrix in records.values())


def test_a_full_cache_makes_room_for_a_new_version(s3, records):
    size = sum(matrix.nbytes for matrix in records.values())
    for sign in (1, -1):
        url = write(s3, wanted := {key: sign * matrix for key, matrix in records.items()}, "ark")
        for epoch in range(2):
            fetched(s3)
            with kf.open(url, cache="cache", cache_bytes=size // 2) as table:
                check_epoch(table, wanted, epoch, shuffle=True)
        assert sum(fetched(s3)) < 0.65 * size


def test_its_files_are_private(s3, records):
    kf.open(write(s3, records, "ark"), **CACHE)[0]
    paths = list(Path("cache").rglob("*"))
    assert len(paths) > 2 and not any(path.stat().st_mode & 0o077 for path in paths)


def spoil_once(s3, name, offset):
    """Change one byte in the first answer that holds it, as a faulty network would."""
    spoiled = []

    def change(path, headers, data):
        at = offset - int(headers.get("range", "bytes=0-")[6:].partition("-")[0])
        if spoiled or not (path.endswith(name) and 0 <= at < len(data)):
            return data
        spoiled.append(at)
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    s3.change = change
    return spoiled


@pytest.mark.parametrize("how", ["lookups", "blocks", "a pass"])
@pytest.mark.parametrize("offset", [20, 70, 3000, 700_000])
def test_bytes_that_fail_a_checksum_are_fetched_again(s3, records, how, offset):
    url = write(s3, records, "arkz")
    spoiled = spoil_once(s3, "feats.arkz", offset)
    if how == "lookups":
        assert_same(kf.open(url, **CACHE), records)
    elif how == "blocks":
        check_epoch(kf.open(url, **CACHE), records, 0, shuffle="blocks")
    else:
        assert_same(dict(kf.prefetch(f"{s3.folder}/feats.arkz", **CACHE)), records)
    assert spoiled


@pytest.mark.parametrize(("name", "offset"), [("feats.tfrecord", 700_000), ("feats.scpx", 5000)])
def test_so_are_those_of_other_formats(s3, records, name, offset):
    url = write(s3, records, "tfrecord")
    spoiled = spoil_once(s3, name, offset)
    assert_same(kf.open(url, **CACHE), records)
    assert spoiled


@pytest.mark.parametrize("suffix", ["ark.gz", "tfrecord"])
def test_damage_that_ends_a_pass_is_not_kept(s3, records, suffix):
    write(s3, records, suffix)
    spoil_once(s3, f"feats.{suffix}", 700_000)
    with pytest.raises(kf.FormatError):
        dict(kf.prefetch(f"{s3.folder}/feats.{suffix}", **CACHE))
    assert_same(dict(kf.prefetch(f"{s3.folder}/feats.{suffix}", **CACHE)), records)
