"""Writes WAV files, and leaves other sound formats to the soundfile package."""

from __future__ import annotations

import io
import numbers
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError
from ..importing import import_extra

_FLAC_TOTAL = slice(18, 26)  # its low 36 bits count the samples
_BLOCK_FRAMES = 1 << 20


def decode_sound_file(
    data: bytes, flac_samples: int, settings: dict[str, Any]
) -> tuple[int, NDArray[Any]]:
    soundfile = import_extra("soundfile", "Audio other than WAV")
    if flac_samples:  # an encoder that wrote to a pipe could not go back to fill this in
        facts = int.from_bytes(data[_FLAC_TOTAL], "big") >> 36 << 36 | flac_samples
        data = data[: _FLAC_TOTAL.start] + facts.to_bytes(8, "big") + data[_FLAC_TOTAL.stop :]
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            frames = _BLOCK_FRAMES // sound.channels  # the header's length is only a claim
            blocks = [sound.read(frames, **settings)]
            while len(blocks[-1]) == frames:
                blocks.append(sound.read(frames, **settings))
            samples = np.concatenate(blocks)
            if len(samples) < sound.frames and sound.format != "MP3":  # where it is an estimate
                raise FormatError(f"cut short: {len(samples)} of {sound.frames} samples are there")
            return int(sound.samplerate), samples
    except soundfile.SoundFileError as error:
        reason = getattr(error, "error_string", error)
        raise FormatError(f"the audio cannot be decoded: {reason}") from None


def split_audio(value: Any) -> tuple[int, NDArray[Any]]:
    if isinstance(value, (tuple, list)) and len(value) == 2:
        rate, samples = reversed(value) if isinstance(value[0], np.ndarray) else value
        if isinstance(rate, numbers.Real) and isinstance(samples, np.ndarray):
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
    header = struct.pack(
        "<4sI8sIHHIIHH4sI",
        *(b"RIFF", 36 + samples.nbytes, b"WAVEfmt ", 16, 1, channels, rate, rate * frame, frame),
        *(8 * samples.itemsize, b"data", samples.nbytes),
    )
    return [header, samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()]


def encode_sound_file(value: Any, settings: dict[str, Any]) -> bytes:
    soundfile = import_extra("soundfile", 'write_function="soundfile"')
    rate, samples = split_audio(value)
    data = io.BytesIO()
    try:
        soundfile.write(data, samples, rate, **settings)
    except (soundfile.SoundFileError, ValueError) as error:
        raise FormatError(f"the audio cannot be encoded: {error}") from None
    return data.getvalue()
