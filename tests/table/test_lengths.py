import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import assert_same, matrices, write_table

import kaldiio_fast as kf
from kaldiio_fast.stages import Deltas, Subsample


@pytest.fixture
def records(rng):
    return matrices(rng, 30, rows=(6, 40))


def write_lengths(records, **changed):
    lengths = {key: len(value) for key, value in records.items()} | changed
    lines = (f"{key}\t{rows}\r\n" for key, rows in reversed(lengths.items()))
    Path("utt2num_frames").write_text("\ufeff" + "".join(lines) + "\n", "utf-8")
    return "utt2num_frames"


def epoch(table):
    return [batch.data["x"] for batch in kf.BatchLoader({"x": table}, max_frames=99, shuffle=True)]


def test_planning_reads_one_header(records, slow_store, kaldi):
    write_table("slow://a.ark", records, scp="a.scp")
    write_table("a.ark", records)
    kaldi("feat-to-len", "ark:a.ark", "ark,t:utt2num_frames")
    table = kf.open("a.scp", lengths="utt2num_frames")
    staged = table.apply(Deltas(), Subsample(3))
    slow_store.offsets.clear()
    assert table.lengths().tolist() == [len(value) for value in records.values()]
    assert staged.lengths().tolist() == [len(value[::3]) for value in records.values()]
    assert not slow_store.offsets
    assert_same(epoch(staged), epoch(kf.open("a.ark").apply(Deltas(), Subsample(3))))


@pytest.mark.parametrize("wrong", [3, 41, 2**31 - 1])
@pytest.mark.parametrize("name", ["a.ark", "a.arkz", "a.npz"])
def test_a_wrong_length_is_an_error_when_its_record_is_read(name, wrong, records):
    write_table(name, records, scp="a.scp")
    table = kf.open("a.scp", lengths=write_lengths(records, utt0007=wrong, unused=1))
    table = pickle.loads(pickle.dumps(table))
    assert_same(table["utt0006"], records["utt0006"])
    for read in (
        lambda: table["utt0007"],
        lambda: table.read("utt0007", slice(0, 2)),
        lambda: list(kf.prefetch(table)),
        lambda: epoch(table),
        lambda: list(kf.FrameLoader({"x": table}, 50)),
    ):
        with pytest.raises(kf.FormatError, match=f"utt2num_frames gives {wrong}") as caught:
            read()
        assert caught.value.key == "utt0007"


def test_lengths_count_what_ranges_commands_and_segments_give(records):
    write_table("a.ark", records, scp="a.scp")
    cut = {key: value[1:6, :4] for key, value in records.items()}
    Path("cut.scp").write_text(Path("a.scp").read_text().replace("\n", "[1:5,0:3]\n"))
    assert_same(epoch(kf.open("cut.scp", lengths=write_lengths(cut))), epoch(cut))

    kf.save_mat("one.mat", records["utt0000"])
    Path("piped.scp").write_text("".join(f"{k} echo >>ran; cat one.mat |\n" for k in "abc"))
    piped = kf.open("piped.scp", lengths=write_lengths(dict.fromkeys("abc", records["utt0000"])))
    assert piped.lengths().sum() == 3 * len(records["utt0000"]) and Path("ran").read_text() == "\n"

    soundfile.write("r.flac", np.arange(8000, dtype=np.int16), 8000)
    Path("wav.scp").write_text("r r.flac\n")
    Path("segments").write_text("a r 0 0.25\nb r 0.5 1\n")
    table = kf.open("wav.scp", segments="segments", lengths=write_lengths({}, a=2000, b=4001))
    assert table.lengths().tolist() == [2000, 4001] and len(table["a"][1]) == 2000
    with pytest.raises(kf.FormatError, match="has 4000 rows"):
        table["b"]


def test_doubles_among_floats_are_not_rounded(records):
    records["utt0009"] = records["utt0009"].astype(np.float64) / 3
    with pytest.raises(kf.FormatError, match=r"utt0009.*float64.*lengths="):
        epoch(kf.open(write_table("a.ark", records), lengths=write_lengths(records)))


def test_a_bad_list_is_named(records):
    write_table("a.ark", records)
    with pytest.raises(kf.FormatError, match=r"line 27.*'-4' is not a number"):
        kf.open("a.ark", lengths=write_lengths(records, utt0003=-4))
    del records["utt0003"]
    with pytest.raises(kf.FormatError, match="'utt0003': the key has no length"):
        kf.open("a.ark", lengths=write_lengths(records))
    write_table("b.ark", {"k": 7}, kind="int")
    assert kf.open("b.ark", kind="int", lengths=write_lengths({}, k=1))["k"] == 7


def test_a_data_directory_uses_its_file(records):
    write_table("a.ark", records, scp="feats.scp")
    write_lengths(records, utt0007=99)
    assert kf.DataDir(".").feats.lengths()[7] == 99
