"""Targets for the files whose lines or rows are a key and something about it."""

import contextlib
import io
import math
import os
import re
import shutil
from pathlib import Path

import numpy as np

import kaldiio_fast as kf
from kaldiio_fast import _core
from kaldiio_fast.errors import NoSuchChannel
from kaldiio_fast.remote.urls import FetchedListPolicy
from kaldiio_fast.scpx.format import read_head
from kaldiio_fast.storage.compression import lines_of
from kaldiio_fast.storage.names import parse_specifier
from kaldiio_fast.table.table import reader_of

from .checks import decoder_for, in_memory, look_up, plain, read_archive, refusals, some, written
from .sealing import seal_scpx

FROZEN_LISTS = Path(__file__).parent.parent / "data" / "scpx-v1"
_RATE, _SAMPLES = 10, np.arange(80, dtype=np.int16).reshape(40, 2)
_COMMA_LABELS = decoder_for(format="comma-labels")
_MOST_NUMBER = 2**31 - 1


def _pass_the_policy(path):
    """Only names are compared. Nothing is fetched."""
    with contextlib.suppress(kf.FormatError):
        admitted = FetchedListPolicy("s3://bucket/train").admit(path)
        assert admitted.startswith("s3://bucket/") and ".." not in admitted.split("/")
        assert not admitted.rstrip().endswith("|")


def _index_like_lines(data):
    """The index takes a short way through lines that are alike. It must not matter."""
    builder, plain_builder = _core.KeyIndexBuilder(), _core.KeyIndexBuilder()
    builder.add_lines(lines_of(in_memory(data)), True)
    for key, location in lines_of(in_memory(data)):
        plain_builder.add_location(key, location)
    assert _locations(builder.build()) == _locations(plain_builder.build())


def _locations(index):
    return [(key, index.location_at(index.find(key))) for key in index]


def scp(data):
    _pass_the_policy(data.decode("latin-1"))
    with contextlib.suppress(ValueError):
        parse_specifier(data.decode("latin-1"))
    if not os.path.exists("m.ark"):
        kf.save_ark("m.ark", {"m": np.ones((9, 4), np.float32), "w": (10, np.ones(40, np.int16))})
        Path("m.scp").write_text("m m.ark:2\nw m.ark:163\n")
    if data.startswith((b"\x1f\x8b", b"BZh")):
        return  # what it unpacks to could name any file
    data = data.replace(b"/", b"_")
    with refusals():
        for _, location in lines_of(in_memory(data)):
            _core.split_location(location)
    ways = [
        lambda: dict(kf.ReadHelper("scp,p:a.scp")),
        lambda: dict(kf.load_scp("a.scp", separator=",")),
        lambda: dict(kf.load_scp("m.scp", segments="a.scp")),
        lambda: look_up(kf.open("scp:a.scp")),
        lambda: look_up(kf.open(written("a.csv", data), format="comma-labels")),
        lambda: list(read_archive(in_memory(data), _COMMA_LABELS)),
        lambda: _index_like_lines(data),
    ]
    for read in some(ways, data):
        written("a.scp", data)
        with refusals(), contextlib.suppress(OSError):  # it names files that are not there
            read()


class _Far(_core.ByteSource):
    def __init__(self, data):
        super().__init__(len(data), shared=True)
        self._file = io.BytesIO(data)

    def read_at(self, offset, out, needed):
        self._file.seek(offset)
        return self._file.readinto(out)


def _locate_only(data):
    """Through cached pages, as for a fetched list. No file that it names is opened."""
    header, files = read_head(in_memory(data))
    pages, folder = _core.Pages(_Far(data), len(data), None), "s3://bucket/train"
    index = _core.index_over(
        _core.CompiledList(pages, "far", header, folder, files, (), FetchedListPolicy(folder))
    )
    for position in range(len(index)):
        with refusals():
            key = index.key_at(position)
            assert (found := index.find(key)) < 0 or index.key_at(found) == key
            index.location_at(position)


def scpx(data):
    """The checks are mended, as they would stop nearly every change at once."""
    for sealed in some([data, seal_scpx(data)], data):
        with refusals():
            _locate_only(sealed)
    if not os.path.exists("all.scpx"):
        shutil.copytree(FROZEN_LISTS, ".", dirs_exist_ok=True)
    data = seal_scpx(data.replace(b"/", b"_"))  # it could name any file

    def by_key(table):
        for key in ["nobody", *table]:
            with refusals():
                if key in table:
                    assert table.key_at(reader_of(table).index.find(key)) == key
        look_up(table)
        table.lengths()

    ways = [
        lambda: by_key(kf.open("a.scpx")),
        lambda: by_key(kf.open(io.BytesIO(data))),
        lambda: by_key(kf.open("scp,p:a.scpx")),
        lambda: dict(kf.ReadHelper("scp,p:a.scpx")),
    ]
    for read in some(ways, data):
        written("a.scpx", data)
        with refusals(), contextlib.suppress(OSError):  # it names files that are not there
            read()


def _text(word):
    return word.decode("utf-8", "surrogateescape")


def _rows_of(data):
    """Each line's words, or None where the bytes are more than plain lines."""
    data = data.replace(b"\r\n", b"\n")
    if re.search(rb"[\0-\x08\r]|^(\xff\xfe|\xfe\xff|BZh|\x1f)", data):
        return None
    lines = (line.removeprefix(b"\xef\xbb\xbf").split() for line in data.split(b"\n"))
    return [[_text(word) for word in line] for line in lines if line]


def _one_word_each(rows):
    """Raises ValueError, as each of these models does for a file that must be refused."""
    if len(found := dict(rows)) < len(rows):
        raise ValueError("a key is repeated")
    return found


def _numbers(rows):
    found = _one_word_each(rows)
    if not all(word.isascii() and word.isdigit() and len(word) <= 10 for word in found.values()):
        raise ValueError("no number")
    if any(int(word) > _MOST_NUMBER for word in found.values()):
        raise ValueError("no int32")
    return {key: int(word) for key, word in found.items()}


def _read_text(folder):
    tokens = folder.tokens({"one": 1, "two": 2}, unk=9)
    return dict(folder.text), {key: tokens[key].tolist() for key in folder.text}


def _model_text(rows):
    text = _one_word_each([(key, " ".join(words)) for key, *words in rows])
    spoken = [word for _, *words in rows for word in words]
    unknown = sum(word not in ("one", "two") for word in spoken)
    if spoken and (unknown == len(spoken) or 2 * unknown > len(spoken) >= 10):
        raise ValueError("most words are unknown")
    if any(space in key for key in text for space in "\xa0\u3000"):
        raise ValueError("a key holds a wide space")
    return text, {key: [{"one": 1, "two": 2}.get(w, 9) for w in words] for key, *words in rows}


def _read_speakers(folder):
    return dict(folder.utt2spk), dict(folder.speaker_ids)


def _model_speakers(rows):
    speakers = _one_word_each(rows)
    names = sorted(set(speakers.values()), key=lambda name: name.encode("utf-8", "surrogateescape"))
    return speakers, {key: names.index(name) for key, name in speakers.items()}


def _read_symbols(folder):
    written("data/text", b"a one two\nb\n")
    return folder.tokens("data/words.txt")["a"].tolist()


def _model_symbols(rows):
    symbols = _numbers(rows)
    return [symbols["one"], symbols["two"]]


def _read_lengths(folder):
    return folder.feats.lengths().tolist()


def _model_lengths(rows):
    lengths = _numbers(rows)
    a, b = lengths["a"], lengths["b"]
    if a not in (0, 3) or (a == 0 and b not in (0, 2)):
        raise ValueError("the first length above zero is not the header's")
    return [a, b] if a or b else [3, 2]  # headers are read instead if no length is above zero


def _read_segments(folder):
    found = {}
    for key in folder.audio:
        try:
            found[key] = plain(folder.audio[key][1])
        except (NoSuchChannel, kf.FormatError):
            found[key] = "no such audio"
    return found


def _model_segments(rows):
    found, spans = {}, {}
    for key, recording, *span in rows:
        start, end, *channel = (word.encode("ascii") for word in span)
        start, end, channel = float(start), float(end), [*map(int, channel)]
        if recording != "w" or channel[1:] or min(channel, default=0) < 0:
            raise ValueError("no recording or channel")
        if not (0 <= start < math.inf and (start <= end or end == -1)) or "_" in "".join(span):
            raise ValueError("no span")
        if spans.setdefault(key, (start, end, channel)) != (start, end, channel):
            raise ValueError("a key has two spans")
        first, last = (int(min(time * _RATE + 0.5, 99)) for time in (start, 9 if end < 0 else end))
        try:
            found[key] = plain(_SAMPLES[(slice(first, last), *(min(c, 2) for c in channel))])
        except IndexError:
            found[key] = "no such audio"
        reached = min(last, len(_SAMPLES))
        if first >= reached or end > reached / _RATE + 0.5:
            found[key] = "no such audio"
    return found


DATA_FILES = {
    "text": (_read_text, _model_text),
    "utt2spk": (_read_speakers, _model_speakers),
    "words.txt": (_read_symbols, _model_symbols),
    "utt2num_frames": (_read_lengths, _model_lengths),
    "segments": (_read_segments, _model_segments),
}


def data_dir(data):
    """The first byte chooses the file. What is read of it is what a plain model says."""
    if not os.path.exists("data"):
        os.mkdir("data")
        kf.save_ark("f.ark", {"a": np.ones((3, 2)), "b": np.ones((2, 2))}, scp="data/feats.scp")
        kf.save_ark("w.ark", {"w": (_RATE, _SAMPLES)}, scp="data/wav.scp")
    name, data = [*DATA_FILES][sum(data[:1]) % len(DATA_FILES)], data[1:]
    read, model = DATA_FILES[name]
    written(f"data/{name}", data)
    try:
        found = read(kf.DataDir("data"))
    except kf.FormatError as error:
        assert error.path, error
        if "not a table of keys" in error.reason:
            return
        found = None
    if (rows := _rows_of(data)) is not None:
        try:
            wanted = model(rows)
        except (ValueError, KeyError):
            wanted = None
        assert found == wanted
