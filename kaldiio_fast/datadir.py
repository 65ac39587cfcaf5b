"""A Kaldi data directory: its files as tables and mappings that agree on their utterances."""

from __future__ import annotations

import errno
import functools
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from . import stages
from ._core import KeyIndex
from .errors import FormatError, without_secrets
from .storage.access import access_for, using
from .storage.forks import Guard
from .storage.paths import FoundPath, facts_of, is_present, join, resolve
from .storage.urls import is_remote
from .table.lengths import trust_lengths
from .table.opening import expect_root, open_table
from .table.sources import sources_of
from .table.table import Table, reader_behind
from .table.words import Speakers, Symbols, Transcripts
from .values.options import ReadOptions

_Member = TypeVar("_Member")


class _OpenedOnce(Generic[_Member]):
    """A cached property that is made under its directory's lock."""

    def __init__(self, make: Callable[[DataDir], _Member]) -> None:
        self._make, self._name, self.__doc__ = make, make.__name__, make.__doc__

    def __get__(self, data: DataDir | None, _: type | None = None) -> _Member:
        if data is None:
            return self  # type: ignore[return-value]
        with data._guard.lock:
            if self._name not in vars(data):
                with using(data._access):
                    vars(data)[self._name] = self._make(data)
            return vars(data)[self._name]  # type: ignore[no-any-return]


def _require_keys(index: KeyIndex, path: str, wanted: KeyIndex, source: str, what: str) -> None:
    if len(absent := np.flatnonzero(index.find_keys_of(wanted) < 0)):
        more = f", nor are {len(absent) - 1:,} more" if len(absent) > 1 else ""
        reason = f"this {what} of {source} is not here{more}; Kaldi's utils/fix_data_dir.sh keeps "
        raise FormatError(reason + "only what every file has", path, wanted.key_at(absent[0]))


class DataDir:
    """Opens each file on first use, and holds its utterances to those of the first one opened.

    `root` is the recipe's folder, which relative paths in the scp files start from: by default,
    the current one, or `path` if that is a URL. `audio` and `rate` are those of `open`, for
    `.audio`, and so are `storage_options`, `cache` and `cache_bytes`. Threads may share one.
    """

    __module__ = "kaldiio_fast"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        root: str | os.PathLike[str] | None = None,
        audio: DTypeLike | None = None,
        rate: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        self._storage_options = storage_options
        self._access = access_for(storage_options, cache, cache_bytes)
        root = path if root is None and is_remote(path) else root
        self._path, self._root, self._audio, self._rate = resolve(path), resolve(root), audio, rate
        if (facts := None if is_remote(path) else facts_of(self._path)) and facts.regular:
            raise NotADirectoryError(errno.ENOTDIR, "A data directory is a folder", self._path)
        if facts is None and "://" not in self._path:  # other stores need have no folders
            raise FileNotFoundError(errno.ENOENT, "No such data directory", self._path)
        ReadOptions(audio=audio, rate=rate)  # refuses bad ones now
        self._first: KeyIndex | None = None  # the keys of the first file that was opened
        self._first_path = ""
        self._guard = Guard()

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy opens its own files."""
        again = functools.partial(type(self), root=self._root, audio=self._audio, rate=self._rate)
        if self._storage_options is not None:
            again = functools.partial(again, storage_options=self._storage_options)
        if cache := self._access.cache:
            again = functools.partial(again, cache=cache.folder, cache_bytes=cache.bound)
        return again, (self._path,)

    def __repr__(self) -> str:
        return f"kaldiio_fast.DataDir({without_secrets(self._path)!r})"

    @_OpenedOnce
    def feats(self) -> Table:
        """The features of feats.scp, with the lengths of utt2num_frames if there is one."""
        table = self._open_scp("feats.scp", ReadOptions())
        self._agree(reader_behind(table).index, "feats.scp")
        if is_present(lengths := join(self._path, "utt2num_frames")):
            trust_lengths(table, lengths)
        return table

    @_OpenedOnce
    def audio(self) -> Table:
        """Each utterance's `(rate, samples)`, from wav.scp and, if there is one, `segments`."""
        segments = FoundPath(path) if is_present(path := join(self._path, "segments")) else None
        table = self._open_scp("wav.scp", ReadOptions(audio=self._audio, rate=self._rate), segments)
        self._agree(reader_behind(table).index, "segments" if segments else "wav.scp")
        return table

    @property
    def text(self) -> Mapping[str, str]:
        """Each utterance's transcript, with one space between its words."""
        return self._transcripts

    @property
    def utt2spk(self) -> Mapping[str, str]:
        """Each utterance's speaker."""
        return self._speakers

    @_OpenedOnce
    def speaker_ids(self) -> Mapping[str, int]:
        """Each utterance's speaker as a number from 0, in Kaldi's sorted order of speakers."""
        return self._speakers.numbered()

    def cmvn(self, norm_vars: bool = False) -> stages.Cmvn:
        """Return the stage that normalises each utterance by its speaker's entry in cmvn.scp."""
        with using(self._access):
            stats = self._open_scp("cmvn.scp", ReadOptions(wide_text=True))  # sums need doubles
            speakers = self._speakers
            files = self._file("cmvn.scp"), self._file("utt2spk")
            _require_keys(reader_behind(stats).index, files[0], speakers.names, files[1], "speaker")
            return stages.Cmvn(stats, utt2spk=speakers, norm_vars=norm_vars)

    def tokens(self, symbols: Symbols, unk: str | int | None = None) -> Table:
        """Return the transcripts as int32 vectors, by a Kaldi symbol table or a mapping.

        `unk` is the symbol, or the number, for words that `symbols` lacks.
        """
        with using(self._access):
            return self._transcripts.tokens(symbols, unk)

    @_OpenedOnce
    def _transcripts(self) -> Transcripts:
        transcripts = Transcripts(self._file("text"), self._first)
        self._agree(transcripts.index, "text")
        return transcripts

    @_OpenedOnce
    def _speakers(self) -> Speakers:
        speakers = Speakers(self._file("utt2spk"), self._first)
        self._agree(speakers.index, "utt2spk")
        return speakers

    def _file(self, name: str) -> str:
        if not is_present(path := join(self._path, name)):
            raise FileNotFoundError(errno.ENOENT, f"The data directory has no {name}", path)
        return path

    def _open_scp(
        self, name: str, options: ReadOptions, segments: FoundPath | None = None
    ) -> Table:
        expect_root(options, self._root, sources_of(scp := FoundPath(self._file(name))))
        table = open_table(scp, options, self._root, segments)
        index = reader_behind(table).index
        for path in itertools.islice(itertools.chain(index.archives(), index.whole_files()), 1):
            self._check_root(path, name)
        return table

    def _check_root(self, path: str, name: str) -> None:
        """Point out a likely root, but do not take it: a namesake there would be read unnoticed."""
        if facts_of(sought := join(self._root, path)):
            return
        path = path.removeprefix(f"{self._root}/") if is_remote(self._path) else path
        folder, below = self._path, None
        while folder and folder != below and not folder.endswith(":"):
            if facts_of(join(folder, path)):
                reason = f"The paths in {name} seem to start elsewhere; pass root={folder!r}"
                raise FileNotFoundError(errno.ENOENT, f"{reason}. No such file", sought)
            folder, below = os.path.dirname(folder), folder

    def _agree(self, index: KeyIndex, name: str) -> None:
        path = join(self._path, name)
        if self._first is None:
            self._first_path, self._first = path, index
        elif index is not self._first:
            _require_keys(index, path, self._first, self._first_path, "utterance")
            if len(index) != len(self._first):
                _require_keys(self._first, self._first_path, index, path, "utterance")
