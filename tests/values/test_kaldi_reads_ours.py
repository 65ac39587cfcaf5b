"""What we write for Kaldi it reads whole, and what it reads we read alike."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import CORPUS, ark_bytes, assert_same, command, parse

import kaldiio_fast as kf

SAMPLES = np.arange(-20, 20, dtype=np.int16)
PCM_GUID = bytes.fromhex("0100000000001000800000aa00389b71")


def wav(order="<", before=b"", after=b"", extra=b"", sizes=None, frame=2, body=SAMPLES, odd=b""):
    layout = struct.pack(f"{order}HHIIHH", 0xFFFE if extra else 1, 1, 8000, 8000 * frame, frame, 16)
    data = body.astype(f"{order}i2").tobytes() + odd
    head = b"WAVEfmt " + struct.pack(f"{order}I", 16 + len(extra)) + layout + extra + before
    riff_size, size = sizes or (len(head + data + after) + 8, len(data))
    start = (b"RIFF" if order == "<" else b"RIFX") + struct.pack(f"{order}I", riff_size)
    return start + head + b"data" + struct.pack(f"{order}I", size) + data + after


WAVES = {
    "plain": wav(),
    "before": wav(before=b"LIST\3\0\0\0abc\0"),
    "after": wav(after=b"LIST\4\0\0\0abcd"),
    "odd": wav(odd=b"x", after=b"\0"),
    "extensible": wav(extra=struct.pack("<HHI", 22, 16, 4) + PCM_GUID),
    "rifx": wav(">", after=b"LIST\0\0\0\2ab"),
    "zero": wav(sizes=(0, 0)),
    "sox": wav(sizes=(0x7FFFF024, 0x7FFFF000)),
    "ffmpeg": wav(sizes=(2**32 - 1, 2**32 - 1)),
    "misaligned": wav(frame=4),
}


@pytest.mark.parametrize("between", [[], ["a.arkz"]])
def test_kaldi_reads_every_converted_wave(kaldi, cli, between):
    waves = {"empty": wav(body=SAMPLES[:0]), **WAVES}
    for key, data in waves.items():
        Path(f"{key}.wav").write_bytes(data)
    Path("wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in waves))
    for source, target in zip(["wav.scp", *between], [*between, "a.ark"], strict=True):
        cli("convert", source, target, "--verify")
    wanted = dict.fromkeys(WAVES, (8000, SAMPLES))
    assert_same(dict(kf.load_ark("a.ark")), {"empty": (8000, SAMPLES[:0]), **wanted})
    by_kaldi = dict(parse(kaldi("wav-copy", "ark:a.ark", "ark:-")))
    assert_same(by_kaldi, {"empty": (8000, np.int16([0])), **wanted})


def test_an_empty_wave_hides_no_later_record_from_kaldi(kaldi):
    records = {"a": (8000, np.zeros((0, 2), np.int16)), "b": (8000, SAMPLES)}
    assert_same(dict(parse(ark_bytes(records))), records)
    copied = parse(kaldi("wav-copy", "ark:-", "ark:-", stdin=ark_bytes(records)))
    assert_same(copied[1:], [("b", records["b"])])
    assert kf.wavio.write_wav("a.wav", *records["a"]) == 44


@pytest.mark.parametrize("size", [0x7FFFF000, 0x7FFFFFFE, 0x80000000])
def test_samples_go_on_past_a_placeholder_length(size):
    with open("a.wav", "wb") as file:  # which stays sparse
        file.write(wav(sizes=(size + 36, size)))
        file.truncate(44 + size + 200)
    assert kf.open(io.BytesIO(b"k a.wav\n")).shape("k") == (size // 2 + 100,)


@pytest.mark.parametrize(
    ("program", "text"),
    [
        ("copy-feats", "a  [\n  1.5 2 ]\ne  [ ]\nb  [\n  3.5 ]\n"),
        ("copy-vector", "e  [ ]\na  [ 1.5 2 ]\nf  [ ]\n"),
    ],
)
def test_empty_text_takes_the_kind_of_its_neighbours(kaldi, cli, program, text):
    Path("a.txt").write_text(text)
    cli("convert", "a.txt", "a.ark", "--verify")
    assert kaldi(program, "ark:a.ark", "ark,t:-").decode() == text


def test_empty_text_before_the_first_matrix_needs_its_kind(kaldi, cli):
    Path("a.txt").write_text(text := "e  [ ]\na  [\n  1.5 2 ]\n")
    assert "--kind matrix" in cli("convert", "a.txt", "a.ark", status=1)[1]
    cli("convert", "a.txt", "a.ark", "--kind", "matrix")
    assert kaldi("copy-feats", "ark:a.ark", "ark,t:-").decode() == text


@pytest.mark.parametrize("options", [{}, {"text": True}, {"compression_method": 2}])
def test_kaldi_reads_past_an_empty_matrix(kaldi, options):
    data = ark_bytes({"e": np.zeros((0, 3), "f4"), "m": np.ones((2, 3), "f4")}, **options)
    assert kaldi("feat-to-len", "ark:-", "ark,t:-", stdin=data).split() == b"e 0 m 2".split()


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_a_carriage_return_within_a_line_is_white_space(kaldi, cli, end):
    Path("a").write_bytes(b"a 1\r2 3\nb \r4\r\r\nc 5\r6" + end)
    wanted = dict(parse(kaldi("copy-int-vector", "ark:a", "ark:-")))
    assert_same(dict(kf.load_ark("a")), wanted)
    assert_same(kf.open("ark:a"), wanted)
    words = {key: list(map(str, numbers)) for key, numbers in wanted.items()}
    assert dict(kf.open("ark:a", kind="token-vector")) == words
    cli("convert", "ark:a", "a.arkz", "--kind", "token-vector")
    assert dict(kf.open("a.arkz")) == words


@pytest.mark.parametrize("newline", ["\r", "\r\n"])
def test_tables_saved_with_other_line_ends(newline):
    words = {f"k{n}": ["word", str(n)] for n in range(9000)}
    lines = (" ".join([key, *value]) for key, value in words.items())
    Path("text").write_bytes(newline.join(lines).encode())
    assert dict(kf.open("text", kind="token-vector")) == words
    assert dict(kf.load_ark("cat text |", kind="token-vector")) == words


def test_a_carriage_return_within_a_list(kaldi):
    Path("a.wav").write_bytes(wav())
    Path("wav.scp").write_bytes(b"r\ra.wav\n")
    Path("segments").write_bytes(b"u r\r0 0.004\n")
    cut = kaldi("extract-segments", "--min-segment-length=0", "scp:wav.scp", "segments", "ark:-")
    assert_same(kf.load_scp("wav.scp", segments="segments"), dict(parse(cut)))


def test_an_rspecifier_with_no_name_is_standard_input():
    data = ark_bytes({"k": np.int32([1])})
    assert command("convert", "ark:", "ark:-", stdin=data)[0] == data


def test_kaldi_reads_past_a_copied_empty_compressed_matrix(kaldi, cli):
    cli("convert", CORPUS / "cm_empty_mid.ark", "a.ark", "--verify")
    keys = kaldi("feat-to-len", "ark:a.ark", "ark,t:-").decode().split()[::2]
    assert keys == list(kf.open(CORPUS / "cm_empty_mid.ark"))
