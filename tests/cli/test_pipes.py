"""Lists that come through a pipe, and standard streams that are closed, full or unbuffered."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import matrices, write_table

import kaldiio_fast as kf


@pytest.fixture(autouse=True)
def records(rng):
    write_table("f.ark", made := matrices(rng, 300, rows=(1, 3), cols=2), scp="f.scp")
    return made


def shell(line, **environment):
    start = f'k() {{ "{sys.executable}" -m kaldiio_fast "$@"; }}; '
    variables = os.environ | environment
    return subprocess.run(["bash", "-c", start + line], capture_output=True, env=variables)


@pytest.mark.parametrize("source", ["head -n 2 f.scp |", "scp:head -n 2 f.scp |"])
@pytest.mark.parametrize(
    "job",
    [
        "convert {} f.ark",
        "convert {} new.ark --scp f.ark",
        "cmvn-stats {} -o ark:f.ark",
        "cmvn-stats {} -o f.ark",
        "index {} --utt2num-frames f.ark",
        "index {} -o new.scpx --utt2num-frames f.ark",
    ],
)
def test_a_file_that_a_piped_list_names_is_not_overwritten(cli, job, source):
    before = Path("f.ark").read_bytes()
    error = cli(*(word.format(source) for word in job.split()), "--force", status=1)[1]
    assert "f.ark is also an input" in error
    assert Path("f.ark").read_bytes() == before
    assert sorted(os.listdir()) == ["f.ark", "f.scp"]


def test_a_piped_list_may_replace_another_file(cli, records):
    Path("old.ark").write_text("old")
    cli("convert", "head -n 2 f.scp |", "old.ark", "--force")
    assert list(kf.open("old.ark")) == list(records)[:2]


@pytest.mark.parametrize("start", ["\ufeff", "\r\n", "\ufeff\r\n \n"])
@pytest.mark.parametrize("source", ["list", "cat list |"])
def test_a_list_is_known_by_its_first_line_with_text(cli, start, source):
    Path("list").write_bytes(start.encode() + Path("f.scp").read_bytes())
    assert cli("lengths", source) == cli("lengths", "f.scp")


@pytest.mark.parametrize("name", ["keys", "lengths"])
def test_unbuffered_output_that_does_not_fit_is_an_error(name):
    done = shell(
        f"ulimit -f 1; k {name} f.scp >out", PYTHONUNBUFFERED="1", PYTHONDONTWRITEBYTECODE="1"
    )
    assert (done.returncode, done.stderr) == (1, b"kaldiio-fast: error: File too large\n")


def test_a_closed_stream_matters_only_if_it_is_needed():
    assert shell("k convert f.scp a.ark >&- 2>&- <&-").returncode == 0
    assert Path("a.ark").read_bytes() == Path("f.ark").read_bytes()
    quiet = shell("k keys absent.ark 2>&-")
    assert (quiet.returncode, quiet.stdout) == (1, b"")
    for line in ("k keys f.ark >&-", "k keys - <&-"):
        done = shell(line)
        assert done.returncode == 1
        assert done.stderr.endswith(b"Bad file descriptor\n") and done.stderr.count(b"\n") == 1


def test_a_late_line_or_a_piped_list_of_labels_guards_its_file_too(cli, records):
    for name, value in ("p.mat", 1), ("q.mat", 2):
        kf.save_mat(name, np.float32([value]))
    Path("out.scp").write_text("k1 q.mat\nk2 r.mat\n")
    slow = "(echo k1 p.mat; sleep 0.5; echo k2 q.mat) |"
    assert "also an input" in cli("convert", slow, "scp:out.scp", "--force", status=1)[1]
    assert kf.load_mat("q.mat").tolist() == [2]
    labels = {key: np.zeros(len(value), np.int32) for key, value in records.items()}
    kf.save_ark("ali.ark", labels, scp="ali.scp")
    flags = "--format", "pfile", "--labels", "scp:cat ali.scp |", "--force"
    assert "also an input" in cli("convert", "f.scp", "ali.ark", *flags, status=1)[1]
