"""`repair` keeps every intact record, and invents none."""

import io
from pathlib import Path

import arkz_reference
import numpy as np
import pytest
from helpers import ark_bytes, assert_same, matrices, write_table

import kaldiio_fast as kf
from kaldiio_fast._core import ByteStream
from kaldiio_fast.formats.base import Loss
from kaldiio_fast.formats.detect import open_reader
from kaldiio_fast.options import ReadOptions
from kaldiio_fast.values.decoder import Decoder


def arkz_bytes(records, **options):
    return write_table(io.BytesIO(), records, format="arkz", **options).getvalue()


def salvaged(data, format):
    options = Decoder(ReadOptions(format=format))
    found = list(open_reader(ByteStream(data, "damaged"), options).salvage())
    records = [one for one in found if not isinstance(one, Loss)]
    assert len(dict(records)) == len(records) < len(found)
    return dict(records)


def blocks_of(data):
    return [at for at, tag, *_ in arkz_reference.sections(data) if tag == b"KZB1"]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def renamed(records, prefix):
    return {prefix + key: value for key, value in records.items()}


@pytest.fixture
def records(rng):
    return matrices(rng, 4, (200, 300))


@pytest.fixture
def nest(records):
    inner = b"".join(arkz_bytes({f"stranger{n}": records[f"utt000{n}"]}) for n in (1, 2, 3))
    held = {"first": records["utt0000"], "packed": np.frombuffer(inner, np.uint8).copy()}
    held["last"] = records["utt0001"]
    data = arkz_bytes(held, write_function="numpy")
    assert inner.rstrip(b"\0") in data
    del held["packed"]
    return held, data


@pytest.mark.parametrize("where", [0, 5, 30, 300, 20_000])
@pytest.mark.parametrize("index", ["sound", "damaged", "gone"])
def test_an_archive_inside_a_damaged_record(nest, where, index):
    held, data = nest
    start = next(at for at, tag, *_ in arkz_reference.sections(data) if tag == b"KZI1")
    damaged = flipped(data, blocks_of(data)[1] + where)
    ends = {"sound": damaged, "damaged": flipped(damaged, start + 30), "gone": damaged[:start]}
    assert_same(salvaged(ends[index], "arkz"), held)


def test_an_archive_inside_a_cut_record(nest, records):
    held, data = nest
    for end in range(blocks_of(data)[1] + 1, blocks_of(data)[2], 1777):
        assert_same(salvaged(data[:end], "arkz"), {"first": held["first"]})
        joined = salvaged(data[:end] + arkz_bytes(records), "arkz")
        assert_same(joined, {"first": held["first"]} | records)


@pytest.mark.parametrize("second_is_cut", [False, True])
def test_a_cut_block_archive_joined_to_others(records, second_is_cut):
    first, second = arkz_bytes(records), arkz_bytes(more := renamed(records, "more-"))
    third, starts = arkz_bytes(last := renamed(records, "last-")), blocks_of(first)
    rest = second[: len(second) - 60 * second_is_cut] + third
    # At one of these, the cut block claims to end just where a block of the next file starts.
    for end in [*range(starts[1], starts[2], 499), starts[2] - starts[0], starts[2] - 8]:
        found = salvaged(first[:end] + rest, "arkz")
        assert_same(found, {"utt0000": records["utt0000"]} | more | last)


def test_a_cut_ark_joined_to_another(records):
    """The second file's first key cannot be told from the numbers in front of it."""
    first, more = ark_bytes(records), renamed(records, "more-")
    wanted = {key: m for key, m in (records | more).items() if key[-1] != "3" or "more" in key}
    del wanted["more-utt0000"]
    for missing in range(50, 10_000, 97):
        assert_same(salvaged(first[:-missing] + ark_bytes(more), "ark"), wanted)


@pytest.mark.parametrize(("text", "lost"), [(False, ["utt0001", "utt0002"]), (True, ["utt0001"])])
def test_an_ark_with_a_damaged_head(records, text, lost):
    data = ark_bytes(records, text=text)
    found = salvaged(flipped(data, data.index(b"utt0001 ") + 9), "ark")
    assert_same(found, {key: value for key, value in records.items() if key not in lost})


def test_an_ark_inside_a_damaged_record_of_an_ark(records):
    packed = np.frombuffer(ark_bytes(renamed(records, "stranger-")), np.uint8)
    data = ark_bytes(records) + ark_bytes({"packed": packed}, write_function="numpy")
    for damaged in (data[:-9], flipped(data, data.index(b"packed NPY") + 7)):
        assert_same(salvaged(damaged, "ark"), records)


def test_an_htk_file_keeps_its_period_and_kind(cli):
    with kf.create("a.htk", htk_period=50_000, htk_kind=6) as table:
        table["a"] = np.ones((3, 2), np.float32)
    cli("repair", "a.htk", "b.htk")
    assert Path("b.htk").read_bytes() == Path("a.htk").read_bytes()
