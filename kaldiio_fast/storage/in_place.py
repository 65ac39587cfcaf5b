"""A local file that is added to or overwritten where it lies, and so keeps its inode."""

from __future__ import annotations

import contextlib
import os
import warnings

from ..errors import FormatError
from .locks import PATIENCE, Claim
from .marking import MARK_SIZE, Mark, MarkedStream, mark_in
from .staging import Replacement
from .store import EDGE, StagedFile, naming_file


class InPlace(StagedFile):
    stream: MarkedStream
    _claim: Claim | None = None

    def __init__(self, path: str, append: bool, durable: bool) -> None:
        self.written, self._append, self._durable = path, append, durable
        patience = 0 if durable else PATIENCE
        try:
            claim = self._claim = Claim(path, create=True, whole=durable, patience=patience)
            self._start = self._finished_size(claim) if append else 0
            self.stream = MarkedStream(claim.file, self._start, append)
            claim.end_for_readers(self._start)
            if claim.is_new:  # an empty file would pass for an empty table
                with naming_file(path):
                    self.stream.put_down()
        except BaseException:
            if self._claim:
                self._claim.remove_if_new()
                self._claim.release()
            raise

    def _finished_size(self, claim: Claim) -> int:
        """Note the file's edges, after taking back what a writer that is gone left unfinished."""
        fd, size = claim.file.fileno(), claim.size
        tail = os.pread(fd, EDGE, max(size - EDGE, 0))
        mark = mark_in(tail[-MARK_SIZE:])
        if mark and mark.start <= mark.offset == size - MARK_SIZE:
            self._take_back(claim, mark)
            size = mark.start
            tail = os.pread(fd, EDGE, max(size - EDGE, 0))
        self.edges = tail if size <= EDGE else os.pread(fd, EDGE, 0), tail
        return size

    def _take_back(self, claim: Claim, mark: Mark) -> None:
        if not mark.appending:
            reason = "it was never finished; write it anew, or run `kaldiio-fast repair` on the ark"
            raise FormatError(reason, self.written, offset=mark.offset)
        message = f"{self.written}: an append that never finished was taken back"
        with naming_file(self.written):
            if mark.start < mark.offset:
                claim.file.seek(mark.start)
                message += f"; its bytes are in {Replacement.keep_beside(self.written, claim.file)}"
            claim.file.truncate(mark.start)
        warnings.warn(message, stacklevel=1)

    def _sync(self) -> None:
        if self._durable and self._claim:
            os.fsync(self._claim.file.fileno())

    def sync(self) -> None:
        if self._durable:
            with naming_file(self.written):
                self.stream.put_down()
                self._sync()

    def depend_on(self, archive: StagedFile) -> None:
        if isinstance(archive, InPlace):
            archive.stream.before_overwriting = self.withdraw_old

    def withdraw_old(self) -> None:
        with naming_file(self.written):
            self.stream.put_down()

    def publish(self) -> None:
        if not self.published:
            with naming_file(self.written):
                self.stream.finish()
                self._sync()
            self.published = True

    def discard(self, keep_addition: bool) -> None:
        claim = self._claim
        if claim is None or claim.file.closed:
            return
        with naming_file(self.written):
            try:
                if self.stream.touched and not self.published:
                    self._undo(claim, keep_addition and self._durable)
            except OSError:
                claim.release()
                raise
            claim.release()

    def _undo(self, claim: Claim, keep_addition: bool) -> None:
        wrote = self.stream.end > self._start
        if not self._append or (keep_addition and wrote):
            with contextlib.suppress(OSError):
                self.stream.leave_unfinished()
                if wrote or not claim.is_new:
                    return
        claim.remove_if_new()
        if self._append:
            claim.file.truncate(self._start)
