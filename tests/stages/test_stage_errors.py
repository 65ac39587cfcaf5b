"""What stages refuse, and that each refusal of a record names its key."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, read_until_error, write_table

import kaldiio_fast as kf
from kaldiio_fast.stages import (
    Cmvn,
    Deltas,
    SelectFrames,
    SlidingCmn,
    SpecAugment,
    Splice,
    Subsample,
)

FEATS = {"good": np.ones((4, 2), np.float32), "bad": np.ones((4, 2), np.float32)}
STATS = np.array([[4.0, 4, 4], [8, 8, 0]])
READS = {
    "lookup": lambda table: table["bad"],
    "part": lambda table: table.read("bad", slice(1)),
    "shape": lambda table: table.shape("bad"),
    "lengths": lambda table: table.lengths(),
    "stack": lambda table: table.stack(),
    "prefetch": lambda table: list(kf.prefetch(table)),
    "batches": lambda table: list(kf.BatchLoader({"x": table}, 2)),
    "frames": lambda table: list(kf.FrameLoader({"x": table})),
}


def assert_refused(stage, reason, records=FEATS, names=("a.ark", "a.arkz", "a.npz")):
    for name in names:
        table = kf.open(write_table(name, records)).apply(stage)
        for way, read in READS.items():
            with pytest.raises(kf.FormatError, match=reason) as caught:
                read(table)
            assert (caught.value.key, Path(caught.value.path).name) == ("bad", name), way
            assert "'bad'" in str(caught.value)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("by_speaker", [False, True])
@pytest.mark.parametrize(
    ("stats", "reason"),
    [
        (None, "has no CMVN statistics"),
        (np.ones((2, 4)), "are for 3 columns, but the features have 2"),
        (np.ones((3, 3)), "not a matrix of one or two rows"),
        (np.ones(3), "not a matrix of one or two rows"),
        (np.ones((0, 0)), "not a matrix of one or two rows"),
        (STATS[:1], "no second row"),
        (STATS * 0, "less than one frame"),
        (STATS * [1, 1, np.nan], "less than one frame"),
        (STATS * [1, np.nan, 1], "a sum or a count that is not finite"),
        (STATS + np.array([0, 0, np.inf]), "a sum or a count that is not finite"),
        (STATS * [[1], [np.nan]], "a variance that is not finite"),
    ],
)
def test_bad_statistics(stats, reason, by_speaker, stored):
    speakers = {"good": "ann", "bad": "bob"} if by_speaker else None
    good, bad = speakers.values() if speakers else FEATS
    table = {good: STATS} | ({} if stats is None else {bad: stats})
    stage = Cmvn(write_table("s.ark", table) if stored else table, speakers, norm_vars=True)
    assert_refused(stage, reason)
    with pytest.raises(kf.FormatError, match="speaker 'bob'" if by_speaker else "'bad'"):
        stage(FEATS["bad"], "bad")


def test_an_utterance_without_a_speaker():
    Path("utt2spk").write_text("good ann\n")
    assert_refused(Cmvn({"ann": STATS}, "utt2spk"), "utt2spk has no speaker")


def test_global_statistics_of_another_width():
    assert_refused(Cmvn(STATS), "2 columns, but .* 5", FEATS | {"bad": np.ones((4, 5), np.float32)})


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("vad", "reason"),
    [
        (None, "no voice activity"),
        (np.ones(5), "it has 4 frames, but .* has 5"),
        (np.ones(0), "it has 4 frames, but .* has 0"),
        (np.ones((2, 2)), "is a matrix"),
        (np.array([1, 0.5, 0, 1]), "other values than 0 and 1"),
        (np.array([1, np.nan, 0, 1]), "other values than 0 and 1"),
    ],
)
def test_bad_voice_activity(vad, reason, stored):
    table = {"good": np.ones(4)} | ({} if vad is None else {"bad": vad})
    assert_refused(SelectFrames(write_table("v.ark", table) if stored else table), reason)


def test_records_that_are_not_features():
    assert_refused(Deltas(), "Deltas needs a row for each frame", FEATS | {"bad": np.ones(3)})
    whole = FEATS | {"bad": np.ones((4, 2), np.int32)}
    assert_refused(SlidingCmn(), "needs a matrix of floats", whole, ["a.arkz", "a.npz"])
    audio = {"bad": (8000, np.ones(80, np.int16))}
    assert_refused(Subsample(2), "not audio", audio, ["a.ark"])
    Path("words").write_text("bad word\n")
    with pytest.raises(kf.FormatError, match=r"'bad'.*stages need an array"):
        kf.open("ark:words", kind="token").apply(Subsample(2))["bad"]


def test_an_error_comes_at_its_turn_and_spoils_nothing():
    table = kf.open(write_table("a.ark", FEATS)).apply(Cmvn({"good": STATS}))
    good, error = read_until_error(kf.prefetch(table, threads=2))
    assert error.key == "bad"
    assert_same(good, [("good", table["good"])])


def test_damaged_statistics_name_their_own_file():
    kf.save_ark("s.ark", dict.fromkeys(FEATS, STATS), scp="s.scp")
    Path("s.ark").write_bytes(Path("s.ark").read_bytes()[:-9])
    table = kf.open(write_table("a.ark", FEATS)).apply(Cmvn("s.scp"))
    for read in READS.values():
        with pytest.raises(kf.FormatError, match=r"s\.ark.*'bad'"):
            read(table)


@pytest.mark.parametrize("line", ["bad", "bad ann bob", "good ann"])
def test_a_bad_line_of_utt2spk(line):
    Path("utt2spk").write_text(f"good ann\n{line}\n")
    with pytest.raises(kf.FormatError, match=r"utt2spk.*line") as caught:
        Cmvn({"ann": STATS}, "utt2spk")
    assert caught.value.key == line.split()[0]


@pytest.mark.parametrize(
    ("make", "error", "reason"),
    [
        (lambda: Deltas(-1), ValueError, "order must be from 0"),
        (lambda: Deltas(window=0), ValueError, "window must be from 1"),
        (lambda: Splice(1.5), TypeError, "left must be a whole number"),
        (lambda: Splice(0, -1), ValueError, "right must be"),
        (lambda: Subsample(0), ValueError, "n must not be 0"),
        (lambda: Subsample(2, -1), ValueError, "offset must be"),
        (lambda: Subsample(-2, 1), ValueError, "takes no offset"),
        (lambda: SlidingCmn(0), ValueError, "window must be"),
        (lambda: SlidingCmn(center="false"), TypeError, "center must be True or False"),
        (lambda: Cmvn(STATS, {"a": "b"}), ValueError, "utt2spk cannot act"),
        (lambda: Cmvn({"a": STATS}, {"u": 3}), TypeError, "strings to strings"),
        (lambda: Cmvn({"a": "text"}), kf.FormatError, "'a'"),
        (lambda: Cmvn({3: STATS}), TypeError, "3"),
        (lambda: Cmvn("absent.ark"), FileNotFoundError, "absent.ark"),
        (lambda: Cmvn({"a": STATS}, "absent"), FileNotFoundError, "absent"),
        (lambda: SelectFrames(np.ones(3)), TypeError, "a vector for each key"),
        (lambda: Deltas().__init__(1), TypeError, "cannot be changed"),
    ],
)
def test_bad_settings(make, error, reason):
    with pytest.raises(error, match=re.escape(reason)):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Deltas(999, 999),
        lambda: Splice(10_001, 0),
        lambda: Splice(0, 2**31 - 1),
        lambda: Subsample(-10_001),
        lambda: SpecAugment(time_masks=1001),
        lambda: SpecAugment(freq_masks=10**12),
        lambda: SpecAugment(time_width=2**63),
    ],
)
def test_a_setting_beyond_its_limit_is_refused(make):
    with pytest.raises(ValueError, match=r"must be (at most|from -?\d+ to) \d+"):
        make()


def test_a_stage_that_looks_up_the_key_gets_it_or_asks_for_it():
    by_speaker = Cmvn({"ann": STATS}, dict.fromkeys(FEATS, "ann"))
    voiced = SelectFrames({key: np.ones(len(rows)) for key, rows in FEATS.items()})
    for stage in (by_speaker, voiced):
        for option in ("transform", "augment"):
            [batch] = kf.BatchLoader({"x": FEATS}, 1, keys=["good"], **{option: {"x": stage}})
            assert_same(batch.data["x"][0], stage(FEATS["good"], "good"))
        with pytest.raises(TypeError, match=r"stage\(value, key\)"):
            stage(FEATS["good"])


def test_what_apply_refuses():
    table = kf.open(write_table("a.ark", FEATS))
    for stage in (Deltas, abs, SpecAugment(), [Deltas()]):
        with pytest.raises(TypeError, match="apply takes stages"):
            table.apply(stage)
    assert_same(table.apply(*[Subsample()] * 16)["good"], FEATS["good"])
    with pytest.raises(ValueError, match="up to 16 stages"):
        table.apply(*[Subsample()] * 16).apply(Deltas())
    with pytest.raises(ValueError, match="too large"):
        table.apply(*[Subsample(-10_000)] * 5).shape("good")


@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_squares_that_are_not_finite_are_refused_even_if_unused(flaw):
    with pytest.raises(kf.FormatError, match="not finite"):
        Cmvn(STATS + np.array([[0], [flaw]]))(FEATS["good"])
