"""Audio other than plain WAV, which libsndfile decodes: all of it, some rows, or its header."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError
from ..importing import import_extra
from ..threads import cached_property
from .decoder import HeldRecording
from .wav import Audio, decode_plain_wav

_FLAC_TOTAL = slice(18, 26)  # its low 36 bits count the samples
_BLOCK_FRAMES = 1 << 20
_AS_INT16 = ("PCM_16", "ULAW", "ALAW")
_LEAST_PLACEHOLDER = 0x7E000000  # programs that write to a pipe claim this size, or more
_AU_HEADER = 24
_LONGEST_HEADER = 4096
_LONGEST_OGG_PAGE = 65307
_LONGEST_VORBIS_BLOCK = 8192
# After a seek, MP3 and Opus give slightly other samples than they do from the start.
_SEEKS_EXACTLY = re.compile(r"PCM_|FLOAT|DOUBLE|[UA]LAW|(IMA|MS)_ADPCM|ALAC|VORBIS")


class Data(Protocol):
    """Bytes, or a record whose bytes are fetched as they are asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> bytes: ...


class _File(io.RawIOBase):
    """An error cannot pass through libsndfile, so it is kept in `error`."""

    def __init__(self, data: Data, start: int, head: bytes) -> None:
        self._data, self._start, self._head, self._at = data, start, head, 0
        self.error: BaseException | None = None

    def take_error(self) -> BaseException:
        error, self.error = self.error, None
        assert error
        return error

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max((0, self._at, len(self._data) - self._start)[whence] + offset, 0)
        return self._at

    def readinto(self, out: Any) -> int:
        try:
            found = self._head[self._at : self._at + len(out)]
            at = self._start + self._at
            found += self._data[at + len(found) : at + len(out)]
        except BaseException as error:
            self.error, found = self.error or error, b""
        out[: len(found)] = found
        self._at += len(found)
        return len(found)


class SoundFile:
    """`sort` names a whole file that is neither WAV nor plain FLAC. `settings` go to soundfile.

    `flac_samples` counts those of a FLAC stream. With `to_be_scaled`, any type that holds the
    samples exactly will do. `held` keeps a recording that cannot be read by parts.
    """

    def __init__(
        self,
        data: Data,
        sort: str | None,
        flac_samples: int,
        settings: dict[str, Any],
        to_be_scaled: bool,
        held: Callable[[], HeldRecording] | None = None,
    ) -> None:
        self._data, self._name, self._held = data, sort or "audio other than WAV", held
        if sort:
            _check_header(data, sort)
        self._soundfile = import_extra("soundfile", f"Reading {self._name}")
        head, start = b"", _tag_size(data[:10])
        if flac_samples:  # an encoder that wrote to a pipe could not go back to fill this in
            facts = int.from_bytes(data[_FLAC_TOTAL], "big") >> 36 << 36 | flac_samples
            head = data[: _FLAC_TOTAL.start] + facts.to_bytes(8, "big")
        self._file = _File(data, start, head)
        sound = self._sound = self._call(self._soundfile.SoundFile, self._file)
        self.rate, self._moved = int(sound.samplerate), False
        self._seeks = sound.seekable() and _SEEKS_EXACTLY.match(sound.subtype)
        like_wav = sort and sound.format != "FLAC"
        as_int16 = sound.subtype in _AS_INT16 and (like_wav or to_be_scaled)
        self._settings = {"dtype": "int16", **settings} if as_int16 else settings
        if sort and not sound.frames and len(data) > _LONGEST_HEADER:
            raise _written_to_a_pipe(sort)

    def __enter__(self) -> SoundFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._sound.close()

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except self._soundfile.SoundFileError as error:
            reason = getattr(error, "error_string", error)
            raise FormatError(f"the {self._name} cannot be decoded: {reason}") from None
        finally:
            if self._file.error:
                raise self._file.take_error()

    def _rewind(self) -> None:
        """A seek to the start would leave the decoder in another state."""
        if self._moved:
            self._sound.close()
            self._file.seek(0)
            self._sound = self._call(self._soundfile.SoundFile, self._file)
        self._moved = True

    def _take(self, count: int) -> NDArray[Any]:
        """Memory follows the samples that come, since the header's length is only a claim."""
        most, blocks = _BLOCK_FRAMES // self._sound.channels, []
        while True:
            blocks.append(self._call(self._sound.read, min(count, most), **self._settings))
            count -= len(blocks[-1])
            if not count or len(blocks[-1]) < most:
                joined: NDArray[Any] = np.concatenate(blocks) if blocks[1:] else blocks[0]
                return joined

    def read_all(self) -> NDArray[Any]:
        self._rewind()
        samples, claimed = self._take(2**62), self._sound.frames
        if len(samples) < claimed and self._sound.format != "MP3":  # where it is an estimate
            raise FormatError(f"cut short: {len(samples)} of {claimed} samples are there")
        return samples

    @cached_property
    def shape(self) -> tuple[int, ...]:
        count, channels = self._sound.frames, self._sound.channels
        if self._held and not self._seeks and (known := self._held().length):
            count = known
        elif count >= 2**62 or (self._sound.format == "MP3" and not self._has_last_sample(count)):
            count = len(self._whole())
        return (count,) if channels == 1 else (count, channels)

    def _has_last_sample(self, count: int) -> bool:
        self._rewind()
        try:
            return self._sound.seek(count - 1) == count - 1 and len(self._sound.read(2)) == 1
        except self._soundfile.SoundFileError:
            return False

    def _whole(self) -> NDArray[Any]:
        if self._held is None:
            return self.read_all()
        samples: NDArray[Any] = self._held().get(lambda: (self.rate, self.read_all()))[1]
        return samples

    def read(self, rows: slice) -> NDArray[Any]:
        """`rows` is a run within `shape`."""
        if not rows.stop:
            return np.empty((0, *self.shape[1:]), self._settings.get("dtype", "float64"))
        if self._held and not self._seeks:
            return self._whole()[rows].copy()
        self._rewind()
        if first := min(rows.start, self._last_safe_seek()) if self._seeks else 0:
            self._call(self._sound.seek, first)
        samples = self._take(rows.stop - first)
        if first + len(samples) < rows.stop:
            there = f"{first + len(samples)} of {self.shape[0]}"
            raise FormatError(f"cut short: {there} samples are there")
        return samples[rows.start - first :].copy() if first < rows.start else samples

    def _last_safe_seek(self) -> int:
        """Within the last page of Vorbis, libsndfile lands on other samples than it was told to."""
        if self._sound.subtype != "VORBIS":
            return self.shape[0]
        tail = self._data[-2 * _LONGEST_OGG_PAGE :]
        pages = [page.start() for page in re.finditer(b"OggS\0", tail)][-2:]
        ends = [int.from_bytes(tail[at + 6 : at + 14], "little", signed=True) for at in pages]
        if len(ends) < 2 or not 0 <= ends[0] <= ends[1]:
            return 0
        return max(self.shape[0] - (ends[1] - ends[0]) - 2 * _LONGEST_VORBIS_BLOCK, 0)


def decode_sound(
    data: bytes, sort: str | None, flac_samples: int, settings: dict[str, Any], to_be_scaled: bool
) -> Audio:
    if not (sort or settings) and (audio := decode_plain_wav(data)):
        return audio
    with SoundFile(data, sort, flac_samples, settings, to_be_scaled) as sound:
        return sound.rate, sound.read_all()


def _written_to_a_pipe(sort: str) -> FormatError:
    """A writer that cannot go back leaves a length of zero, or writes its header again."""
    return FormatError(f"the {sort} was written to a pipe, so its header gives no length")


def _check_header(data: Data, sort: str) -> None:
    head = data[: 16 * _LONGEST_HEADER]
    if head.startswith(b"NIST") and b"embedded-shorten" in head[:1024]:
        raise FormatError(
            f"this is {sort} compressed by Shorten; read it through 'sph2pipe -f wav FILE |'"
        )
    if head.startswith(b".snd") and int.from_bytes(head[4:8], "big") < _AU_HEADER:
        # After a seek, libsndfile would give the header's bytes as samples.
        raise FormatError(f"the {sort} is damaged: its samples start inside its header")
    if len(data) < (claimed := _claimed_size(data, head)) < _LEAST_PLACEHOLDER:
        raise FormatError(f"cut short: the {sort} has {len(data)} of its {claimed} bytes")
    if head.startswith((b"riff", b"caff")) and head[:8] in head[8 : 2 * _LONGEST_HEADER]:
        raise _written_to_a_pipe(sort)


def _claimed_size(data: Data, head: bytes) -> int:
    """libsndfile gives what there is of a cut file, without a word."""
    if head.startswith(b"NIST"):
        fields = dict(re.findall(rb"(\w+) -\w+ (\d{1,18})\n", head[:1024]))
        sizes = (fields.get(n, 0) for n in (b"sample_count", b"channel_count", b"sample_n_bytes"))
        return 1024 + math.prod(map(int, sizes))
    if head.startswith(b"OggS"):
        tail = data[-_LONGEST_OGG_PAGE:]
        table = tail.rfind(b"OggS\0") + 27  # the last page's sizes follow their count
        count = sum(tail[table - 1 : table])
        return len(data) - len(tail) + table + count + sum(tail[table : table + count])
    if head.startswith(b".snd"):
        return int.from_bytes(head[4:8], "big") + int.from_bytes(head[8:12], "big")
    if head.startswith(b"caff"):  # its size counts four more bytes before the samples
        head = head if b"data\0\0\0" in head[:-12] else data[:]
        at = head.find(b"data\0\0\0") + 12
        return at + int.from_bytes(head[at - 8 : at], "big") if at > 12 else 0
    sizes_after_tag = {
        b"FORM": int.from_bytes(head[4:8], "big") + 7,  # a last pad byte may be missing
        b"RF64": int.from_bytes(head[20:28], "little") + 7,
        b"riff": int.from_bytes(head[16:24], "little") - 7,
    }
    return sizes_after_tag.get(head[:4], 0)


def _tag_size(head: bytes) -> int:
    """An ID3 tag gives its size in four bytes of seven bits, and may have a footer."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    size = sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))
    return size + (20 if head[5] & 0x10 else 10)
