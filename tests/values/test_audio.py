import io
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, need, parse

import kaldiio_fast as kf

AFTER = ark_bytes({"after": np.int32([1])})


def sound_bytes(samples, **settings):
    data = io.BytesIO()
    need("soundfile").write(data, samples, 16000, **settings)
    return data.getvalue()


def check_alone_and_in_an_archive(data, wanted):
    Path("sound").write_bytes(data)
    assert_same(kf.load_mat("sound"), wanted)
    assert_same(kf.load_mat("cat sound |"), wanted)
    assert_same(kf.load_mat("sound[3:9]"), (wanted[0], wanted[1][3:10]))
    assert_same(parse(b"k " + data + AFTER), [("k", wanted), ("after", np.int32([1]))])


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RIFX"])
@pytest.mark.parametrize(
    "subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
)
def test_wav_encodings_match_libsndfile(rng, subtype, container, channels):
    settings = {"format": "WAV", "endian": "BIG"} if container == "RIFX" else {"format": container}
    data = sound_bytes(rng.uniform(-1, 1, (3001, *channels)) ** 5, subtype=subtype, **settings)
    dtype = "int16" if subtype in ("PCM_16", "ULAW", "ALAW") else "float64"
    check_alone_and_in_an_archive(data, need("soundfile").read(io.BytesIO(data), dtype=dtype)[::-1])


def test_adpcm_goes_through_soundfile(rng):
    data = sound_bytes(rng.uniform(-1, 1, 3000), format="WAV", subtype="IMA_ADPCM")
    check_alone_and_in_an_archive(data, need("soundfile").read(io.BytesIO(data))[::-1])


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize("streamed", [False, True])
def test_flac_does_not_swallow_later_records(rng, subtype, channels, streamed):
    tone = np.sin(np.arange(20_000) / 9)[:, None] / 2 + rng.normal(0, 0.01, (20_000, channels))
    noise = rng.uniform(-1, 1, (9000, channels))
    coarse = np.round(tone * 16) / 16
    data = sound_bytes(np.vstack([tone, 0 * tone, noise, coarse]), format="FLAC", subtype=subtype)
    wanted = need("soundfile").read(io.BytesIO(data))[::-1]
    if streamed:
        data = data[:22] + bytes(4) + data[26:]
    check_alone_and_in_an_archive(data, wanted)
    Path("cut").write_bytes(data[:-100])
    with pytest.raises(kf.FormatError):
        kf.load_mat("cut")


WAV = ark_bytes({"k": (8000, np.arange(20, dtype=np.int16))})[2:]


def with_sizes(riff, data):
    return WAV[:4] + struct.pack("<I", riff) + WAV[8:40] + struct.pack("<I", data) + WAV[44:]


@pytest.mark.parametrize("sizes", [(0, 40), (36, 0), (2**32 - 1,) * 2, (0x7FFFF024, 0x7FFFF000)])
def test_streamed_headers(sizes):
    Path("a.wav").write_bytes(with_sizes(*sizes))
    Path("wav.scp").write_text("file a.wav\npipe cat a.wav |\n")
    for value in (kf.load_mat("cat a.wav |"), *kf.open("wav.scp").values()):
        assert_same(value, (8000, np.arange(20, dtype=np.int16)))


def test_a_streamed_header_cannot_swallow_the_next_wave():
    with pytest.raises(kf.FormatError, match="no length"):
        parse(b"a " + with_sizes(2**32 - 1, 2**32 - 1) + b"b " + WAV)


@pytest.mark.parametrize("pad", [b"", b"\0"])
def test_odd_chunks_with_or_without_padding(pad):
    chunk = b"LIST\3\0\0\0abc" + pad
    body = b"WAVE" + WAV[12:36] + chunk + WAV[36:] + chunk
    data = b"RIFF" + struct.pack("<I", len(body)) + body
    check_alone_and_in_an_archive(data, (8000, np.arange(20, dtype=np.int16)))


def test_empty_and_8_bit_waves_in_an_archive():
    records = {"a": (8000, np.int16([])), "b": (8000, np.uint8([0, 128, 255])), "c": np.int32([1])}
    assert_same(dict(parse(ark_bytes(records))), records)


@pytest.mark.parametrize(
    "read",
    [
        lambda: kf.load_mat("a.wav"),
        lambda: kf.load_mat("cat a.wav |"),
        lambda: kf.wavio.read_wav("a.wav"),
        lambda: kf.load_scp("wav.scp")["a"],
        lambda: dict(kf.load_scp_sequential("wav.scp"))["a"],
        lambda: dict(kf.ReadHelper("scp:wav.scp"))["a"],
    ],
)
def test_kaldiios_names_give_what_there_is_of_a_cut_wav(read):
    Path("a.wav").write_bytes(WAV[:-3])
    Path("wav.scp").write_text("a a.wav\n")
    with pytest.warns(UserWarning, match=r"a\.wav.*cut short"):
        assert_same(read(), (8000, np.arange(18, dtype=np.int16)))


@pytest.mark.parametrize("shape", [(1, 9), (2, 400), (1, 32000), (6, 70000)])
@pytest.mark.parametrize("function", [None, "soundfile"])
def test_audio_with_its_channels_first_is_refused(shape, function):
    with pytest.raises(kf.FormatError, match=r"samples\.T"):
        ark_bytes({"a": (8000, np.ones(shape, np.int16))}, write_function=function)


def test_few_samples_of_several_channels_are_stored():
    shapes = [(1, 2), (0, 16), (3, 8), (64, 64)]
    records = {f"k{n}": (8000, np.ones(shape, np.int16)) for n, shape in enumerate(shapes)}
    assert_same(dict(parse(ark_bytes(records))), records)


@pytest.mark.parametrize("function", ["soundfile", "SoundFile_FLAC"])
def test_audio_records(function):
    need("soundfile")
    samples = np.int16([0, 16384, -32768])
    data = ark_bytes({"a": (8000, samples), "b": (samples, 8000)}, write_function=function)
    assert data.startswith(b"a AUDIO") and (b"fLaC" in data) == function.endswith("FLAC")
    assert_same(dict(parse(data)), dict.fromkeys("ab", (8000, samples / 32768)))


@pytest.fixture
def recording():
    samples = np.arange(16000, dtype=np.int16).reshape(8000, 2)
    kf.wavio.write_wav("a.wav", 8000, samples)
    Path("wav.scp").write_text("file a.wav\npipe echo >> runs; cat a.wav |\n")
    return samples


@pytest.mark.parametrize("name", ["file", "pipe"])
@pytest.mark.filterwarnings("ignore:.*key '(late|none)'. the span")
def test_segments(recording, name):
    lines = ["b {} 0.29 0.57", "a {}\t0.5 -1", "", "late {} 0.9 7", "none {} 2 3", "one {} 0 0.1 1"]
    Path("segments").write_text("\r\n".join(line.format(name) for line in lines))
    cuts = {
        "b": recording[2320:4560],
        "a": recording[4000:],
        "late": recording[7200:],
        "none": recording[:0],
        "one": recording[:800, 1],
    }
    wanted = {key: (8000, samples) for key, samples in cuts.items()}
    assert_same(dict(kf.ReadHelper("scp:wav.scp", segments="segments")), wanted)
    assert name == "file" or Path("runs").read_text() == "\n"
    table = kf.load_scp("wav.scp", segments="segments")
    assert_same(table, wanted)
    assert_same(dict(table.generator()), wanted)
    assert_same(dict(kf.load_scp_sequential("wav.scp", segments="segments")), wanted)


@pytest.mark.parametrize(
    "line",
    [
        "u file 0",
        "u other 0 1",
        "u file 1 0.5",
        "u file 0,5 1",
        "u",
        "u file 0 1_0",
        "u file 0_0 1",
        "u file 0 1 0_0",
    ],
)
def test_bad_segments(recording, line):
    with pytest.raises(kf.FormatError, match="line 2, key 'u'") as caught:
        kf.load_scp("wav.scp", segments=io.StringIO(f"ok file 0 1\n{line}\n"))
    assert isinstance(caught.value, RuntimeError)


def test_an_empty_wave_read_from_a_pipe_leaves_the_next_record():
    kf.save_ark("a.ark", {"e": (8000, np.int16([])), "after": np.int32([1])})
    with kf.open_like_kaldi("cat a.ark |", "rb") as pipe:
        kf.matio.read_token(pipe)
        assert len(kf.matio.read_kaldi(pipe)[1]) == 0 and pipe.read() == AFTER
