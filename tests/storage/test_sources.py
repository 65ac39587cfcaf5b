"""Where bytes come from and go to: streams, pipes, commands and compressed files."""

import bz2
import gc
import gzip
import io
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ark_bytes,
    assert_same,
    cell,
    has_ended,
    matrices,
    measures_memory,
    open_descriptors,
    read_until_error,
    run_python,
)

import kaldiio_fast as kf
from kaldiio_fast import _core

RECORDS = [
    ark_bytes({"m": np.ones((300, 80), np.float32)}),
    ark_bytes({"i": np.int32([7])}),
    ark_bytes({"t": np.ones((2, 2), np.float32)}, text=True),
    b"n 7 \n",
    ark_bytes({"w": (8000, np.uint8([1, 2, 3]))}),
    ark_bytes({"c": np.ones((2, 2), np.float32)}, compression_method=2),
    ark_bytes({"p": np.ones(2)}, write_function="numpy"),
]


class ReadOnly:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def as_file(data, **options):
    Path("stream").write_bytes(data)
    return open("stream", "rb", **options)


STREAMS = {
    "memory": io.BytesIO,
    "file": as_file,
    "unbuffered": lambda data: as_file(data, buffering=0),
    "gzip": lambda data: gzip.open(io.BytesIO(gzip.compress(data))),
    "command": lambda data: as_file(data).close() or kf.open_like_kaldi("cat stream |", "rb"),
    "read only": ReadOnly,
}


@pytest.mark.parametrize("opener", STREAMS.values(), ids=STREAMS)
@pytest.mark.parametrize("count", range(1, len(RECORDS) + 1))
def test_the_callers_stream_is_left_after_the_record(opener, count):
    stream = opener(b"".join(RECORDS))
    records = kf.load_ark(stream)
    for _ in range(count):
        next(records)
    assert stream.read() == b"".join(RECORDS[count:])
    assert list(records) == []
    getattr(stream, "close", int)()


@pytest.mark.parametrize("opener", STREAMS.values(), ids=STREAMS)
def test_calls_on_streams_take_turns(opener):
    stream = opener(b"".join(RECORDS))
    for key, value in kf.load_ark(io.BytesIO(b"".join(RECORDS))):
        assert kf.matio.read_token(stream) == key
        assert_same(kf.matio.read_kaldi(stream), value)
    assert kf.matio.read_token(stream) is None
    getattr(stream, "close", int)()


@pytest.mark.parametrize("how", ["path", "buffered", "raw"])
def test_a_pipe_hands_over_each_record_at_once(how):
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb", 0 if how == "raw" else -1) as stream,
        open(write_end, "wb", 0) as pipe,
    ):
        records = kf.load_ark(f"/dev/fd/{read_end}" if how == "path" else stream)
        for record in [b"a 1\n", *RECORDS]:
            feeder = threading.Thread(target=pipe.write, args=(record,))
            feeder.start()
            assert next(records)[0] == record[:1].decode()
            feeder.join()
        records.close()


def test_standard_input_to_standard_output():
    code = """
        import sys, kaldiio_fast as kf
        sys.stdin.buffer.readline()
        with kf.WriteHelper("ark:-") as out:
            for key, value in kf.ReadHelper("ark:-"):
                out[key] = value
        sys.stdout.write("still open")
    """
    data = RECORDS[0] + RECORDS[1]
    assert run_python(code, stdin=b"a first line\n" + data).stdout == data + b"still open"


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2)])
def test_compressed_files(rng, suffix, module):
    records, more = matrices(rng, 40, (1, 2000)), {"more": np.int32([1])}
    ark, scp = Path("a.ark" + suffix), Path("a.scp" + suffix)
    kf.save_ark(ark, records, scp=scp)
    kf.save_ark(ark, more, scp=scp, append=True)
    records |= more
    assert module.decompress(ark.read_bytes()) == ark_bytes(records)
    assert_same(dict(kf.load_ark(ark)), records)
    assert_same(dict(kf.ReadHelper(f"scp:{scp}")), records)
    table = kf.load_scp(scp)
    for key in ["more", "utt0003", "utt0039", "utt0030", "utt0000", "utt0038"]:
        assert_same(table[key], records[key])
        assert_same(kf.load_mat(table._dict[key]), records[key])
    whole = ark.read_bytes()
    for damaged in (whole[:-3], whole[:999] + b"\xff\xff" + whole[1001:], whole + b"junk"):
        ark.write_bytes(damaged)
        assert read_until_error(kf.load_ark(ark))[1].path == ark.name


def test_an_archive_from_an_offset():
    Path("a.ark").write_bytes(b"".join(RECORDS[:2]))
    assert [key for key, _ in kf.ReadHelper(f"ark:a.ark:{len(RECORDS[0])}")] == ["i"]


@pytest.mark.parametrize("tail", [b"", b"cut 1 2", b"cut \0BFM"])
def test_a_failing_command_raises_after_the_good_records(tail):
    Path("a.ark").write_bytes(RECORDS[0] + tail)
    good, error = read_until_error(kf.ReadHelper("ark:cat a.ark; exit 3 |"), kf.CommandError)
    assert len(good) == 1 and error.returncode == 3 and "cat a.ark" in str(error)


def test_failing_commands_elsewhere():
    kf.save_mat("m", np.ones((2, 2), np.float32))
    with pytest.raises(kf.CommandError, match="'utt'"):
        next(kf.load_scp_sequential(io.StringIO("utt cat m; exit 1 |")))
    with pytest.raises(kf.CommandError):
        kf.load_scp("echo a m; exit 1 |")
    with pytest.raises(kf.CommandError), kf.open_like_kaldi("exit 2 |") as stream:
        stream.read()
    with (
        pytest.raises(kf.CommandError),
        kf.open_like_kaldi("| cat > /dev/null; exit 2", "w") as out,
    ):
        out.write("text")


@pytest.mark.parametrize("command", ["cat > /dev/null; exit 4", "exit 4", "true"])
def test_a_failing_writer_command(command):
    with pytest.raises(kf.CommandError, match=command), kf.WriteHelper(f"ark:| {command}") as out:
        for key in "abcdefgh":
            out[key] = np.ones((1000, 80), np.float32)


def test_closing_waits_for_the_writer_command():
    with kf.WriteHelper("ark:| sleep 0.2; cat > a.ark") as out:
        out("i", np.int32([7]))
    assert Path("a.ark").read_bytes() == RECORDS[1]


@pytest.mark.parametrize("how", ["close", "drop"])
def test_stopping_early_leaves_no_child(how):
    gc.collect()  # or an earlier test's files may close in the middle of this one
    before = open_descriptors()
    reader = kf.ReadHelper("ark:trap '' TERM; sleep 300 & echo pids $$ $!; wait |")
    _, pids = next(iter(reader))
    if how == "close":
        reader.close()
    del reader
    assert all(map(has_ended, pids)) and open_descriptors() <= before


def test_commands_can_be_refused(monkeypatch):
    monkeypatch.setenv("KALDIIO_FAST_ALLOW_COMMANDS", "0")
    with pytest.raises(kf.CommandError, match="KALDIIO_FAST_ALLOW_COMMANDS"):
        kf.load_mat("touch ran |")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["$(touch ran); a.ark.gz", "|touch ran", "touch ran |", "a[1]"])
def test_paths_never_reach_a_shell(name):
    records = {"k": np.int32([1])}
    kf.save_ark(Path(name), records, scp="a.scp")
    assert_same(dict(kf.load_ark(Path(name))), records)
    assert_same(kf.load_scp("a.scp"), records)
    assert not Path("ran").exists()


@measures_memory
def test_reads_past_4_gib_in_the_memory_of_one_record():
    header = b"\0BFM " + cell(1 << 14) + cell(256)
    with open("big.ark", "wb") as sparse_file:
        for number in range(260):
            sparse_file.write(b"k%d " % number + header)
            sparse_file.seek(1 << 24, os.SEEK_CUR)
    os.truncate("big.ark", os.path.getsize("big.ark") + (1 << 24))
    kf.save_ark("big.ark", {"last": np.int32([1, 2, 3])}, scp="big.scp", append=True)
    code = """
        import kaldiio_fast as kf
        for count, (key, value) in enumerate(kf.load_ark("big.ark")):
            pass
        peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        print(count, key, value, kf.load_scp("big.scp")["last"], peak < 150_000)
    """
    assert run_python(code).stdout == b"260 last [1 2 3] [1 2 3] True\n"


@pytest.mark.parametrize("setting", ["False", "off"])
def test_an_unclear_setting_refuses_commands(monkeypatch, setting):
    monkeypatch.setenv("KALDIIO_FAST_ALLOW_COMMANDS", setting)
    with pytest.raises(kf.CommandError, match="not running"):
        kf.load_mat("true |")


def placed(size, lead):
    """Return memory that is all 255, and a part of it that starts `lead` bytes into a page."""
    memory = np.full(size + 3 * 4096, 255, np.uint8)
    start = 4096 + (lead - memory.ctypes.data) % 4096
    return memory, memory[start : start + size]


@pytest.mark.parametrize("left", [1, 31, 32, 33, 4095, 9000])
def test_a_read_is_right_wherever_in_a_page_it_lands(rng, left):
    """Some leads take another way through the system call. The file is cut after it is opened."""
    data = rng.integers(255, size=20000, dtype=np.uint8)
    data.tofile("bytes")
    source = _core.open_local_file("bytes")
    os.truncate("bytes", 100 + left)
    for lead in range(-1, 34):
        memory, out = placed(9000, 100 + lead)
        assert source.read_at(100, out, 9000) == left
        assert_same(out[:left], data[100 : 100 + left])
        assert (memory != 255).sum() == left


def test_a_record_is_right_wherever_in_a_page_it_lands(rng):
    values = {key: rng.random((900, 80), np.float32) for key in "ab"}
    kf.save_ark("a.ark", values)
    table = kf.open("a.ark")
    for lead in range(0, 4096, 16):
        for key, value in values.items():
            out = placed(value.nbytes, lead)[1].view(np.float32).reshape(value.shape)
            assert_same(table.read(key, out=out), value)
