"""A lookup gives that key's record or an error, and a file with the same bytes keeps working."""

import contextlib
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, linux_only, write_table

import kaldiio_fast as kf

pytestmark = pytest.mark.filterwarnings("ignore:could not load")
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


def test_an_old_offset_into_text():
    kf.save_ark("a.ark", {"a": np.int32([1, 2]), "b": np.int32([3, 4])}, "a.scp", text=True)
    age("a.scp")
    kf.save_ark("a.ark", {"a": np.int32([1, 2, 5, 6, 7]), "b": np.int32([3, 4])}, text=True)
    with pytest.raises(kf.FormatError, match=r"key 'b'.*rewritten"):
        kf.open("a.scp")["b"]


def copy_over(name):
    os.replace(shutil.copyfile(name, "copy"), name)


def take_an_append_back(name):
    size = os.path.getsize(name)
    with open(name, "ab") as file:
        file.write(b"more")
    os.truncate(name, size)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("keys", ["as stored", "renamed", "numbered", "exchanged"])
def test_the_same_bytes_keep_working(name, rows, keys):
    stored = records(rows=rows)
    write_table(name, stored, scp="a.scp")
    listed = {
        "as stored": list(stored),
        "renamed": [f"sp-{key}" for key in stored],
        "numbered": [str(n) for n in reversed(range(COUNT))],
        "exchanged": list(reversed(stored)),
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
    if keys != "exchanged":  # which only the files' times tell from an scp that is out of date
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
