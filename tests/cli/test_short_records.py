"""The native loops that the commands run for each record."""

import math
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, write_table

import kaldiio_fast as kf
from kaldiio_fast import _core


@pytest.fixture(params=[False, True], ids=["portable", "vector"])
def either_form(request):
    before = _core.vector_code_in_use()
    _core.use_vector_code(request.param)
    yield
    _core.use_vector_code(before)


@pytest.mark.parametrize("columns", [1, 4, 13, 80])
def test_sums_are_kaldis_at_every_size(cli, kaldi, rng, either_form, columns):
    shapes = [(rows, columns) for rows in range(1, 20)]
    values = [rng.normal(size=shape) * 10 ** rng.uniform(-6, 6, shape) for shape in shapes]
    write_table("a.ark", {f"k{len(value)}": value.astype("f4") for value in values})
    kaldi("compute-cmvn-stats", "ark:a.ark", "ark:theirs")
    cli("cmvn-stats", "a.ark", "-o", "ark:ours")
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_largest_difference(rng, either_form, dtype):
    for size in range(1, 40):
        one, other = rng.normal(size=(2, size)).astype(dtype)
        assert _core.largest_difference(one, other) == np.abs(one.astype("f8") - other).max()
        for odd in np.nan, -np.nan, np.inf:
            other[rng.integers(size)] = odd
            assert _core.largest_difference(one, other) == math.inf
            assert _core.largest_difference(other, other.copy()) == 0


def test_equal_bytes_are_not_enough():
    one = np.arange(6, dtype="f4")
    for other in one.view("i4"), one.view(one.dtype.newbyteorder()), one.reshape(2, 3), one[::-1]:
        assert _core.largest_difference(one, other) == math.inf


@pytest.mark.parametrize("target", ["b.ark", "b.arkz", "b.txt", "b.npz"])
@pytest.mark.parametrize("source", ["a.ark", "a.arkz"])
def test_repair_keeps_the_order_of_short_and_long_records(cli, rng, source, target):
    rows = [3000 if number % 70 == 5 else 4 for number in range(200)]
    records = {
        f"k{n}": rng.integers(9, size=(size, 13)).astype("f4") for n, size in enumerate(rows)
    }
    write_table(source, records)
    Path(source).write_bytes(Path(source).read_bytes()[:-9])
    error = cli("repair", source, target, "--scp", "b.scp")[1]
    found = kf.open("b.scp")
    assert list(found) == list(records)[: 199 if source == "a.ark" else 200]
    assert f"recovered {len(found)} records; damage in 1 place" in error
    for key, value in found.items():
        assert_same(value, records[key])
