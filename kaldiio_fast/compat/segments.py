"""What `load_scp` returns with `segments`: a table of utterances, as a plain mapping."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Generator, Iterator, Mapping

from .._core import TableReader, split_location
from ..errors import CommandError
from ..table.sequential import UNREADABLE, warn_skipped
from ..table.table import Table, reader_of
from ..values.audio import Audio


class Segments(Mapping[str, Audio]):
    def __init__(self, utterances: Table) -> None:
        self.utterances = utterances

    def __len__(self) -> int:
        return len(self.utterances)

    def __iter__(self) -> Iterator[str]:
        return iter(self.utterances)

    def __contains__(self, key: object) -> bool:
        return key in self.utterances

    def __getitem__(self, key: str) -> Audio:
        if not isinstance(key, str):  # a table would take it for a position
            raise KeyError(key)
        audio: Audio = self.utterances[key]
        return audio

    def generator(self, permissive: bool = False) -> Generator[tuple[str, Audio], None, None]:
        """Yield every pair in order, decoding no recording twice."""
        reader = _reader_of_segments(self)
        assert reader
        location_at, recent = reader.index.location_at, reader.archives.options.recent
        remaining = Counter(map(location_at, range(len(self))))
        held: dict[str, object] = {}
        failures: dict[str, Exception] = {}
        for position, key in enumerate(self):
            if (location := location_at(position)) in failures:
                warn_skipped(failures[location])
                continue
            if location not in held:
                held[location] = recent.holder(*split_location(location)[:2])
            try:
                yield key, reader.read(position)
            except UNREADABLE as error:
                if not permissive:
                    raise
                warn_skipped(error)
                if isinstance(error, CommandError):  # a file's other parts may be sound
                    failures[location] = copy.copy(error).with_traceback(None)
            remaining[location] -= 1
            if not remaining[location]:
                del held[location]


@reader_of.register
def _reader_of_segments(mapping: Segments) -> TableReader | None:
    return reader_of(mapping.utterances)
