"""Ways in which a writer could lose or mix up what the user had."""

import errno
import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, parse, run_python, write_table

import kaldiio_fast as kf

ONE = {"a": np.int32([1])}


def test_two_appenders_never_lose_each_others_records():
    with kf.create("new.arkz", append=True) as first:
        with pytest.raises(OSError, match="another writer"):
            kf.create("new.arkz", append=True)
        first["a"] = np.int32([1])
    with kf.create("y.ark", scp="all.scp", append=True) as table:
        table["y"] = np.int32([1])
        write_table("z.ark", ONE, scp="all.scp", append=True)
    assert_same([kf.open("new.arkz"), kf.open("all.scp")], [ONE, ONE | {"y": ONE["a"]}])


@pytest.mark.parametrize(
    "append", [lambda *a: kf.save_ark(*a, append=True), lambda *a: write_table(*a, append=True)]
)
def test_appending_goes_on_as_the_file_began(append):
    Path("text.ark").write_text("100 1 2 3")
    append("text.ark", {"101": np.int32([4])})
    assert_same(kf.open("text.ark"), {"100": np.int32([1, 2, 3]), "101": np.int32([4])})
    looks_like_text = {"v": np.frombuffer(b"text" * 30, np.float32).copy()}
    Path("zipped.ark").write_bytes(gzip.compress(ark_bytes(looks_like_text)))
    append("zipped.ark", ONE)
    assert gzip.decompress(Path("zipped.ark").read_bytes()) == ark_bytes(looks_like_text | ONE)


def test_an_scp_survives_an_archive_that_cannot_be_written():
    Path("a.scp").write_text("precious")
    with pytest.raises(FileNotFoundError):
        kf.save_ark("no/folder.ark", ONE, scp="a.scp")
    with pytest.raises(OSError), kf.create("a.ark", scp="a.scp"):
        os.mkdir("a.ark")
    assert Path("a.scp").read_text() == "precious" and len(os.listdir()) == 2


def test_forking_while_writing():
    code = """
        import os, sys, numpy as np, kaldiio_fast as kf
        hold, release = os.pipe()
        kf.save_ark("a.ark", {"old": np.int32([1])})
        with kf.create("a.ark", append=True) as table, kf.WriteHelper("ark:| cat > b.ark") as piped:
            table["a"] = piped["a"] = np.int32([1])
            if not os.fork():
                os.close(release)
                os.read(hold, 1)
                sys.exit()
        kf.create("a.ark", append=True).close()
        os.close(release)
        assert os.wait()[1] == 0
        print(*(key for name in "ab" for key, _ in kf.load_ark(f"{name}.ark")))
    """
    assert run_python(code).stdout == b"old a a\n"


def test_a_full_non_blocking_pipe_is_an_error():
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    with open(read_end), open(write_end, "wb", 0) as pipe, pytest.raises(BlockingIOError):
        kf.save_mat(pipe, np.ones(10**6))


def test_an_archive_rewritten_larger_is_not_taken_for_an_appended_one():
    kf.save_ark("a.ark", ONE, scp="a.scp")
    table = kf.open("a.scp")
    Path("a.ark").write_bytes(ark_bytes({"x": np.int32([2]), "y": np.int32([3])}))
    with pytest.raises(kf.FormatError, match="rewritten"):
        table["a"]


def test_converting_text_stores_what_open_gives(cli):
    Path("a.txt").write_text("a [ 0 1 ]\nb [ 123456789.125 ]\nc rows=1 dim=9 [ 3 0.5 ]\n")
    cli("convert", "a.txt", "b.ark")
    assert_same(kf.open("b.ark"), dict(kf.open("a.txt")))
    assert b"SM " in Path("b.ark").read_bytes()
    assert "warning" not in cli("convert", "a.txt", "c.arkz", "--dtype", "float64")[1]
    assert_same(kf.open("c.arkz")["b"], np.float64([123456789.125]))


def test_compressing_leaves_every_integer_vector_alone(cli):
    kf.save_ark("a.ark", {f"k{n}": np.zeros(n, np.int32) for n in range(256)})
    cli("convert", "a.ark", "b.ark", "--compression-method", 2)
    assert Path("a.ark").read_bytes() == Path("b.ark").read_bytes()


def test_copies_of_lossy_data_say_so(cli, speech):
    write_table("a.arkz", speech, max_error=0.5)
    cli("convert", "a.arkz", "b.arkz", "--max-error", 0.25)
    os.truncate("a.arkz", os.path.getsize("a.arkz") - 1)
    cli("repair", "a.arkz", "c.arkz")
    assert [json.loads(cli("info", f"{n}.arkz", "--json")[0])["max_error"] for n in "bc"] == [
        0.75,
        0.5,
    ]


def test_repair_fails_if_it_recovers_nothing(cli):
    kf.save_ark("a.ark", {"a": [[(1, 1.0)]]}, kind="posterior")
    assert "kind=" in cli("repair", "a.ark", "b.ark", status=1)[1] and not os.path.exists("b.ark")


@pytest.mark.parametrize("source", ["a.scp", "b.arkz.gz"])
def test_rounding_is_recorded_through_an_scp_and_gzip(cli, speech, source):
    write_table("a.arkz", speech, max_error=0.5, scp="a.scp")
    write_table("b.arkz.gz", speech, max_error=0.5)
    cli("convert", source, "c.arkz")
    assert json.loads(cli("info", "c.arkz", "--json")[0])["max_error"] == 0.5


def test_no_interrupt_leaves_the_compressing_threads_stuck():
    code = """
        import faulthandler, signal, numpy as np, kaldiio_fast as kf
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        matrix = np.random.default_rng(0).standard_normal((500, 80), np.float32)
        interrupts = 0
        for attempt in range(300):
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                with kf.create("a.arkz", threads=2) as out:
                    signal.setitimer(signal.ITIMER_REAL, 0.0003 + attempt / 70_000)
                    for n in range(500):
                        out[f"k{n}"] = matrix
            except KeyboardInterrupt:
                interrupts += 1
        print(interrupts)
    """
    assert int(run_python(code).stdout) > 290  # Python drops one that lands in a finaliser


@pytest.mark.parametrize("name", ["a.ark", "a.npz", "a.pfile", "a.tfrecord", "a.npy", "a.htk"])
def test_a_record_without_its_line_keeps_the_archive_back(name):
    class Full(io.StringIO):
        def write(self, line):
            raise OSError(errno.ENOSPC, "No space left on device")

    table = kf.create(name, scp=Full())
    table["a"] = np.ones((2, 2), np.float32)
    with pytest.raises(OSError, match="No space"):
        table.close()
    assert not os.listdir()


@pytest.mark.parametrize("name", ["a.ark", "a.arkz"])
def test_a_write_helpers_attributes_act_between_records(name, speech):
    matrix = next(iter(speech.values()))
    with kf.WriteHelper(f"ark:{name}") as writer:
        writer["exact"] = matrix
        writer.compression_method = 2
        writer["rounded"] = matrix
    [(_, rounded)] = parse(ark_bytes({"k": matrix}, compression_method=2))
    assert_same(kf.open(name), {"exact": matrix, "rounded": rounded})
