"""The calls that read one record keep their buffers, which must carry nothing over."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, write_table

import kaldiio_fast as kf
from kaldiio_fast import kaldi_io, matio

RECORDS = matrices(np.random.default_rng(0), 200, rows=(1, 400))


def locations(name):
    write_table(name, RECORDS, scp="a.scp")
    return dict(line.split() for line in Path("a.scp").read_text().splitlines())


@pytest.mark.parametrize("name", ["a.ark", "a.arkz", "a.ark.gz"])
def test_threads_share_load_mat_and_its_open_files(name):
    listed, held = locations(name), {}
    with ThreadPoolExecutor(4) as pool:
        found = dict(zip(listed, pool.map(kf.load_mat, listed.values()), strict=True))
    assert_same(found, RECORDS)
    assert_same({key: kf.load_mat(at, fd_dict=held) for key, at in listed.items()}, RECORDS)
    held.pop(name).close()
    assert not held


@pytest.mark.parametrize("name", ["a.ark", "a.arkz"])
def test_a_file_that_is_written_anew_is_read_anew(name):
    held = {}
    for number in range(3):
        kf.save_ark(name, {"k": np.full(9, number, np.float32)}, "a.scp")
        location = Path("a.scp").read_text().split()[1]
        assert kf.load_mat(location)[0] == kf.load_mat(location, fd_dict=held)[0] == number
    held[name].close()


def test_an_error_does_not_spoil_the_next_call():
    key, location = next(iter(locations("a.ark").items()))
    for bad in ("a.ark:999999999", "none.ark:3", location + "[900:999]"):
        with pytest.raises((kf.FormatError, FileNotFoundError)):
            kf.load_mat(bad)
        assert_same(kf.load_mat(location), RECORDS[key])


@pytest.mark.parametrize("buffering", [0, 5, 64, io.DEFAULT_BUFFER_SIZE])
@pytest.mark.parametrize(
    "calls", [(matio.read_token, matio.read_kaldi), (kaldi_io.read_key, kaldi_io.read_mat)]
)
def test_keys_and_values_from_a_file_with_any_buffer(buffering, calls):
    write_table("a.ark", RECORDS)
    read_key, read_value = calls
    with open("a.ark", "rb", buffering) as file:
        assert_same({key: read_value(file) for key in iter(lambda: read_key(file), None)}, RECORDS)
