"""Decides what a file is: by its first bytes, or failing that by its name.

The rules are set here and run in the core, so that workers and Python come to the same answer.
"""

from __future__ import annotations

import codecs
import functools
import re

from .._core import ByteStream, add_format_rule, format_name_of
from ..errors import FormatError
from ..storage import compression
from ..values.options import ReadOptions
from .ark import OBJECT_START, looks_like_kaldis
from .base import FileFormat, RecordReader, bare_name
from .registry import ARK, FORMATS, format_named_by
from .scpx import is_compiled

# How a Kaldi object or a sound file starts, where an archive has a key.
_KEYLESS = re.compile(
    rb"\0B|(\xef\xbb\xbf)?\s*\[[\s\]\d.+-]|RI?F(F|X|64)....WAVE|fLaC[\0\x80]|OggS\0|NIST_1A\s"
    rb"|FORM....AIF|ID3[\2-\4]",
    re.DOTALL,
)


def _is_named(candidate: FileFormat, head: bytes, path: str) -> bool:
    """Kaldi's files go under any name."""
    return format_named_by(path) is candidate and not looks_like_kaldis(head)


def _set_rules() -> None:
    for signature in compression.SIGNATURES:
        add_format_rule("compressed", signature=signature)
    add_format_rule("compressed", signature=b"x", suffix=compression.ZLIB_SUFFIX.encode())
    for found in FORMATS.values():
        for mark in found.signatures:
            add_format_rule(found.name, **mark._asdict())
    for found in FORMATS.values():
        for suffix in found.suffixes if found is not ARK else ():
            confirm = functools.partial(_is_named, found)
            add_format_rule(found.name, suffix=suffix.encode(), confirm=confirm)


_set_rules()


def format_of(stream: ByteStream, options: ReadOptions) -> FileFormat:
    """The stream must be unpacked."""
    return FORMATS[format_name_of(stream, options.formats.format)]


def is_keyless(stream: ByteStream, options: ReadOptions) -> bool:
    """Whether an unpacked stream is one Kaldi object or sound, and no table."""
    return bool(_KEYLESS.match(stream.peek(64))) and format_of(stream, options) is ARK


def is_scp(stream: ByteStream, options: ReadOptions) -> bool:
    """Whether an unpacked stream is a list of locations, where no specifier has said."""
    if is_compiled(stream):
        return True
    words = reversed(bare_name(stream.path or "").split(".")[1:])
    named = next((word for word in words if word in ("scp", "ark")), None)
    if options.formats.format:  # which is then that of the files in the scp
        return named == "scp"
    if format_of(stream, options) is not ARK:
        return False
    return named == "scp" if named else _starts_with_location(stream, options.kind or "")


def _starts_with_location(stream: ByteStream, kind: str) -> bool:
    head = text = b""
    while len(head) < 1 << 16 and b"\0" not in text and b"\n" not in text:
        longer = stream.peek(len(head) + (1 if stream.live else 1 << 12))
        if longer == head:
            break
        head, text = longer, longer.removeprefix(codecs.BOM_UTF8).lstrip()
    if kind.startswith("token") or b"\0" in text.partition(b"\n")[0]:
        return False
    return bool(re.match(rb"\S+[ \t]+(?!%s)\S" % OBJECT_START, text))


def open_reader(stream: ByteStream, options: ReadOptions) -> RecordReader:
    """Closing the reader's `stream` closes the one given, and so does a failure here."""
    stream = compression.unpacked(stream)
    try:
        found = format_of(stream, options)
        if options.companion and options.companion not in found.read_options:
            raise FormatError(f"the {found.name} format holds no {options.companion}", stream.name)
        return found.reader(found, stream, options)
    except BaseException:
        stream.close()
        raise
