"""Finds records in an ark without walking it from its start: the last, and those after damage.

A pattern only suggests where a record may start. The parser decides.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
from collections.abc import Iterator

from .._core import (
    MARK_SIZE,
    ByteStream,
    StreamReader,
    encode_key,
    listed_records,
    object_at_start,
)
from ..errors import FormatError, located
from ..options import WriteOptions
from ..storage.marks import ends_unfinished, mark_in
from ..values.decoder import Decoder, plain_decoder
from .base import Loss, Record, bytes_at

_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f]")
_BINARY_OBJECT = rb"\0B(?:[FD][MV] |CM[23]? |SM |[\x04\x08])|RIF[FX]|fLaC|PKL|NPY|AUDIO"
_AFTER_KEY = re.compile(rb" (?:%s)" % _BINARY_OBJECT)
_BRACKET_LINE = re.compile(rb"\n[!-~\x80-\xff]+[ \t]+\[")
_ANY_LINE = re.compile(rb"\n[!-~\x80-\xff]+[ \t]")
_HOLDS_ANY_BYTES = re.compile(rb"NPY[\x01-\x08]|\x93NUMPY|PKL\x80| \x80[\x04\x05]\x95|numpy")
_LARGEST_WINDOW, _OVERLAP = 1 << 20, 512


def _entries_from(stream: ByteStream, decoder: Decoder, offset: int) -> Iterator[tuple[str, int]]:
    stream.seek(offset)
    return StreamReader(stream, decoder).entries()


def _late_start(stream: ByteStream) -> int:
    """Return an offset near the end from which the records can perhaps be walked, or 0."""
    start, size, text = stream.size or 0, 1 << 12, True
    while (start := start - size) > 0:
        window = bytes_at(stream, start, size + _OVERLAP)
        text = text and not _NOT_TEXT.search(window)
        if text and (found := _BRACKET_LINE.search(window) or _ANY_LINE.search(window)):
            return start + found.start()
        if not text and (found := _AFTER_KEY.search(window)):
            return start + found.start() - 1
        size = min(2 * size, _LARGEST_WINDOW)
    return 0


def _last_address(stream: ByteStream, decoder: Decoder) -> int:
    """Return the last record's address, or 0. Raise unless the archive ends where that does."""
    if start := _late_start(stream):
        with contextlib.suppress(FormatError):
            return collections.deque(_entries_from(stream, decoder, start), 1)[0][1]
    last = collections.deque(_entries_from(stream, decoder, 0), 1)
    return last[0][1] if last else 0


def _check_byte_order_and_end(stream: ByteStream, kind: str | None, endian: str) -> int:
    """Parse the first record and the last, and return the address of the last."""
    decoder = plain_decoder(kind, endian)
    next(_entries_from(stream, decoder, 0), None)
    return _last_address(stream, decoder)


def _last_address_if_sound(stream: ByteStream, options: WriteOptions) -> int:
    """Do what `_check_byte_order_and_end` does, but allow records of another kind too."""
    try:
        return _check_byte_order_and_end(stream, options.kind, options.endian)
    except FormatError:
        if options.kind is not None:
            with contextlib.suppress(FormatError):
                return _check_byte_order_and_end(stream, None, options.endian)
        raise


def _runs_to_any_end(stream: ByteStream, address: int) -> bool:
    """Whether this is a WAV of unknown length, which would take whatever follows for samples."""
    head = bytes_at(stream, address, 1 << 12)
    if not head.startswith((b"RIFF", b"RIFX")):
        return False
    longer = ByteStream(b"k " + head + bytes(64))
    with contextlib.suppress(FormatError):
        next(_entries_from(longer, plain_decoder(), 0))
        return longer.tell() > len(head) + 32
    return False


def check_ark_can_go_on(stream: ByteStream, options: WriteOptions) -> bytes:
    """Raise unless an ark ends in a whole record of known length, in the writer's byte order.

    Return the line end that its last record lacks, if that is text.
    """
    try:
        address = _last_address_if_sound(stream, options)
    except FormatError as error:
        other = "<" if options.endian == ">" else ">"
        try:
            _last_address_if_sound(stream, options._replace(endian=other))
        except FormatError:
            error.reason += "; nothing can be appended until `kaldiio-fast repair` has mended it"
            raise located(error, stream.name) from None
        reason = f"its records are in the other byte order; append with endian={other!r}"
        raise FormatError(reason, stream.name) from None
    end = stream.tell()
    if _runs_to_any_end(stream, address):
        reason = "its last WAV does not state its length, so nothing can follow; convert it first"
        raise FormatError(reason, stream.name, offset=address)
    tail = bytes_at(stream, max(end - 64, 0), 64)
    if not address or tail.endswith(b"\n") or not _is_text_at(stream, address):
        return b""
    if tail.endswith(b"\r") and b"\n" not in tail:
        reason = "its lines end in CR alone, and a new line's LF would join them into one"
        raise FormatError(f"{reason}; convert it first", stream.name)
    return b"\n"


_Entry = tuple[str, int, int]  # a record's key, its address and its end


def _sound_run(
    stream: ByteStream, decoder: Decoder, offset: int
) -> tuple[list[_Entry], str | None]:
    """Return the records that follow one another from here, and what stopped them early."""
    run: list[_Entry] = []
    try:
        for key, address in _entries_from(stream, decoder, offset):
            encode_key(key)  # stray bytes can pass for a key
            run.append((key, address, stream.tell()))
    except FormatError as error:
        return run, str(located(error, stream.name, offset=stream.tell()))
    return run, None


def _matches(stream: ByteStream, pattern: re.Pattern[bytes], start: int, end: int) -> Iterator[int]:
    size = 1 << 12
    while start < end:
        window = bytes_at(stream, start, min(size + _OVERLAP, end - start))
        yield from (start + m.start() for m in pattern.finditer(window) if m.start() < size)
        start, size = start + size, min(2 * size, _LARGEST_WINDOW)


def _holds_any_bytes(stream: ByteStream, start: int, end: int) -> bool:
    """Whether a NumPy or pickled record starts here, inside which another archive could lie."""
    return any(True for _ in _matches(stream, _HOLDS_ANY_BYTES, start, end))


def _next_record(
    stream: ByteStream, decoder: Decoder, offset: int, text: bool
) -> tuple[int, int] | None:
    """Return where the next sound record is, and where the next key that is certain starts.

    Nothing tells a key from binary data in front of it, so there the record after it is meant.
    """
    for at in _matches(stream, _BRACKET_LINE if text else _AFTER_KEY, offset, stream.size or 0):
        with contextlib.suppress(FormatError, StopIteration):
            next(_entries_from(stream, decoder, at if text else max(at - 1, 0)))
            return at, at if text else stream.tell()
    return None


def _is_text_at(stream: ByteStream, address: int) -> bool:
    return object_at_start(bytes_at(stream, address, 64), False) != "binary"


def _resume(stream: ByteStream, decoder: Decoder, run: list[_Entry], damage: int) -> int | None:
    """Return where to go on. A record that has swallowed the start of others leaves the run."""
    text = not _NOT_TEXT.search(bytes_at(stream, 0, 1 << 12))
    start = damage + 1 if text and not run else damage
    if not text:
        binary = (one for one in reversed(run) if not _is_text_at(stream, one[1]))
        for _, address, end in itertools.islice(binary, 1):
            if not _holds_any_bytes(stream, address, end):
                start = address
    found = _next_record(stream, decoder, start, text)
    if found is None or _holds_any_bytes(stream, damage, found[0]):
        return None
    boundary = found[0] + 1 if text else found[0]  # a text record owns its line end
    while run and run[-1][2] > boundary:
        run.pop()
    return found[1]


def salvage_ark(
    stream: ByteStream, decoder: Decoder, in_runs: bool = False
) -> Iterator[Record | Loss]:
    """Yield the records in which no damage shows, and a Loss for each stretch that is left out."""
    offset: int | None = stream.tell()
    while offset is not None:
        run, reason = _sound_run(stream, decoder, offset)
        damage = run[-1][2] if run else offset
        if reason is None:
            offset = None
        elif mark_in(bytes_at(stream, damage, MARK_SIZE)):
            reason = f"whatever was to follow offset {damage}: its writer never finished"
            offset = None if ends_unfinished(stream) else damage + MARK_SIZE
        else:
            offset = _resume(stream, decoder, run, damage)
            extent = "everything from here on" if offset is None else f"the bytes up to {offset}"
            reason = f"{extent}: {reason}"
        for key, value in listed_records(StreamReader(stream, decoder), run, in_runs):
            is_lost = isinstance(value, FormatError)
            yield Loss(f"the record {key!r}: {value}") if is_lost else (key, value)
        if reason:
            yield Loss(reason)
