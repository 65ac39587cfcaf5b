"""Works out what a job will write and read, so that it overwrites nothing by mistake."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .._core import KeyIndex, KeyIndexBuilder, split_location
from ..errors import FormatError
from ..formats.base import bare_name, names_list
from ..formats.scpx import is_compiled
from ..storage.inputs import lines_of
from ..storage.paths import (
    FoundPath,
    as_file_name,
    facts_of,
    file_of,
    is_file,
    is_path,
    is_regular,
    join,
)
from ..storage.specifiers import is_specifier, writing_targets
from ..storage.urls import fence_for
from ..table.compiled import open_compiled
from ..table.sources import TableSource
from ..table.table import reader_of
from ..values.options import ReadOptions
from .usage import UsageError, spelled


class Outputs(NamedTuple):
    """The files of one table. Without an `ark`, the `scp` says where each record goes."""

    ark: str | None
    scp: str | None
    text: bool

    def files(self) -> list[str]:
        return [name for name in (self.ark, self.scp) if name is not None]


def outputs_of(target: str, suffix: str = "ark") -> Outputs:
    """NAME.scp means NAME.ark too."""
    if is_path(target) and names_list(target) and not is_specifier(target):
        return Outputs(target[: target.rindex(".scp")] + f".{suffix}", target, False)
    ark, scp, text = writing_targets(target)
    return Outputs(ark, scp, text or (ark == target and bare_name(target).endswith(".txt")))


def listed_in(source: TableSource, options: ReadOptions, root: str) -> KeyIndex:
    """What an scp lists, or nothing for an archive. Reading it will report any damage."""
    builder = KeyIndexBuilder()
    with contextlib.suppress(FormatError, OSError), source.open() as stream:
        if source.holds_scp(stream, options):
            if is_compiled(stream):
                return open_compiled(stream, None)
            # Nothing here runs commands.
            builder.add_lines(lines_of(stream), may_run=True, fence=fence_for(stream.path, root))
    return builder.build()


def files_in(index: KeyIndex, root: str | None) -> Iterator[FoundPath]:
    paths = *index.archives(), *index.whole_files()
    return (FoundPath(join(root, as_file_name(path))) for path in paths)


def input_files(sources: Iterable[TableSource], options: ReadOptions, root: str) -> Iterator[Any]:
    """Yield every file that reading these may open, as far as it can be known beforehand."""
    yield options.formats.key_list
    for source in sources:
        yield from (source.target, as_file_name(split_location(str(source.target))[0]))
        if is_file(source.target):
            yield from files_in(listed_in(source, options, root), root)


def reads_from(mapping: Mapping[str, Any], target: object) -> bool:
    if (reader := reader_of(mapping)) is None or not is_file(target):
        return False
    files: Any = reader.archives
    index = reader.index if reader.index.recordings is None else reader.index.recordings
    return file_of(target) in map(file_of, files_in(index, files.root))


def existing(targets: Iterable[str | None]) -> list[str]:
    return [t for t in targets if t and is_regular(t) and facts_of(t)]


def _existing_by_file(targets: Iterable[str | None]) -> dict[Hashable, str]:
    return {file_of(target): target for target in existing(targets)}


def _refuse_inputs(present: dict[Hashable, str], inputs: Iterable[Any]) -> None:
    for source in inputs if present else ():
        if source is not None and (target := present.get(file_of(source))):
            raise FileExistsError(f"{target} is also an input, so it is never overwritten")


def watch_pipes(
    targets: Iterable[str | None], sources: Iterable[TableSource], options: ReadOptions, root: str
) -> None:
    """A pipe may turn out to be an scp that lists a target, so its lines are checked later."""
    present = _existing_by_file(targets)
    if present and not all(is_file(source.target) for source in sources):
        options.on_index = lambda index: _refuse_inputs(present, files_in(index, root))


def check_targets(
    targets: Iterable[str | None],
    inputs: Iterable[Any],
    force: bool,
    *,
    flags: bool = True,
    is_ours: Callable[[str], bool] = lambda _: False,
) -> None:
    """Refuse a target that is named twice, is an input, or is the user's while `force` is off."""
    files = [target for target in targets if target is not None and is_regular(target)]
    if len({file_of(file) for file in files}) < len(files):
        raise UsageError("two outputs have the same name")
    present = _existing_by_file(files)
    _refuse_inputs(present, inputs)
    for target in () if force else present.values():
        if not is_ours(target):
            advice = spelled("force", True, flags=flags)
            raise FileExistsError(f"{target} exists; {advice} overwrites it")
