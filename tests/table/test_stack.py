"""`Table.stack` gives what `np.stack` of the lookups does."""

import numpy as np
import pytest
from helpers import assert_same, write_table

import kaldiio_fast as kf

RNG = np.random.default_rng(0)


def table_of(shape, count=300, dtype=np.float32):
    return {f"k{n}": (100 * RNG.random(shape)).astype(dtype) for n in range(count)}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("name", "records", "options"),
    [
        ("a.ark", table_of(256, 5000), {}),
        ("a.ark", table_of((20, 7), dtype=np.float64), {}),
        ("a.ark", table_of((20, 7)), {"compression_method": 2}),
        ("a.ark", table_of((3, 7)), {"text": True}),
        ("a.ark", table_of(9, dtype=np.int32), {}),
        ("a.ark", table_of((2, 3, 4), 9, np.float16), {"write_function": "numpy"}),
        ("a.ark", table_of(0, 9), {}),
        ("a.arkz", table_of(64, 5000), {}),
        ("a.ark.gz", table_of(8), {}),
        ("a.npz", table_of((4, 2), 20), {}),
    ],
)
def test_it_equals_the_lookups(name, records, options, threads):
    write_table(name, records, scp="a.scp", **options)
    table = kf.open("a.scp")
    assert_same(table.stack(threads=threads), np.stack([table[key] for key in records]))
    keys = ["k8", 0, "k8", -1, "k3"]
    assert_same(table.stack(iter(keys), threads), np.stack([table[key] for key in keys]))


def test_ranges_and_dtype_apply():
    records = table_of((20, 7), 5)
    write_table("a.ark", records, scp="a.scp")
    with open("a.scp") as scp, open("b.scp", "w") as ranged:
        ranged.writelines(f"{line.strip()}[2:5,1:2]\n" for line in scp)
    wanted = np.stack(list(records.values()))[:, 2:6, 1:3].astype(np.float64)
    assert_same(kf.open("b.scp", dtype="float64").stack(), wanted)


@pytest.mark.parametrize("odd", [np.ones(9, np.float32), np.ones(8), np.ones((8, 1), np.float32)])
@pytest.mark.parametrize("name", ["a.ark", "a.arkz"])
def test_the_first_unequal_record_is_named(name, odd):
    write_table(name, table_of(8, 3000) | {"k1700": odd, "k2900": odd})
    with pytest.raises(kf.FormatError, match=r"key 'k1700'.*that of 'k0' is"):
        kf.open(name).stack(threads=4)


def test_audio_gives_its_samples_at_one_rate():
    samples = np.int16([1, 2, 3])
    write_table("a.ark", {"a": (8000, samples), "b": (8000, samples), "c": (16000, samples)})
    table = kf.open("a.ark")
    assert_same(table.stack(["a", "b"]), np.stack([samples] * 2))
    with pytest.raises(kf.FormatError, match=r"'c'.*sample rate is 16000"):
        table.stack()


def test_no_keys_missing_keys_and_a_cut_archive():
    write_table("a.ark", table_of(8), scp="a.scp")
    table = kf.open("a.scp")
    assert table.stack([]).shape == (0,)
    with pytest.raises(KeyError, match="nobody"):
        table.stack(["k1", "nobody"])
    with open("a.ark", "r+b") as file:
        file.truncate(file.seek(-3, 2))
    with pytest.raises(kf.FormatError, match="k299"):
        kf.open("a.scp").stack()
