"""Commands run only from a list that the user named as one."""

import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, command

import kaldiio_fast as kf

LINES = "u0 a.mat\nu1 touch marker; cat a.mat |\n"
VALUE = np.float32([1, 2])
READERS = [kf.open, kf.prefetch, lambda source: kf.prefetch(source, ["u1"])]


@pytest.fixture(autouse=True)
def lists(in_scratch_folder):
    kf.save_mat("a.mat", VALUE)
    os.mkdir("scp")
    for name in ("text", "scp/text", "wav.scp", "wav_scp.1", "wav.scp.txt", "WAV.SCP"):
        Path(name).write_text(LINES)
    Path("text.gz").write_bytes(gzip.compress(LINES.encode()))
    Path("wav.scp.gz").write_bytes(gzip.compress(LINES.encode()))
    Path("ranged").write_text(LINES.replace("|", "|[0:1]"))


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    "source",
    [
        "text",
        "scp/text",
        "text.gz",
        "wav_scp.1",
        "wav.scp.txt",
        "ranged",
        "tex*",
        "cat wav.scp |",
        ["text"],
        Path("text"),
        None,
    ],
    ids=str,
)
def test_a_guessed_list_runs_nothing(read, source):
    with pytest.raises(kf.CommandError, match=r'line 2, key .u1.*open "scp:'):
        dict(read(source or io.BytesIO(LINES.encode())))
    assert not os.path.exists("marker")


def test_neither_do_the_loaders_nor_the_command():
    with pytest.raises(kf.CommandError):
        kf.BatchLoader({"x": "text"}, 1)
    for words in ("info text", "verify text", "convert text out.ark", "convert - out.ark"):
        assert "scp:" in command(*words.split(), status=1, stdin=LINES.encode())[1]
    assert not os.path.exists("marker")


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    "source", ["scp:text", "wav.scp", "wav.scp.gz", "WAV.SCP", "scp:cat text |"]
)
def test_a_named_list_runs_its_commands(read, source):
    assert_same(dict(read(source))["u1"], VALUE)


def test_calls_and_open_files_can_name_a_list_too():
    with open("wav.scp", "rb") as file:
        found = [kf.open(file), kf.load_scp("text"), dict(kf.load_scp_sequential("text"))]
    assert_same([table["u1"] for table in found], [VALUE] * 3)


def test_the_other_hint_works():
    assert kf.open("text", kind="token-vector")["u1"][-1] == "|" and not os.path.exists("marker")


@pytest.mark.parametrize("source", ["wav.scp", "scp,p:text", "scp,p:cat text |", "."])
def test_info_runs_none(cli, source):
    Path("feats.scp").write_text(LINES)
    facts = json.loads(cli("info", source, "--json")[0])
    for found in [facts["feats.scp"], facts["wav.scp"]] if source == "." else [facts]:
        assert (found["records"], found["commands"]) == (2, 1) and "frames" not in found
    assert not os.path.exists("marker")


@pytest.mark.parametrize("option", ["scp", "scp,p"])
@pytest.mark.parametrize(
    "call",
    ["lengths {}", "verify {}", "show {} u1", "diff {} same.ark", "convert {} out.ark"],
)
def test_a_line_runs_once(cli, option, call):
    Path("list").write_text(LINES.replace("touch marker", "echo >> marker"))
    kf.save_ark("same.ark", {"u0": VALUE, "u1": VALUE})
    cli(*call.format(f"{option}:list").split())
    assert Path("marker").read_text() == "\n"


@pytest.mark.parametrize("key", ["take 1", "a touch marker |\nb", "a\rb", ""])
@pytest.mark.parametrize(
    "call",
    ["keys", "lengths", "index", "index -o out.scpx", "index -o out.scp --utt2num-frames out"],
)
def test_no_key_becomes_a_line(cli, key, call):
    np.savez("f.npz", **{key: VALUE})
    out, error = cli(*call.split(), "f.npz", status=1)
    assert not out and "a key cannot" in error and not list(Path().glob("out*"))
