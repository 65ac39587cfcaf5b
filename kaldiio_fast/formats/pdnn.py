"""Reads PDNN's partition: a Python 2 pickle of features and labels."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from .._core import Part
from ..errors import FormatError
from ..values.decoder import require_pickle_allowed
from .arrays import OneRecordReader, partition_labels
from .base import Bundle


class PdnnReader(OneRecordReader):
    def check(self) -> None:
        require_pickle_allowed(self.options.allow_pickle)

    def _load(self) -> Any:
        self.check()
        self.stream.seek(0)
        data = self.stream.read_rest()
        try:
            return pickle.loads(data, encoding="latin1")  # how Python 2's arrays come across
        except Exception as error:
            raise FormatError(f"the pickle is damaged or cut short ({error!r})") from None

    def read(self, address: int, part: Part) -> Any:
        self.check_address(address)
        items = self._load()
        if not isinstance(items, (tuple, list)) or len(items) not in (2, 3):
            raise FormatError("a PDNN partition is a pickle of (features, labels)")
        try:
            features, labels = np.asarray(items[0]), np.asarray(items[1])
        except ValueError:
            raise FormatError("the features or labels are not rectangular") from None
        if features.ndim != 2 or features.dtype.kind not in "fiu":
            raise FormatError("the features are not a matrix of numbers")
        if self.options.companion:
            return part.cut(partition_labels(labels, len(features)), self.stream.name, 0)
        features = np.require(features, features.dtype.newbyteorder("="), ["C", "W"])
        chosen = self.decoder.as_asked(part.cut(features, self.stream.name, 0))
        if not self.options.bundled:
            return chosen
        labels = part.cut_rows(partition_labels(labels, len(features)), self.stream.name, 0)
        return Bundle(chosen, {"labels": labels})
