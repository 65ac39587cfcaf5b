"""A flag of another format is refused. What a source says of itself is kept."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import need, write_table

import kaldiio_fast as kf

MATRIX = np.arange(24, dtype=np.float32).reshape(6, 4) / 7
OF_OTHER_FORMATS = ["--key-list keys", "--dim 4", "--key-feature a", "--frames-feature a"]
OF_OTHER_FORMATS += ["--transcript-feature a", "--shape-feature a"]


@pytest.fixture(autouse=True)
def tables(in_scratch_folder):
    kf.save_ark("a.ark", {"a": MATRIX, "b": MATRIX[:2]}, scp="a.scp")
    kf.save_ark("ids.ark", dict.fromkeys("ab", np.int32([1, 2])))
    kf.save_ark("cm.ark", {"a": MATRIX}, compression_method=2)
    kf.save_ark("npy.ark", {"a": MATRIX}, write_function="numpy")
    Path("keys").write_text("x\ny\n")
    for suffix in "mat", "htk", "npy":
        Path(f"{suffix}.scp").write_text(f"a a.{suffix}\nb b.{suffix}\n")


@pytest.mark.parametrize(
    "call",
    [
        "convert {} out.arkz --verify --force",
        "info {}",
        "verify {}",
        "keys {}",
        "lengths {}",
        "show {} a",
        "diff {0} {0}",
        "cmvn-stats {} -o out --force",
        "index {} --utt2num-frames out --force",
        "repair {} out.ark --force",
    ],
)
def test_reading_flags_of_other_formats(cli, call):
    for source in ["a.ark", *["a.scp"] * ("repair" not in call)]:
        arguments = call.format(source).split()
        assert "warning" not in cli(*arguments)[1]
        opens_no_archive = arguments == ["keys", "a.scp"]
        for flag, value in map(str.split, OF_OTHER_FORMATS[: 1 if opens_no_archive else None]):
            assert f"does not take {flag}," in cli(*arguments, flag, value, status=2)[1]
        cli(*arguments, "--root", ".", status=2 if source == "a.ark" else 0)


def test_plot_refuses_them_too(cli):
    need("matplotlib")
    assert "--dim" in cli("plot", "a.scp", "a", "-o", "a.png", "--dim", 4, status=2)[1]


@pytest.mark.parametrize(
    "arguments",
    [
        "scp:mat.scp --level 3",
        "scp:htk.scp --compression gzip",
        "scp:npy.scp --htk-kind 6",
        "scp:mat.scp --key-feature id",
    ],
)
def test_writing_flags_of_other_formats(cli, arguments):
    target, flag, value = arguments.split()
    assert f"does not take {flag}," in cli("convert", "a.ark", target, flag, value, status=2)[1]


@pytest.mark.parametrize(
    "arguments",
    [
        "a.ark scp:htk.scp --htk-kind 6",
        "a.ark scp:mat.scp --compression-method 2",
        "a.ark b.tfrecord --key-feature id --verify",
        "a.ark b.tfrecord --transcript-feature words",
        "a.ark b.txt --compression-method 2 --verify",
        "a.ark b.arkz --max-error 0.1 --level 3 --dtype float64 --verify",
        "a.ark b.arkz --max-error 0.1 --compression-method 2",
        "a.ark b.ark --dtype float64 --compression-method 2",
        "a.ark b.npz --kind matrix",
        "cm.ark b.arkz --max-error 0.1",
        "cm.ark b.arkz --max-error 0.1 --dtype float32",
        "ids.ark b.arkz --max-error 0.1",
        "ids.ark b.ark --dtype float32",
        "ids.ark b.ark --compression-method 2",
        "ids.ark b.txt --verify",
        "npy.ark b.ark --dtype float64",
    ],
)
def test_flags_of_the_right_format_are_taken_quietly(cli, arguments):
    assert "warning" not in cli("convert", *arguments.split())[1]


def test_a_permissive_scp_target_skips_keys_that_it_lacks(cli):
    Path("one.scp").write_text("b b.mat\n")
    cli("convert", "a.ark", "scp,p:one.scp")
    assert np.array_equal(kf.load_mat("b.mat"), MATRIX[:2])


@pytest.mark.parametrize("source", ["a.scp", "scp:cat a.scp |"])
def test_frame_counts_of_an_scp(cli, source):
    assert cli("index", source, "--utt2num-frames", "-")[0] == "a 6\nb 2\n"
    cli("index", source, "--utt2num-frames", "counts", "-o", "b.scp")
    assert Path("b.scp").read_text() == Path("a.scp").read_text()


@pytest.mark.parametrize("flags", [[], ["--verify"]])
@pytest.mark.parametrize(
    "source", ["r.scp", "scp:cat r.scp |", "scp,p:cat r.scp |", "cat r.arkz |"]
)
def test_a_sources_max_error_is_carried(cli, source, flags):
    write_table("r.arkz", {"r": MATRIX}, max_error=0.25, scp="r.scp")
    assert "warning" not in cli("convert", source, "out.arkz", *flags)[1]
    assert json.loads(cli("info", "out.arkz", "--json")[0])["max_error"] == 0.25


def test_a_pipe_whose_later_part_is_rounded_further_is_refused(cli):
    write_table("r.arkz", {"r": MATRIX}, max_error=0.25)
    write_table("exact.arkz", {"e": MATRIX})
    assert "as a file" in cli("convert", "cat exact.arkz r.arkz |", "out.arkz", status=1)[1]
    assert not Path("out.arkz").exists()
    cli("convert", "cat r.arkz exact.arkz |", "out.arkz")
    assert json.loads(cli("info", "out.arkz", "--json")[0])["max_error"] == 0.25


def period_and_kind(path):
    return struct.unpack(">4xi2xH", Path(path).read_bytes()[:12])


def test_htk_keeps_its_period_and_kind(cli):
    write_table("x.htk", {"x": MATRIX}, htk_period=50_000, htk_kind=0o506)
    data = Path("x.htk").read_bytes()
    Path("y.htk").write_bytes(data[:4] + struct.pack(">ihH", 80, 16, 0o10007) + data[12:] + b"ck")
    cli("convert", "x.htk", "copy.htk", "--verify")
    cli("convert", "cat x.htk |", "piped.htk", "--from", "htk")
    assert Path("copy.htk").read_bytes() == Path("piped.htk").read_bytes() == data
    cli("convert", "x.htk", "other.htk", "--htk-kind", 7)
    assert period_and_kind("other.htk") == (50_000, 7)

    kf.save_mat("plain", MATRIX)
    Path("in.scp").write_text("a x.htk\nb y.htk\nc plain\nd x.htk[0:5:2,0:1]\n")
    Path("out.scp").write_text("".join(f"{key} {key}.htk\n" for key in "abcd"))
    cli("convert", "in.scp", "scp:out.scp")
    found = [period_and_kind(f"{key}.htk") for key in "abcd"]
    assert found == [(50_000, 0o506), (80, 7), (100_000, 9), (100_000, 9)]


@pytest.mark.parametrize("target", ["b.ark", "b.arkz"])
def test_dtype_leaves_integers_that_are_copied_in_runs(cli, target):
    kf.save_ark("long.ark", {f"k{n}": np.arange(50, dtype=np.int32) for n in range(99)})
    cli("convert", "long.ark", target, "--dtype", "float32")
    assert kf.open(target)["k98"].dtype == np.int32
