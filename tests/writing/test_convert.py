"""The converter as a function. tests/cli has each option through the command."""

import argparse
import gzip
import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same

import kaldiio_fast as kf
from kaldiio_fast.cli.arguments import COMMANDS
from kaldiio_fast.converting.convert import OTHER_OPTIONS


@pytest.fixture
def records():
    rng = np.random.default_rng(0)
    made = {f"utt{n}": rng.standard_normal((5 + n, 4), np.float32) for n in range(12)}
    kf.save_ark("in.ark", made, scp="in.scp")
    return made


def test_it_takes_paths_and_reports_what_it_did(records, capsys):
    done = kf.convert(Path("in.scp"), Path("out.arkz"), scp=Path("out.scpx"), verify=True)
    assert_same(dict(kf.open("out.scpx")), records)
    assert done == (
        12,
        sum(15 + v.nbytes for v in records.values()),
        Path("out.arkz").stat().st_size,
        0,
    )
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("target", "keywords", "flags"),
    [
        ("arkz", {"max_error": 1 / 64, "codec": "rice"}, "--max-error 1/64 --codec rice"),
        ("ark", {"dtype": np.float64, "shard": (2, 3)}, "--dtype float64 --shard 2/3"),
        ("ark", {"compression_method": 2}, "--compression-method 2"),
        ("out", {"text": True, "format": "ark"}, "--text --format ark"),
    ],
)
def test_it_writes_what_the_command_does(cli, records, target, keywords, flags):
    kf.convert("in.scp", f"a.{target}", **keywords)
    cli("convert", "in.scp", f"b.{target}", *flags.split())
    assert Path(f"a.{target}").read_bytes() == Path(f"b.{target}").read_bytes()


def test_every_flag_is_a_keyword():
    COMMANDS["convert"](parser := argparse.ArgumentParser())
    flags = vars(parser.parse_args(["a", "b"])).keys() - {"dask"}
    assert flags <= {*inspect.signature(kf.convert).parameters, *OTHER_OPTIONS}


def test_messages_spell_keywords(records):
    kf.convert("in.scp", "out.ark")
    with pytest.raises(FileExistsError, match="force=True overwrites it"):
        kf.convert("in.scp", "out.ark")
    with pytest.raises(FileExistsError, match="also an input"):
        kf.convert("in.scp", "in.ark", force=True)
    with pytest.raises(ValueError, match="the ark format does not take dim="):
        kf.convert("in.scp", "out.ark", force=True, dim=3, kind="matrix")


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"colour": 1}, TypeError, "unexpected keyword argument 'colour'"),
        ({"max_error": 0.1}, ValueError, "max_error= needs a block archive"),
        ({"max_error": 0}, ValueError, "positive"),
        ({"shard": (0, 2)}, ValueError, "from 1 to N"),
        ({"threads": 0}, ValueError, "at least 1"),
        ({"source_format": "mp4"}, ValueError, "mp4"),
        ({"executor": ThreadPoolExecutor(1)}, ValueError, "needs shards="),
    ],
)
def test_wrong_choices_write_nothing(records, keywords, error, message):
    with pytest.raises(error, match=message):
        kf.convert("in.scp", "out.ark", **keywords)
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize("codec", [None, "rice"])
def test_short_records_go_to_a_block_archive_as_they_would_one_by_one(codec):
    rng = np.random.default_rng(0)
    made = {f"v{n}": rng.standard_normal(8 + n % 5, np.float32) for n in range(3000)}
    made |= {"ints": np.arange(20, dtype=np.int32), "long": np.ones((900, 80)), "m": np.eye(3)}
    kf.save_ark("in.ark", made)
    with kf.create("a.arkz", codec=codec) as out:
        for key, value in made.items():
            out[key] = value
    assert kf.convert("in.ark", "b.arkz", scp="b.scp", codec=codec).records == len(made)
    assert Path("a.arkz").read_bytes() == Path("b.arkz").read_bytes()
    assert_same(dict(kf.open("b.scp")), made)


def test_a_mistaken_target_or_bound_is_named():
    kf.save_ark("a.ark", {"k": np.ones(2)})
    with pytest.raises(FileNotFoundError, match=r"its folder does not exist: 'out/b\.arkz'"):
        kf.convert("a.ark", "out/b.arkz")
    with pytest.raises(ValueError, match="max_error must be a positive number"):
        kf.convert("a.ark", "b.arkz", max_error="1/64")


def test_a_compressed_list_as_the_target_is_a_list():
    kf.save_ark("one.ark", made := {"a": np.ones((2, 3), np.float32)})
    kf.convert("one.ark", "new.scp.gz")
    assert gzip.decompress(Path("new.scp.gz").read_bytes()) == b"a new.ark:2\n"
    assert_same(dict(kf.open("new.scp.gz")), made)


def test_transcripts_are_parted_at_ascii_spaces_only():
    kf.save_ark("one.ark", {"a": np.ones((2, 3), np.float32)})
    Path("words").write_bytes("a 今\u3000日 10\xa0km\n".encode())
    kf.convert("one.ark", "one.tfrecord", scp="one.scp", transcripts="words")
    kf.convert("one.scp", "back.ark", write_transcripts="back.txt", dim=3)
    assert kf.open("back.txt", kind="token-vector")["a"] == ["今\u3000日", "10\xa0km"]


def test_a_table_of_labels_is_an_input_or_an_output_and_never_either():
    kf.save_ark("a.ark", {"k": np.ones((2, 3), np.float32)})
    kf.save_ark("ali.ark", labels := {"k": np.int32([4, 5])})
    kf.convert("a.ark", "a.pfile", scp="a.scp", labels="ali.ark")
    for source in ("a.scp", "a.ark"):
        with pytest.raises(ValueError, match="write_labels= writes those"):
            kf.convert(source, "b.ark", labels="ali.ark", force=True)
    with pytest.raises(ValueError, match="the sources have no labels"):
        kf.convert("a.ark", "b.ark", write_labels="ali.ark", force=True)
    assert not Path("b.ark").exists()
    kf.convert("a.scp", "b.ark", write_labels="again.ark")
    assert_same([kf.open("ali.ark"), kf.open("again.ark")], [labels] * 2)


def test_a_target_that_a_piped_list_names_is_refused_before_anything_is_written():
    kf.save_ark("a.ark", {"k": np.ones(3)}, "a.scp")
    before = Path("a.ark").read_bytes()
    for source in ("scp:cat a.scp |", "cat a.scp |"):
        with pytest.raises(FileExistsError, match="also an input"):
            kf.convert(source, "a.ark", force=True, text=True)
    assert Path("a.ark").read_bytes() == before
