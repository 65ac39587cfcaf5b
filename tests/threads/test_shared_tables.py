"""Threads that read one table, or one set of open files, each get the right values."""

import io
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, open_descriptors, run_python, write_table
from side_by_side import shuffled, side_by_side

import kaldiio_fast as kf
from kaldiio_fast.stages import Cmvn, Deltas, SelectFrames


@pytest.fixture
def records(rng):
    """From a few bytes to more than any first read fetches."""
    return matrices(rng, 40, (2, 30)) | {
        f"long{k}": v for k, v in matrices(rng, 20, (9, 900)).items()
    }


def read_in_every_way(table, records, rng):
    keys = shuffled(records, rng)
    for key in keys:
        wanted, rows = records[key], slice(rng.integers(2), rng.integers(2, 300))
        assert_same(table[key], wanted)
        assert_same(table.read(key, rows), wanted[rows])
        assert table.shape(key) == wanted.shape
    assert_same(table.read_many(keys, threads=2), [records[key] for key in keys])
    assert table.lengths().tolist() == list(map(len, records.values()))


def in_several_archives(records, count=6):
    for number in range(count):
        part = dict(list(records.items())[number::count])
        kf.save_ark(f"{number}.ark", part, f"{number}.scp")
    lines = [line for n in range(count) for line in Path(f"{n}.scp").read_text().splitlines(True)]
    Path("a.scp").write_text(
        "".join(sorted(lines, key=lambda x: list(records).index(x.split()[0])))
    )
    return "a.scp"


@pytest.mark.parametrize(
    "name, listed, options",
    [
        ("a.ark", None, {}),
        ("a.ark", "a.scp", {"compression_method": 2}),
        ("a.ark", "a.scpx", {}),
        ("a.arkz", None, {}),
        ("a.arkz", "a.scpx", {"codec": "rice"}),
        ("a.npz", "a.scp", {}),
    ],
    ids=str,
)
def test_lookups_from_the_first_one_on(records, name, listed, options):
    stored = dict(kf.load_ark(write_table(name, records, scp=listed, **options)))
    assert options or assert_same(stored, records) is None
    table = kf.open(listed or name)
    side_by_side(lambda rng: read_in_every_way(table, stored, rng))


def test_a_compiled_list_that_is_read_through_cached_pages(records, slow_store):
    write_table("a.ark", records, scp="a.scpx")
    slow_store.files |= {
        f"slow://b/{name}": Path(name).read_bytes() for name in ("a.ark", "a.scpx")
    }
    table = kf.open("slow://b/a.scpx")
    side_by_side(lambda rng: read_in_every_way(table, records, rng))


def test_more_archives_than_may_stay_open(records):
    before, table = open_descriptors(), kf.load_scp(in_several_archives(records), max_cache_fd=2)

    def read(rng):
        for key in shuffled(records, rng) * 5:
            assert_same(table[key], records[key])

    side_by_side(read)
    assert len(open_descriptors() - before) <= 2


def test_stages_that_look_up_their_keys(records, rng):
    stats = {f"s{n}": np.float64([[n] * 13 + [9], [99 + n] * 13 + [0]]) for n in range(20)}
    Path("utt2spk").write_text("".join(f"{key} s{n % 20}\n" for n, key in enumerate(records)))
    vad = {
        key: np.float32(np.r_[1, rng.integers(2, size=len(x) - 1)]) for key, x in records.items()
    }
    for name, values in {"a": records, "cmvn": stats, "vad": vad}.items():
        write_table(f"{name}.ark", values)

    def staged():
        cmvn = Cmvn(kf.open("cmvn.ark"), "utt2spk", norm_vars=True)
        return kf.open("a.ark").apply(cmvn, Deltas(), SelectFrames(kf.open("vad.ark")))

    alone, table = dict(staged()), staged()
    side_by_side(lambda rng: read_in_every_way(table, alone, rng))


@pytest.mark.parametrize("location", ["a.wav", "a.ark:4", "cat a.wav |"])
def test_segments_of_one_recording(location):
    samples = np.arange(32000, dtype=np.int16)
    kf.save_mat("a.wav", (8000, samples))
    kf.save_ark("a.ark", {"rec": (8000, samples)})
    Path("wav.scp").write_text(f"rec {location}\n")
    Path("segments").write_text("".join(f"{n} rec {n / 8} {n / 8 + 0.25}\n" for n in range(30)))
    table = kf.open("wav.scp", segments="segments")

    def read(rng):
        for n in shuffled(range(30), rng):
            assert_same(table[str(n)], (8000, samples[1000 * n : 1000 * n + 2000]))

    side_by_side(read)


def test_an_archive_that_is_touched_grown_and_pickled_meanwhile(records):
    table = kf.open(write_table("a.ark", records))

    def read(rng):
        read_in_every_way(table, records, rng)

    def change(_):
        for number in range(60):
            os.utime("a.ark", (number, number))
            kf.save_ark("a.ark", {f"new{number}": np.ones(9)}, append=True)
            assert_same(pickle.loads(pickle.dumps(table))["utt0003"], records["utt0003"])

    side_by_side(read, read, read, change)


@pytest.mark.parametrize("name", ["a.ark", "a.arkz", "a.npz"])
def test_closing_meanwhile_gives_right_values_and_then_errors(records, name):
    write_table(name, records, scp="a.scpx")
    before, keys = open_descriptors(), list(records)

    def read(rng):
        with pytest.raises(ValueError, match="closed"):
            while True:
                key = keys[rng.integers(len(keys))]
                assert_same(table[key], records[key])
                begun.set()

    def close(_):
        assert begun.wait(60)
        table.close()

    for _ in range(10):
        table, begun = kf.open("a.scpx"), threading.Event()
        side_by_side(read, read, read, close, close)
        assert open_descriptors() <= before


def test_each_error_names_its_own_key(records):
    write_table("a.ark", records, scp="a.scp")
    Path("bad.scp").write_text(Path("a.scp").read_text().replace("\n", "[9999:10000]\n"))
    table = kf.open("bad.scp")

    def read(rng):
        for key in shuffled(records, rng):
            with pytest.raises(kf.FormatError) as caught:
                table[key]
            assert caught.value.key == key
        with pytest.raises(kf.FormatError) as caught:
            kf.open("bad.scp").read_many(records, threads=3)
        assert caught.value.key == next(iter(records))

    side_by_side(read)


def test_a_compiled_list_that_was_overwritten_fails_on_every_thread(records):
    write_table("a.ark", records, scp="a.scpx")
    table = kf.open("a.scpx")
    with open("a.scpx", "r+b") as file:
        file.write(bytes(os.path.getsize("a.scpx")))

    def read(rng):
        for key in shuffled(records, rng) * 3:
            with pytest.raises(kf.FormatError, match=r"a\.scpx"):
                table[key]

    side_by_side(read)


@pytest.mark.parametrize("sharing", [None, "files", "streams"])
@pytest.mark.parametrize("name", ["a.ark", "a.arkz", "a.ark.gz", "a.pfile"])
def test_load_mat(rng, name, sharing):
    records = {str(n): matrix for n, matrix in enumerate(matrices(rng, 25, (1, 200)).values())}
    write_table(name, records, scp="a.scp")
    locations = dict(map(str.split, Path("a.scp").read_text().splitlines()))
    before, files = open_descriptors(), {} if sharing else None
    if sharing == "streams":
        files[name] = io.BytesIO(Path(name).read_bytes())

    def read(rng):
        for key in shuffled(records, rng):
            assert_same(kf.load_mat(locations[key], fd_dict=files), records[key])

    side_by_side(read)
    if sharing:
        files.pop(name).close()
    assert not files and open_descriptors() <= before


def test_forks_among_lookups(records):
    code = """
        import os, signal, threading, warnings, numpy as np, kaldiio_fast as kf
        warnings.simplefilter("ignore")
        table, ended = kf.load_scp("a.scp", max_cache_fd=2), threading.Event()
        wanted = dict(kf.load_scp_sequential("a.scp"))
        def is_right():
            return all(np.array_equal(table[key], wanted[key]) for key in wanted)
        def read():
            while is_right() and not ended.is_set():
                pass
        for _ in range(2):
            threading.Thread(target=read).start()
        for _ in range(8):
            if not os.fork():
                signal.alarm(60)
                os._exit(not is_right())
            print(os.wait()[1], threading.active_count())
        ended.set()
    """
    in_several_archives(records)
    assert run_python(code).stdout == b"0 3\n" * 8
