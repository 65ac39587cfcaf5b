"""HTK and .npy files that the core reads, and compressed archives that are decompressed once."""

import bz2
import gzip
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, write_table

import kaldiio_fast as kf
from kaldiio_fast.cli import main
from kaldiio_fast.storage import compression, decompressed

MATRIX = np.arange(60, dtype=np.float32).reshape(12, 5)


def outcome(location, read, **options):
    Path("a.scp").write_text(f"k {location}\n")
    try:
        with kf.open("a.scp", **options) as table:
            value = read(table)
    except kf.FormatError as error:
        return error.reason
    return (value.dtype, value.shape, value.tobytes()) if hasattr(value, "dtype") else value


def compiled(_):
    Path("a.scpx").unlink(missing_ok=True)
    if main(["index", "a.scp", "-o", "a.scpx"]):
        return None
    return kf.open("a.scpx")["k"]


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("a.htk", MATRIX),
        ("a.npy", MATRIX),
        ("a.npy", MATRIX[0].astype(np.float64)),
        ("a.npy", MATRIX[0].astype(np.int64)),
        ("a.npy", MATRIX.reshape(6, 5, 2).astype(np.float16)),
        ("a.npy", MATRIX[:0]),
    ],
)
@pytest.mark.parametrize("part", ["", "[1:3]", "[1:3,1:2]", "[2,4]", "[3]", "[0:13]", "[0:99]"])
def test_a_file_reads_the_same_in_the_core_as_in_python(name, array, part):
    """Only Python reads the compressed twin."""
    Path(f"{name}.gz").write_bytes(
        gzip.compress(Path(write_table(name, {"k": array})).read_bytes())
    )
    reads = [
        lambda table: table["k"],
        lambda table: table.shape("k"),
        lambda table: table.read("k", slice(None, None, -2)),
        lambda table: dict(kf.prefetch(table))["k"],
        compiled,
    ]
    kinds = [{"kind": kind} for kind in ("matrix", "vector", "int-vector")]
    for options in ({}, {"dtype": "float64"}, *kinds):
        for read in reads:
            wanted = outcome(f"{name}.gz{part}", read, **options)
            assert outcome(name + part, read, **options) == wanted


@pytest.fixture
def records(monkeypatch):
    """Records that take many chunks, since those are made small."""
    for module in (compression, decompressed):
        monkeypatch.setattr(module, "CHUNK", 1 << 13)
    rng = np.random.default_rng(0)
    return {f"u{n}": rng.integers(0, 9, (n * 7 % 90 + 1, 10)).astype("f4") for n in range(100)}


def read_shuffled(path, records):
    table = kf.open(path)
    for key in np.random.default_rng(1).permutation(list(records)).tolist():
        assert_same(table[key], records[key])


@pytest.mark.parametrize("most", [1, 5, 256])
@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_shuffled_lookups_whatever_is_kept(monkeypatch, records, pack, most):
    monkeypatch.setattr(compression, "_MOST_KEPT_CHUNKS", most)
    data = Path(write_table("a.ark", records)).read_bytes()
    members = (pack(data[at : at + 30_001]) for at in range(0, len(data), 30_001))
    Path("a.ark.z").write_bytes(b"".join(members))
    read_shuffled("a.ark.z", records)


def test_an_archive_is_decompressed_once(monkeypatch, records):
    started, inflater = [], compression.inflater
    monkeypatch.setattr(compression, "inflater", lambda: started.append(1) or inflater())
    table = kf.open(write_table("a.ark.gz", records))
    started.clear()
    assert_same({key: table[key] for key in reversed(records)}, dict(reversed(records.items())))
    assert not started
