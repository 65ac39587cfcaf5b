import gzip
import io
import multiprocessing
import os
import pickle
import threading
from collections.abc import Mapping, MutableMapping
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CORPUS,
    WHOLE_CASES,
    ark_bytes,
    assert_same,
    expected_records,
    linux_only,
    matrices,
    measures_memory,
    open_descriptors,
    run_python,
    write_table,
)

import kaldiio_fast as kf


@pytest.fixture
def records(rng):
    records = matrices(rng, 200)
    kf.save_ark("a.ark", records, scp="a.scp")
    return records


@pytest.mark.filterwarnings("ignore:.*(cut short|skipping|repeated key)")
@pytest.mark.parametrize("case", WHOLE_CASES, ids=[case["name"] for case in WHOLE_CASES])
def test_the_corpus_by_key(case, monkeypatch):
    monkeypatch.chdir(CORPUS)
    wanted = dict(expected_records(case))
    if case["rspecifier"].endswith("scp_shuffled.scp"):
        with pytest.raises(kf.FormatError, match="'a': the key comes again"):
            kf.open(case["rspecifier"])
        return
    with kf.open(case["rspecifier"], kind=case["kind"]) as table:
        assert_same(table, wanted)
        assert_same(table.read_many(reversed(wanted)), list(reversed(wanted.values())))
        assert_same(pickle.loads(pickle.dumps(table)), wanted)
        for key, value in wanted.items():
            array = value[1] if case["kind"] == "wave" else value
            if isinstance(array, np.ndarray):
                assert (table.shape(key), table.dtype(key)) == (array.shape, array.dtype)
        if case["kind"] not in ("int", "float", "double", "token"):
            sized = [v[1] if case["kind"] == "wave" else v for v in wanted.values()]
            assert_same(table.lengths(), np.int64([len(value) for value in sized]))


def test_mapping_and_positions(records):
    table = kf.open(Path("a.scp"))
    assert isinstance(table, Mapping) and not isinstance(table, MutableMapping)
    assert table.key_at(-1) == "utt0199" and table.get("no") is None and "\ud800" not in table
    assert_same([table[3], table.read(np.int64(-200))], [records["utt0003"], records["utt0000"]])
    with pytest.raises(IndexError):
        table[200]
    with pytest.raises(KeyError, match="no"):
        table.read_many(["utt0001", "no"])
    assert table.read_many([]) == []
    before = open_descriptors()
    table.close()
    assert len(before - open_descriptors()) == 1 and open_descriptors() <= before
    with pytest.raises(ValueError, match="closed"):
        table[0]


def test_every_way_to_name_a_source(records):
    Path("list").write_text(Path("a.scp").read_text())
    Path("data").write_bytes(Path("a.ark").read_bytes())
    Path("text").write_bytes(ark_bytes(records, text=True))
    Path("list.gz").write_bytes(gzip.compress(Path("a.scp").read_bytes()))
    stream = io.BytesIO(ark_bytes(records))
    for source in ["list", "data", "text", "list.gz", "cat list |", "cat data |", stream]:
        assert_same(kf.open(source), records)
    Path("ali").write_text("a 1 2\nb 3\n")
    assert kf.open("ali").lengths().tolist() == [2, 1]


def test_globs_and_lists():
    for number in (10, 2, 1):
        kf.save_ark(f"part.{number}.ark", {f"k{number}": np.int32([number])}, scp=f"{number}.scp")
    assert list(kf.open("part.*.ark")) == list(kf.open("scp:*.scp")) == ["k1", "k2", "k10"]
    assert list(kf.open(["2.scp", Path("part.1.ark")])) == ["k2", "k1"]
    with pytest.raises(kf.FormatError, match=r"part\.2\.ark, key 'k2'.*also in 2\.scp"):
        kf.open(["1.scp", "2.scp", "10.scp", "part.2.ark"])
    with pytest.raises(FileNotFoundError, match="none"):
        kf.open("none*.ark")


def test_root(records, tmp_path, monkeypatch):
    Path("a.scp").write_text(Path("a.scp").read_text() + "c cat m |\nw m\n")
    kf.save_mat("m", records["utt0000"])
    records |= dict.fromkeys("cw", records["utt0000"])
    here = kf.open("a.scp")
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    assert_same(here, records)
    assert_same(kf.open("../a.scp", root=".."), records)
    for key in ("utt0000", "w"):
        with pytest.raises(FileNotFoundError, match=f"'{key}'.*elsewhere.*root="):
            kf.open("../a.scp")[key]


STORAGES = [{}, {"text": True}, {"write_function": "numpy"}] + [
    {"compression_method": method} for method in (2, 3, 5)
]


@pytest.mark.parametrize("options", STORAGES, ids=str)
@pytest.mark.parametrize("name", ["a.ark", "a.ark.gz"])
def test_selections_match_numpy(rng, options, name, both_code_paths):
    kf.save_ark(name, {"k": rng.normal(size=(5000, 11)).astype(np.float32)}, **options)
    whole = kf.load_mat(f"{name}:2")
    Path("a.scp").write_text(f"k {name}:2\nranged {name}:2[100:4099,1:9]\n")
    table = kf.open("a.scp")

    def some_slice(size):
        ends = [rng.choice([None, *rng.integers(-size - 3, size + 3, 3).tolist()]) for _ in "ab"]
        return slice(*ends, rng.choice([None, None, 2, -1, -3]))

    for key, matrix in [("k", whole), ("ranged", whole[100:4100, 1:10])] * 15:
        rows, cols = some_slice(5000), some_slice(11)
        wanted = matrix[rows, cols]
        assert_same(table.read(key, rows=rows, cols=cols), wanted)
        for out in (np.empty_like(wanted, order="C"), np.empty_like(wanted, order="F")):
            assert table.read(key, rows, cols, out) is out and np.array_equal(out, wanted)


def test_bad_selections(records):
    table = kf.open("a.scp")
    frozen = np.zeros_like(records["utt0000"])
    frozen.flags.writeable = False
    for out in (np.empty((999, 13), np.float32), np.empty(frozen.shape), frozen):
        with pytest.raises(ValueError):
            table.read("utt0000", out=out)
    with pytest.raises(TypeError, match="slice"):
        table.read("utt0000", rows=3)
    assert not frozen.any()


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@linux_only
def test_only_what_is_asked_for_is_read(rng):
    matrix = rng.normal(size=(60_000, 20)).astype(np.float32)
    kf.save_ark("a.ark", {"float": matrix, "wave": (8000, np.zeros(10**6, np.int16))}, "a.scp")
    kf.save_ark("a.ark", {"cm": matrix}, "a.scp", append=True, compression_method=2)
    segments = kf.load_scp("a.scp", segments=io.StringIO("s wave 50 50.1"))
    table = kf.open("a.ark")
    before = bytes_read()
    assert table.lengths().tolist() == [60_000, 10**6, 60_000]
    assert [len(table.read(key, slice(30_000, 30_200))) for key in ("float", "cm")] == [200, 200]
    assert len(segments["s"][1]) == 800
    assert bytes_read() - before < 80_000


@linux_only
@pytest.mark.parametrize("suffix", [".gz", ".bz2"])
def test_compressed_archives_are_not_started_over(rng, suffix):
    records = matrices(rng, 100, (500, 900))
    kf.save_ark("a.ark" + suffix, records, scp="a.scp")
    table, before = kf.open("a.scp"), bytes_read()
    assert_same(table, records)
    assert bytes_read() - before < 2 * os.path.getsize("a.ark" + suffix)


def read_all_shuffled(table, seed):
    keys = np.random.default_rng(seed).permutation(list(table)).tolist()
    return {key: table[key] for key in keys}


def check_against(found, records):
    assert_same({key: found[key] for key in records}, records)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("opener", [kf.open, lambda scp: kf.load_scp(scp, max_cache_fd=2)])
def test_threads_fork_and_spawn(records, opener):
    for number, (key, value) in enumerate(records.items()):
        name = f"{number % 7}.ark" + ".gz" * (number % 7 == 0)
        kf.save_ark(name, {key: value}, "many.scp", append=True)
    table, done, results = opener("many.scp"), threading.Event(), []

    def keep_reading(seed):
        while not done.is_set():
            found = read_all_shuffled(table, seed)
            results.append(all(np.array_equal(found[key], records[key]) for key in records))

    def in_child():
        check_against(read_all_shuffled(table, 9), records)

    threads = [threading.Thread(target=keep_reading, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(8):
            child = multiprocessing.get_context("fork").Process(target=in_child)
            child.start()
            child.join(60)
            assert child.exitcode == 0
        code = "import pickle as p, sys; p.dump(dict(p.load(sys.stdin.buffer)), sys.stdout.buffer)"
        check_against(pickle.loads(run_python(code, stdin=pickle.dumps(table)).stdout), records)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert results and all(results)


def test_5000_archives_under_a_low_descriptor_limit():
    for number in range(5000):
        Path(f"{number}.ark").write_bytes(b"k%d %d\n" % (number, number))
    lines = (f"k{n} {n}.ark:{len(str(n)) + 2}\n" for n in range(5000))
    Path("a.scp").write_text("".join(lines))
    code = """
        import resource, kaldiio_fast as kf
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        tables = [kf.open("a.scp"), kf.load_scp("a.scp"), kf.open("*.ark")] * 2
        for number in range(5000):
            assert all(table[f"k{number}"][0] == number for table in tables)
        for records in (kf.prefetch("a.scp", threads=8), kf.load_scp_sequential("a.scp")):
            print(sum(int(value[0]) for _, value in records))
    """
    assert run_python(code).stdout.split() == [b"12497500"] * 2


@pytest.mark.parametrize("opener", [kf.open, kf.load_scp])
def test_a_replaced_archive_gives_old_values_or_an_error(records, opener):
    used, unused = opener("a.scp"), opener("a.scp")
    assert_same(used["utt0001"], records["utt0001"])
    kf.save_ark("new.ark", {key: value + 1 for key, value in records.items()})
    os.replace("new.ark", "a.ark")
    assert_same(used, records)
    for table in (unused, pickle.loads(pickle.dumps(used))):
        with pytest.raises(kf.FormatError, match=r"a\.ark, key 'utt0001'.*replaced"):
            table["utt0001"]


def test_a_cut_archive_is_an_error_and_a_grown_one_is_not(records):
    table = kf.open("a.scp")
    table["utt0000"]
    kf.save_ark("a.ark", {"more": np.int32([1])}, append=True)
    assert_same(pickle.loads(pickle.dumps(table)), records)
    os.truncate("a.ark", os.path.getsize("a.ark") - 30)
    with pytest.raises(kf.FormatError, match=r"utt0199.*cut short"):
        table["utt0199"]


def test_repeated_keys_in_a_large_list(rng):
    lines = [
        (f"k{'x' * (n % 5)}{n}", f"a.ark:{i}") for i, n in enumerate(rng.integers(0, 900, 3000))
    ]
    Path("a.scp").write_text("".join(f"{key} {place}\n" for key, place in lines))
    with pytest.warns(UserWarning, match="repeated"):
        assert list(kf.load_scp("a.scp")._dict.items()) == list(dict(lines).items())


@measures_memory
def test_the_index_is_compact():
    with open("a.scp", "w") as scp:
        scp.writelines(f"{n:020d} a.{n // 9999}.ark:{n * 999}\n" for n in range(500_000))
    code = """
        import kaldiio_fast as kf
        resident = lambda: 4096 * int(open("/proc/self/statm").read().split()[1])
        kf.open([])
        before = resident()
        table = kf.open("a.scp")
        print((resident() - before) // len(table))
    """
    assert 20 < int(run_python(code, NUMPY_MADVISE_HUGEPAGE="0").stdout) <= 64


@linux_only
def test_threads_do_not_start_a_compressed_archive_over(rng):
    records = matrices(rng, 60, (1500, 2500))
    kf.save_ark("a.ark.bz2", records, scp="a.scp")
    before = bytes_read()
    assert_same(dict(kf.prefetch("a.scp", threads=4)), records)
    assert bytes_read() - before < 1.5 * os.path.getsize("a.ark.bz2")


def test_out_follows_the_tables_dtype(records):
    table = kf.open("a.scp", dtype=np.float64)
    out = np.empty(table.shape(0), table.dtype(0))
    assert table.read(0, out=out) is out
    assert_same([out, *kf.prefetch(table, [0])], [table[0], ("utt0000", table[0])])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_format_with_no_signature_or_suffix(records, compression):
    write_table("shard-0", records, scp="b.scp", format="tfrecord", compression=compression)
    assert_same([kf.open("b.scp"), pickle.loads(pickle.dumps(kf.open("shard-0")))], [records] * 2)


def test_get_gives_the_default_for_any_missing_key():
    kf.save_ark("a.ark", {"a": np.int32([7])})
    table = kf.open("a.ark")
    assert [table.get(key, [0])[0] for key in ("a", 0, "b", 9, None)] == [7, 7, 0, 0, 0]
