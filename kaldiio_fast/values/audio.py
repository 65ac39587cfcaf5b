"""Writes WAV files, and leaves other sound formats to the soundfile package."""

from __future__ import annotations

import io
import math
import numbers
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError
from ..importing import import_extra

_FLAC_TOTAL = slice(18, 26)  # its low 36 bits count the samples
_BLOCK_FRAMES = 1 << 20
_AS_INT16 = ("PCM_16", "ULAW", "ALAW")
_LEAST_PLACEHOLDER = 0x7E000000  # programs that write to a pipe claim this size, or more
_LONGEST_HEADER = 4096
_SOX_PLACEHOLDER = 0x7FFFF000
_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")


def decode_sound_file(
    data: bytes, flac_samples: int, settings: dict[str, Any]
) -> tuple[int, NDArray[Any]]:
    if not settings and is_plain_wav(data) and data[22:24] in (b"\1\0", b"\2\0"):
        channels, rate = _WAV_HEADER.unpack_from(data)[5:7]
        samples = np.frombuffer(data, "<i2", offset=_WAV_HEADER.size).astype(np.float64)
        samples *= 1 / 32768  # as libsndfile scales them
        return rate, samples.reshape(-1, 2) if channels == 2 else samples
    if flac_samples:  # an encoder that wrote to a pipe could not go back to fill this in
        facts = int.from_bytes(data[_FLAC_TOTAL], "big") >> 36 << 36 | flac_samples
        data = data[: _FLAC_TOTAL.start] + facts.to_bytes(8, "big") + data[_FLAC_TOTAL.stop :]
    return _decode(data, "audio other than WAV", settings, like_wav=False)


def decode_foreign_sound(
    data: bytes, name: str, settings: dict[str, Any]
) -> tuple[int, NDArray[Any]]:
    """For a whole file that is neither WAV nor plain FLAC. `name` says what it is."""
    if data.startswith(b"NIST") and b"embedded-shorten" in data[:1024]:
        raise FormatError(
            f"this is {name} compressed by Shorten; read it through 'sph2pipe -f wav FILE |'"
        )
    if len(data) < (claimed := _claimed_size(data)) < _LEAST_PLACEHOLDER:
        raise FormatError(f"cut short: the {name} has {len(data)} of its {claimed} bytes")
    rate, samples = _decode(data, name, settings, like_wav=True)
    # A writer that cannot go back leaves a length of zero, or writes its header again.
    repeated = data.startswith((b"riff", b"caff")) and data[:8] in data[8 : 2 * _LONGEST_HEADER]
    if repeated or (not len(samples) and len(data) > _LONGEST_HEADER):
        raise FormatError(f"the {name} was written to a pipe, so its header gives no length")
    return rate, samples


def _claimed_size(data: bytes) -> int:
    """libsndfile gives what there is of a cut file, without a word."""
    if data.startswith(b"NIST"):
        fields = dict(re.findall(rb"(\w+) -\w+ (\d{1,18})\n", data[:1024]))
        sizes = (fields.get(n, 0) for n in (b"sample_count", b"channel_count", b"sample_n_bytes"))
        return 1024 + math.prod(map(int, sizes))
    if data.startswith(b"OggS"):
        table = data.rfind(b"OggS\0") + 27  # the last page's sizes follow their count
        count = sum(data[table - 1 : table])
        return table + count + sum(data[table : table + count])
    if data.startswith(b".snd"):
        return int.from_bytes(data[4:8], "big") + int.from_bytes(data[8:12], "big")
    if data.startswith(b"caff"):  # its size counts four more bytes before the samples
        at = data.find(b"data\0\0\0") + 12
        return at + int.from_bytes(data[at - 8 : at], "big") if at > 12 else 0
    sizes_after_tag = {
        b"FORM": int.from_bytes(data[4:8], "big") + 7,  # a last pad byte may be missing
        b"RF64": int.from_bytes(data[20:28], "little") + 7,
        b"riff": int.from_bytes(data[16:24], "little") - 7,
    }
    return sizes_after_tag.get(data[:4], 0)


def _decode(
    data: bytes, name: str, settings: dict[str, Any], like_wav: bool
) -> tuple[int, NDArray[Any]]:
    soundfile = import_extra("soundfile", f"Reading {name}")
    try:
        with soundfile.SoundFile(io.BytesIO(_without_tag(data))) as sound:
            if like_wav and sound.subtype in _AS_INT16 and sound.format != "FLAC":
                settings = {"dtype": "int16", **settings}
            frames = _BLOCK_FRAMES // sound.channels  # the header's length is only a claim
            blocks = [sound.read(frames, **settings)]
            while len(blocks[-1]) == frames:
                blocks.append(sound.read(frames, **settings))
            samples = np.concatenate(blocks) if blocks[1:] else blocks[0]
            if len(samples) < sound.frames and sound.format != "MP3":  # where it is an estimate
                raise FormatError(f"cut short: {len(samples)} of {sound.frames} samples are there")
            return int(sound.samplerate), samples
    except soundfile.SoundFileError as error:
        reason = getattr(error, "error_string", error)
        raise FormatError(f"the {name} cannot be decoded: {reason}") from None


def _without_tag(data: bytes) -> bytes:
    """An ID3 tag gives its size in four bytes of seven bits, and may have a footer."""
    if len(data) < 10 or not data.startswith(b"ID3"):
        return data
    size = sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=True))
    return data[size + (20 if data[5] & 0x10 else 10) :]


def split_audio(value: Any) -> tuple[int, NDArray[Any]]:
    if isinstance(value, (tuple, list)) and len(value) == 2:
        rate, samples = reversed(value) if isinstance(value[0], np.ndarray) else value
        if isinstance(rate, (int, numbers.Real)) and isinstance(samples, np.ndarray):
            if not 0 < float(rate) < 2**31 or not float(rate).is_integer():
                raise FormatError(f"the sample rate {rate} cannot be stored")
            if samples.ndim not in (1, 2):
                raise FormatError("samples have the shape (n,) or (n, channels)")
            return int(float(rate)), samples
    raise FormatError("audio is a pair (rate, samples); other lists and tuples need kind=")


def encode_wav(value: Any) -> list[Any]:
    rate, samples = split_audio(value)
    if samples.dtype.newbyteorder("=") not in (np.int16, np.uint8):
        raise FormatError(
            f"WAV samples are int16 or uint8, not {samples.dtype}; "
            'write_function="soundfile" takes others'
        )
    channels = samples.shape[1] if samples.ndim == 2 else 1
    frame = channels * samples.itemsize
    if not 0 < frame < 2**16 or max(samples.nbytes + 36, rate * frame) >= 0xFFFF0000:
        raise FormatError(
            f"a WAV file cannot hold the shape {samples.shape}, read as (n, channels)"
        )
    header = _wav_header(rate, channels, samples.itemsize, samples.nbytes)
    ordered = np.ascontiguousarray(samples, samples.dtype.newbyteorder("<"))
    return [header, ordered.reshape(-1).view(np.uint8).data]


def _wav_header(rate: int, channels: int, width: int, size: int) -> bytes:
    frame = channels * width
    return _WAV_HEADER.pack(
        *(b"RIFF", 36 + size, b"WAVEfmt ", 16, 1, channels, rate, rate * frame, frame),
        *(8 * width, b"data", size),
    )


def encode_wave_record(value: Any) -> list[Any]:
    """Like `encode_wav`, but avoids the lengths that make Kaldi read on to the archive's end."""
    header, body = encode_wav(value)
    if len(body) == _SOX_PLACEHOLDER:
        raise FormatError("Kaldi takes this wave's exact length to mean that the length is unknown")
    if body:
        return [header, body]
    # Kaldi needs one frame. The "fact" chunk gives the true count, which is 0.
    frame = _WAV_HEADER.unpack(header)[8]
    chunks = header[8:36] + struct.pack(f"<4sII4sI{frame}x", b"fact", 4, 0, b"data", frame)
    return [b"RIFF" + struct.pack("<I", len(chunks)) + chunks]


def is_plain_wav(data: bytes | memoryview) -> bool:
    """Whether this is 16-bit audio just as Kaldi writes it."""
    size = len(data) - _WAV_HEADER.size
    if not 0 < size < _SOX_PLACEHOLDER:
        return False
    channels, rate = _WAV_HEADER.unpack_from(data)[5:7]
    if not 0 < channels < 2**15 or rate * channels >= 2**31 or size % (2 * channels):
        return False
    return data[: _WAV_HEADER.size] == _wav_header(rate, channels, 2, size)


def encode_sound_file(value: Any, settings: dict[str, Any]) -> list[Any]:
    soundfile = import_extra("soundfile", 'write_function="soundfile"')
    rate, samples = split_audio(value)
    mono_pcm = samples.dtype == np.int16 and samples.ndim == 1 and 0 < samples.size < 2**29
    if mono_pcm and settings == {"format": "WAV"}:  # libsndfile writes the same bytes
        return encode_wav(value)
    data = io.BytesIO()
    try:
        soundfile.write(data, samples, rate, **settings)
    except (soundfile.SoundFileError, ValueError) as error:
        raise FormatError(f"the audio cannot be encoded: {error}") from None
    return [data.getvalue()]
