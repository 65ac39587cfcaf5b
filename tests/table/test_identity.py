"""A lookup gives that key's record or an error, and a file with the same bytes keeps working."""

import contextlib
import os
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, linux_only, write_table

import kaldiio_fast as kf

NAMES = ["a.ark", "a.arkz", "a.ark.gz", "a.tfrecord", "a.npz", "a.pfile"]
COUNT = 60


def records(order=range(COUNT), rows=2, key="utt{:02d}"):
    return {key.format(n): np.full((rows, 80), n, np.float32) for n in order}


def swapped(first, second):
    order = list(range(COUNT))
    order[first], order[second] = second, first
    return order


def age(*paths, seconds=60):
    for path in paths:
        os.utime(path, (os.stat(path).st_mtime - seconds,) * 2)


def rewrite(name, contents, how):
    write_table(f"new.{name}", contents)
    if how == "in place":
        shutil.copyfile(f"new.{name}", name)
    else:
        os.replace(f"new.{name}", name)


def pairs_of(mapping):
    yield next(iter(mapping)), mapping[next(iter(mapping))]
    for key in list(mapping)[1:]:
        with contextlib.suppress(kf.FormatError):
            yield key, mapping[key]


def batches(source):
    for batch in kf.BatchLoader({"x": source}, 1, threads=1):
        yield batch.keys[0], batch.data["x"][0]


READERS = {
    "open": lambda name: pairs_of(kf.open("a.scp")),
    "open the archive": lambda name: pairs_of(kf.open(name)),
    "load_scp": lambda name: pairs_of(kf.load_scp("a.scp")),
    "load_scp, one descriptor": lambda name: pairs_of(kf.load_scp("a.scp", max_cache_fd=1)),
    "load_scp_sequential": lambda name: kf.load_scp_sequential("a.scp"),
    "piped list": lambda name: iter(kf.ReadHelper("scp:cat a.scp |")),
    "load_ark": kf.load_ark,
    "prefetch": lambda name: kf.prefetch("a.scp", max_bytes=0),
    "prefetch the archive": lambda name: kf.prefetch(name, max_bytes=0),
    "loader": lambda name: batches("a.scp"),
}


def check_own_values(pairs):
    """Return how many came before any error."""
    count = 0
    with contextlib.suppress(kf.FormatError):
        for key, value in pairs:
            assert (value == int(key.lstrip("autr-"))).all(), key
            count += 1
    return count


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("how", "rows"), [("in place", 2), ("in place", 150), ("renamed", 150)])
def test_an_archive_rewritten_while_it_is_read(reader, name, how, rows):
    write_table(name, records(rows=rows), scp="a.scp")
    pairs = READERS[reader](name)
    assert check_own_values([next(pairs)]) == 1
    rewrite(name, records(reversed(range(COUNT)), rows), how)
    check_own_values(pairs)


@pytest.mark.parametrize("reader", sorted(set(READERS) - {"load_ark", "prefetch the archive"}))
@pytest.mark.parametrize("name", ["a.ark", "a.arkz", "a.tfrecord"])
def test_two_records_swapped_where_no_sample_looks(reader, name):
    write_table(name, records(rows=30), scp="a.scp")
    pairs = READERS[reader](name)
    next(pairs)
    rewrite(name, records(swapped(14, 17), 30), "in place")
    check_own_values(pairs)


@pytest.mark.parametrize("source", ["a.ark", "a.scp"])
def test_a_key_that_is_the_end_of_another(source):
    """Once the file is rewritten, the offset of "utt7" is that of "r-utt7"."""

    def around(*keys):
        keys = ["first", *keys, *"abcdefghi"]
        return {key: np.full(9000, len(key), np.float32) for key in keys}

    old, new = around("pad", "utt7", "p", "r-utt7"), around("p", "r-utt7", "pad", "utt7")
    table = kf.open(write_table("a.ark", old, scp="a.scp") and source)
    table["first"]
    rewrite("a.ark", new, "in place")
    with pytest.raises(kf.FormatError, match="rewritten"):
        table["utt7"]


@pytest.mark.parametrize(
    "reader", ["open", "load_scp", "load_scp_sequential", "prefetch", "loader"]
)
@pytest.mark.parametrize("name", NAMES[:5])
@pytest.mark.parametrize("order", [range(COUNT - 1, -1, -1), range(1, COUNT)], ids=str)
def test_an_scp_that_is_older_than_its_archive(reader, name, order):
    write_table(name, records(), scp="a.scp")
    age("a.scp")
    write_table(name, records(order))
    assert check_own_values(READERS[reader](name)) < COUNT


def relist(rename="{}", lines=slice(None)):
    """Write a.scp anew, and so after its archive, with some of its lines and other keys."""
    pairs = [line.split() for line in Path("a.scp").read_text().splitlines()[lines]]
    Path("a.scp").write_text("".join(f"{rename.format(key)} {place}\n" for key, place in pairs))


RENAMINGS = ["sp0.9-{}", "{}-reverb", "rev1_{}-00000000-00000150", "A{}"]


@pytest.mark.parametrize("name", NAMES[:5])
@pytest.mark.parametrize("rename", ["{}", *RENAMINGS])
@pytest.mark.parametrize("lines", [slice(None), slice(3, 9), slice(50, 51)], ids=str)
@pytest.mark.parametrize("key", ["utt{:02d}", "spk{:02d}-utt1", "{:02d}"])
def test_a_stale_list_is_refused_however_young(name, rename, lines, key):
    write_table(name, records(key=key), scp="a.scp")
    write_table(name, records(reversed(range(COUNT)), key=key))
    relist(rename, lines)
    table = kf.open("a.scp")
    for listed in table:
        with pytest.raises(kf.FormatError, match="kaldiio-fast index"):
            table[listed]


def test_a_stale_key_that_is_the_end_of_another():
    def write(*keys, **options):
        kf.save_ark("a.ark", {key: np.full(2, len(key), "f") for key in keys}, **options)

    write("pad", "utt7", "p", "r-utt7", scp="a.scp")
    write("p", "r-utt7", "pad", "utt7")
    relist()
    with pytest.raises(kf.FormatError, match="rewritten"):
        kf.open("a.scp")["utt7"]


@pytest.mark.parametrize("name", NAMES[:5])
@pytest.mark.parametrize(("key", "copied"), [("dev{:02d}", False), ("utt{:02d}", True)])
def test_an_archive_overwritten_by_another_set(name, key, copied):
    write_table(name, records(range(30)), scp="a.scp")
    age("a.scp")
    write_table(name, records(range(30, 60), key=key))
    if copied:
        relist()
    with pytest.raises(kf.FormatError, match="rewritten"):
        kf.open("a.scp")["utt00"]


@linux_only
@pytest.mark.parametrize("rename", RENAMINGS)
@pytest.mark.parametrize("compression", [None, 2])
def test_renamed_keys_cost_no_pass_in_a_copied_corpus(rng, rename, compression):
    stored = {f"spk{n % 7}-utt{n}": rng.normal(5, 3, (20, 30)).astype("f") for n in range(2000)}
    kf.save_ark("a.ark", stored, scp="a.scp", compression_method=compression)
    relist(rename, slice(1500, None, 5))
    age("a.scp")
    time.sleep(0.05)  # a file that has only just been written is sampled at each check
    calls = lambda: int(Path("/proc/self/io").read_text().split()[5])  # noqa: E731
    table, before = kf.open("a.scp"), calls()
    found = [table[n] for n in reversed(range(100))]
    assert calls() - before < 130
    assert_same(found[-1], kf.open("a.ark")[1500])


def test_lists_that_are_combined_after_renaming():
    for name, order in {"b": range(9, -1, -1), "a": range(10)}.items():
        write_table(f"{name}.ark", records(order), scp=f"{name}.scp")
    own, other = Path("a.scp").read_text(), Path("b.scp").read_text()
    renamed = (
        own.replace("utt", "r-utt") + other.replace("utt", "tr-") + other.replace("utt", "a-utt")
    )
    Path("all.scp").write_text(renamed + own)
    assert check_own_values(kf.open("all.scp").items()) == 40


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("shards", [None, 2])
def test_a_key_with_two_locations(shards):
    write_table("a.ark", records(range(3)), scp="a.scp")
    write_table("b.ark", records([2, 3]), scp="b.scp")
    Path("same.scp").write_text(2 * Path("a.scp").read_text())
    Path("all.scp").write_text(Path("a.scp").read_text() + Path("b.scp").read_text())
    Path("twice.ark").write_bytes(2 * Path("a.ark").read_bytes())
    write_table("c.ark", records([7]))

    def converted(sources):
        target = "out.JOB.ark" if shards else "out.ark"
        kf.convert(sources, target, shards=shards, force=True)
        return [int(key[3:]) for key, _ in kf.prefetch("out*.ark")]

    assert len(kf.open("same.scp")) == 3 and converted("same.scp") == [0, 1, 2]
    for read in (kf.open, converted):
        with pytest.raises(kf.FormatError, match="'utt02': the key comes again"):
            read("all.scp")
        with pytest.raises(kf.FormatError, match=r"'utt02': the key is also in a\.ark"):
            read(["a.ark", "b.ark"])
    assert len(kf.open("scp,p:all.scp")) == 3 and converted("scp,p:all.scp") == [0, 1, 3]
    assert converted(["twice.ark", "c.ark"]) == [0, 1, 2, 0, 1, 2, 7]
    with pytest.warns(UserWarning, match="repeated"):
        assert (len(kf.load_scp("all.scp")), len(kf.open("twice.ark"))) == (4, 3)


def test_an_old_offset_into_text():
    kf.save_ark("a.ark", {"a": np.int32([1, 2]), "b": np.int32([3, 4])}, "a.scp", text=True)
    age("a.scp")
    kf.save_ark("a.ark", {"a": np.int32([1, 2, 5, 6, 7]), "b": np.int32([3, 4])}, text=True)
    with pytest.raises(kf.FormatError, match=r"key 'b'.*rewritten"):
        kf.open("a.scp")["b"]


def test_a_number_in_a_line_of_text_is_no_key():
    labels = {str(n): np.full(4, n % 10, np.int32) for n in range(40)}
    kf.save_ark("a.ark", labels, "a.scp", text=True)
    kf.save_ark("a.ark", dict(reversed(labels.items())), text=True)
    relist()
    with pytest.raises(kf.FormatError, match="rewritten"):
        kf.open("a.scp")["5"]


def copy_over(name):
    os.replace(shutil.copyfile(name, "copy"), name)


def take_an_append_back(name):
    size = os.path.getsize(name)
    with open(name, "ab") as file:
        file.write(b"more")
    os.truncate(name, size)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("keys", ["as stored", "renamed", "numbered"])
def test_the_same_bytes_keep_working(name, rows, keys):
    stored = records(rows=rows)
    write_table(name, stored, scp="a.scp")
    listed = {
        "as stored": list(stored),
        "renamed": [f"sp-{key}" for key in stored],
        "numbered": [str(n) for n in reversed(range(COUNT))],
    }[keys]
    places = [line.split()[1] for line in Path("a.scp").read_text().splitlines()]
    Path("a.scp").write_text("".join(map("{} {}\n".format, listed, places)))
    wanted = dict(zip(listed, stored.values(), strict=True))
    tables = [kf.open("a.scp"), kf.load_scp("a.scp"), kf.open("a.scp")]
    tables[2][0]
    pickled = pickle.dumps(tables[0])
    for change in (lambda name: age(name, seconds=-60), copy_over, take_an_append_back):
        change(name)
        assert_same([*map(dict, tables), pickle.loads(pickled)], [wanted] * 4)
    if (keys, name) != ("numbered", "a.arkz"):  # where only the times tell that from another set
        assert_same([kf.open("a.scp"), dict(kf.load_scp_sequential("a.scp"))], [wanted] * 2)


@pytest.mark.parametrize("name", NAMES[:2])
def test_renamed_keys_over_a_rewritten_archive(name):
    write_table(name, records(), scp="a.scp")
    Path("a.scp").write_text(Path("a.scp").read_text().replace("utt", "r-"))
    table = kf.open("a.scp")
    table[0]
    rewrite(name, records(reversed(range(COUNT))), "in place")
    with pytest.raises(kf.FormatError, match="rewritten"):
        table[5]


@linux_only
def test_a_matching_key_costs_no_call_beyond_its_read():
    write_table("a.ark", records(key="utt{}"), scp="a.scp")
    table = kf.open("a.scp")
    dict(table)
    calls = lambda: int(Path("/proc/self/io").read_text().split()[5])  # noqa: E731
    age("a.ark", seconds=-60)  # a look at the file's times would now be followed by a sample
    before, own = calls(), -calls() + calls()
    [table[n] for n in (5, 40, 17, 1, 11)]
    assert calls() - before - 3 * own == 5


def test_dot_dot_after_a_link():
    os.makedirs("far/inner")
    os.symlink("far/inner", "link")
    kf.save_ark("a.ark", records([1]), scp="a.scp")
    kf.save_ark("far/a.ark", {"utt01": records([2])["utt02"]})
    wanted = dict(kf.load_ark("far/a.ark"))
    for source, root in [("link/../a.ark", None), ("link/../*.ark", None), ("a.scp", "link/..")]:
        assert_same(
            [kf.open(source, root=root), dict(kf.prefetch(source, root=root))], [wanted] * 2
        )
