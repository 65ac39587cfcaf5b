"""A block archive's index cannot make the reader allocate more than its blocks could need."""

import struct
from pathlib import Path

import lz4.block
import numpy as np
import pytest
from arkz_reference import sections
from fuzzing.sealing import section
from helpers import measures_memory, run_python, write_table


@measures_memory
@pytest.mark.parametrize("count", [1, 1 << 20])
def test_an_index_of_newlines_is_refused_before_it_is_unpacked(count):
    data = Path(write_table("a.arkz", {"k": np.float32([1])})).read_bytes()
    found = {tag: (offset, table) for offset, tag, table, _ in sections(data)}
    packed = lz4.block.compress(b"\n" * (size := 64 << 20), store_size=False)
    data = data[: found[b"KZI1"][0]] + section(b"KZI1", struct.pack("<II", count, size) + packed)
    end = found[b"KZE1"][1]
    total = struct.pack("<QQ", len(data) + 24 + len(end), count)
    Path("a.arkz").write_bytes(data + section(b"KZE1", total + end[16:]))
    code = """
        import re, kaldiio_fast as kf
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        read, before = kf.open, peak()
        try:
            read("a.arkz")
        except kf.FormatError as error:
            print(peak() - before < 20_000, error.reason)
    """
    assert run_python(code).stdout == b"True the block archive's index is malformed\n"
