"""convert --keys."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, matrices, write_table

import kaldiio_fast as kf

SOURCES = ["a.ark", "a.scp", "z.scpx", "cat a.ark |", "cat a.arkz |", "cat a.scp |", "scp,p:a.scp"]


@pytest.fixture
def chosen(rng):
    made = matrices(rng, 40, rows=(1, 4), cols=2)
    write_table("a.ark", made, scp="a.scp")
    write_table("a.arkz", made, scp="z.scpx")
    lines = "\ufeffutt0031\tann\r\n\r\nutt0002\r\n utt0031 again\r\nutt0017 a.ark:9"
    Path("list").write_bytes(lines.encode())
    return {key: made[key] for key in ("utt0002", "utt0017", "utt0031")}


@pytest.mark.parametrize("source", SOURCES)
def test_a_subset_keeps_the_sources_order(cli, chosen, source):
    for flags in [], ["--verify"]:
        cli("convert", source, "out.ark", "--keys", "list", "--force", *flags)
        assert Path("out.ark").read_bytes() == ark_bytes(chosen)
    Path("list").write_text("utt0001\n\nnobody\nnone\n")
    error = cli("convert", source, "out.ark", "--keys", "list", "--force", status=1)[1]
    assert "list, line 3, key 'nobody': the sources do not have this key, nor 1 more" in error
    assert Path("out.ark").read_bytes() == ark_bytes(chosen)


def test_repeated_records_are_kept_and_a_shard_is_of_the_subset(cli, chosen):
    cli("convert", "cat a.ark a.ark |", "out.ark", "--keys", "cat list |")
    assert Path("out.ark").read_bytes() == ark_bytes(chosen) * 2
    error = cli("convert", "a.ark", "a.arkz", "shared.ark", "--keys", "list", status=1)[1]
    assert "also in a.ark" in error and not Path("shared.ark").exists()
    cli("convert", "a.scp", "part.ark", "--keys", "list", "--shard", "2/3")
    assert list(kf.open("part.ark")) == ["utt0017"]


def test_shards_restart_by_their_keys(chosen):
    def convert(keys, **more):
        return kf.convert("z.scpx", "out.JOB.arkz", scp="out.scp", shards=3, keys=keys, **more)

    assert convert(Path("list")).skipped_shards == 0
    assert_same(dict(kf.open("out.scp")), chosen)
    assert convert(set(chosen)).skipped_shards == 3
    with pytest.raises(FileExistsError, match="force=True"):
        convert(keys := ["utt0002", "utt0017", "utt0030"])
    convert(keys, force=True)
    assert list(kf.open("out.scp")) == keys


def test_segments(cli):
    write_table("wav.ark", {"r": (10, np.arange(40, dtype="i2"))})
    Path("segments").write_text("a r 0 1\nb r 1 2\nc r 2 4\n")
    Path("list").write_text("c\nb\n")
    cli("convert", "wav.ark", "out.ark", "--segments", "segments", "--keys", "list")
    found = {key: samples.tolist() for key, (_, samples) in kf.open("out.ark").items()}
    assert found == {"b": list(range(10, 20)), "c": list(range(20, 40))}


def test_mistakes(cli, chosen):
    Path("both.scp").write_text(Path("a.scp").read_text() + "other other.ark:6\n")
    write_table("other.ark", {"other": np.ones(1)})
    for target in "list", "other.ark":
        error = cli("convert", "both.scp", target, "--keys", "list", "--force", status=1)[1]
        assert "also an input" in error
    cli("convert", "-", "out.ark", "--keys", "-", status=2)
    Path("empty").touch()
    assert "lists no key" in cli("convert", "a.scp", "out.ark", "--keys", "empty")[1]
    assert not Path("out.ark").read_bytes()
    with pytest.raises(TypeError, match="keys are strings"):
        kf.convert("a.scp", "b.ark", keys=[1])


def test_a_second_list_of_keys_is_not_dropped(cli, chosen):
    error = cli("convert", "a.ark", "o.ark", "--keys", "list", "--keys", "a.scp", status=2)[1]
    assert "--keys takes one file" in error
