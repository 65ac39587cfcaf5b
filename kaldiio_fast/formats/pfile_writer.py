"""Writes a PFile, whose header comes first but counts what follows."""

from __future__ import annotations

import array
import contextlib
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError, naming_file
from ..storage.outputs import spool_beside
from ..values.arrays import as_int32
from ..values.decoder import decoded
from .arrays import float32_matrix
from .base import Bundle, RecordWriter
from .pfile_header import HEADER_SIZE, MAX_COLUMNS, UNFINISHED, Header


def _split(value: Any) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the features and the labels as matrices, either of which may have no columns."""
    if isinstance(value, Bundle):
        value = value.value, value.companions["labels"]
    value = decoded(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim == 1:
        value = np.empty((len(value), 0), np.float32), value
    paired = isinstance(value, tuple) and len(value) == 2
    features = float32_matrix(value[0] if paired else value, "a PFile")
    labels = as_int32(value[1]) if paired else np.empty((len(features), 0), np.int32)
    if labels.ndim not in (1, 2) or len(labels) != len(features):
        raise FormatError(f"there are {len(features)} frames, but labels of shape {labels.shape}")
    return features, labels[:, None] if labels.ndim == 1 else labels


class PFileWriter(RecordWriter):
    def start(self) -> None:
        self._starts = array.array("i", [0])
        self._widths = 0, 0
        self._spool: IO[bytes] | None = None
        if self.output.can_overwrite:
            self.output.write([UNFINISHED])
        else:  # there is no going back to the header, so the rows wait
            self._spool = spool_beside(self.output.readable)

    def write(self, key: bytes, value: Any) -> None:
        features, labels = _split(value)
        sentence, frames = len(self._starts) - 1, len(features)
        widths = features.shape[1], labels.shape[1]
        if not frames:
            raise FormatError("a PFile cannot hold an empty sentence")
        if sentence and widths != self._widths:
            raise FormatError(
                "this PFile's rows have {} features and {} labels, not {} and {}".format(
                    *self._widths, *widths
                )
            )
        if self._starts[-1] + frames >= 2**31 or 2 + sum(widths) > MAX_COLUMNS:
            raise FormatError("a PFile holds under 2**31 frames, of at most 2**20 columns")
        rows = np.empty((frames, 2 + sum(widths)), ">i4")
        rows[:, 0], rows[:, 1] = sentence, np.arange(frames)
        rows[:, 2 : 2 + widths[0]] = features.view(features.dtype.str.replace("f", "i"))
        rows[:, 2 + widths[0] :] = labels
        self._put(rows.reshape(-1).view(np.uint8).data)
        self._widths = widths
        self._starts.append(self._starts[-1] + frames)
        self.list_written(key, sentence)

    def _put(self, data: memoryview) -> None:
        if self._spool is None:
            return self.output.write([data])
        self.output.guarded(self._spool.write, data)

    def finish(self) -> None:
        labels_start = 2 + self._widths[0]
        columns = range(2, labels_start), range(labels_start, labels_start + self._widths[1])
        header = Header(len(self._starts) - 1, self._starts[-1], *columns).encode()
        assert len(header) == HEADER_SIZE
        if spool := self._spool:
            with naming_file(self.output.name):
                spool.seek(0)
            self.output.write([header])
            while rows := spool.read(1 << 20):
                self.output.write([rows])
        self.output.write([np.array(self._starts, ">i4").tobytes()])
        if not spool:
            self.output.overwrite_start(header)

    def abandon(self) -> None:
        if self._spool:
            with contextlib.suppress(OSError):  # rows that found no room are no longer wanted
                self._spool.close()
