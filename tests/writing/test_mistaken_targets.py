"""Writing and appending to files that are not what the call takes them for."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, matrices, need, write_table

import kaldiio_fast as kf

ONE = {"new": np.ones((2, 2), np.float32)}
APPENDERS = [
    lambda ark, scp: kf.save_ark(ark, ONE, scp, append=True),
    lambda ark, scp: write_table(ark, ONE, scp=scp, append=True),
]


def contents():
    return {name: Path(name).read_bytes() for name in os.listdir() if Path(name).is_file()}


@pytest.mark.parametrize("source", [lambda: kf.load_scp("f.scp"), lambda: kf.open("./f.ark")])
def test_a_table_is_saved_over_itself(rng, source):
    kf.save_ark("f.ark", made := matrices(rng, 20, rows=(500, 501), cols=80), scp="f.scp")
    kf.save_ark("wanted.ark", made, compression_method=2)
    kf.save_ark("f.ark", source(), scp="f.scp", compression_method=2)
    assert_same(dict(kf.open("f.scp")), dict(kf.load_ark("wanted.ark")))


@pytest.mark.parametrize("append", APPENDERS)
@pytest.mark.parametrize("spelling", ["f.ark", "./f.ark"])
def test_an_scp_that_outlived_its_archive_is_not_appended_to(append, spelling):
    many = {f"other{n}": ONE["new"] for n in range(50)}
    kf.save_ark("first.ark", many, scp="f.scp")
    kf.save_ark("f.ark", {"old": ONE["new"]}, scp="f.scp", append=True)
    kf.save_ark("last.ark", {key + "b": ONE["new"] for key in many}, scp="f.scp", append=True)
    os.remove("f.ark")
    before = contents()
    with pytest.raises(kf.FormatError, match=r"f\.scp.*records that are gone from .*f\.ark"):
        append(spelling, "f.scp")
    assert contents() == before
    os.mkdir("sub")
    append("sub/f.ark", "f.scp")  # only its name is the same
    assert_same(kf.open("f.scp")["new"], ONE["new"])


def wave_of_unknown_length():
    data = bytearray(ark_bytes({"w": (8000, np.arange(5000, dtype=np.int16))}))
    data[6:10] = data[42:46] = b"\xff" * 4
    return bytes(data)


@pytest.mark.parametrize("append", APPENDERS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: ark_bytes({"a": np.ones((9, 9)), "b": np.ones((9, 9))})[:-41], "'b'.*cut short"),
        (lambda: ark_bytes({"a": np.ones((9, 9))}, text=True)[:-9], "'a'"),
        (lambda: ark_bytes({"a": np.ones((9, 9))}) + b"ke", "cut short"),
        (lambda: ark_bytes({"a": np.ones((9, 9))}, endian=">"), "other byte order"),
        (lambda: ark_bytes({"a": np.ones(9)}, endian=">") + b"t 1 2\n", "other byte order"),
        (wave_of_unknown_length, "does not state its length"),
    ],
)
def test_an_archive_that_cannot_go_on_is_not_appended_to(append, pack, data, message):
    Path("f.ark").write_bytes(pack(data()))
    before = contents()
    with pytest.raises(kf.FormatError, match=message):
        append("f.ark", "f.scp")
    assert contents() == before


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_a_wave_of_known_length_can_be_followed(count):
    kf.save_ark("f.ark", waves := {"w": (8000, np.ones(count, np.int16)), "v": ONE["new"]})
    kf.save_ark("g.ark", {"v": waves["v"], "w": waves["w"]})
    for name in ("f.ark", "g.ark"):
        write_table(name, ONE, append=True)
        assert_same(kf.open(name)["new"], ONE["new"])


@pytest.mark.parametrize("append", APPENDERS)
@pytest.mark.parametrize("scp", ["wide.scp", "g.ark"])
def test_lines_are_added_only_to_utf8_text(rng, append, scp):
    kf.save_ark("f.ark", made := matrices(rng, 3), scp="f.scp")
    kf.save_ark("g.ark", made)
    Path("wide.scp").write_text(Path("f.scp").read_text(), "utf-16")
    before = contents()
    with pytest.raises(kf.FormatError, match=f"{scp}.*lines cannot be added"):
        append("f.ark", scp)
    assert contents() == before


def test_an_archive_and_its_scp_in_each_others_place(rng):
    kf.save_ark("f.ark", matrices(rng, 3), scp="f.scp")
    before = contents()
    with pytest.raises(kf.FormatError):
        kf.save_ark("f.scp", ONE, scp="f.ark", append=True)
    assert contents() == before


def test_lines_that_end_in_cr_are_not_joined():
    Path("text").write_bytes(before := b"u1 a b\ru2 c\r")
    with pytest.raises(kf.FormatError, match="end in CR alone"):
        kf.save_ark("text", {"u3": ["e"]}, append=True, text=True, kind="token-vector")
    assert Path("text").read_bytes() == before


def test_a_folder_as_the_archive_leaves_the_scp():
    os.mkdir("out")
    Path("f.scp").write_text("old")
    with pytest.raises(IsADirectoryError):
        kf.WriteHelper("ark,scp:out,f.scp")
    assert Path("f.scp").read_text() == "old"


@pytest.mark.parametrize("shape", [(0,), (0, 2)])
def test_an_empty_clip_as_flac_reads_back(shape):
    need("soundfile")
    clips = {"empty": (16000, np.zeros(shape, np.int16)), "next": (16000, np.ones(9, np.int16))}
    kf.save_ark("a.ark", clips, write_function="soundfile_flac")
    found = [(key, rate, samples.shape) for key, (rate, samples) in kf.load_ark("a.ark")]
    assert found == [("empty", 16000, shape), ("next", 16000, (9,))]


def test_clipping_is_refused(recwarn):
    need("soundfile")
    loud = {"k": (16000, np.float32([1200, -300]))}
    kf.save_ark("a.ark", loud, write_function="soundfile", write_kwargs={"subtype": "FLOAT"})
    assert not recwarn and kf.open("a.ark")["k"][1].tolist() == [1200, -300]
    for settings in ({}, {"subtype": "ULAW"}, {"format": "FLAC"}):
        with pytest.raises(kf.FormatError, match="from -1 to 1 only"):
            kf.save_ark("a.ark", loud, write_function="soundfile", write_kwargs=settings)
