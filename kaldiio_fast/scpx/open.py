"""Opens a compiled list as an index that stays in its file."""

from __future__ import annotations

from typing import Any

from .._core import ByteStream, CompiledList, DescriptorLimit, KeyIndex, Pages, index_over
from ..errors import FormatError, located
from ..storage.names import FileName, Name, Storage
from ..storage.store import ListedFile
from .format import Header, read_head


def _index(
    pages: Pages, name: str, head: tuple[Header, list[ListedFile]], folder: FileName, reference: Any
) -> KeyIndex:
    """Make the index. `reference` is a call that makes it again, and all that a pickle holds."""
    header, files = head
    policy = folder.policy(root=folder.path)

    def full_path(path: str) -> str:
        return folder.store.from_folder(folder.path, policy.admit(path) if policy else path)

    try:
        files = [file._replace(path=full_path(file.path)) for file in files]
    except FormatError as error:
        raise located(error, name) from None
    return index_over(CompiledList(pages, name, header, folder.path, files, reference, policy))


def open_compiled(stream: ByteStream, name: Name, root: str | None) -> KeyIndex:
    """Return the index of an open scpx, whose stream may then be closed.

    Its relative paths start from `root`, or else from its own folder. A pipe has none, so there it
    is the current one.
    """
    storage = name.storage
    file = None if stream.path is None or stream.live else storage.file(stream.path).resolved()
    if (policy := name.policy(None)) and policy.fetched:
        file = file or storage.file(stream.name)  # an object's file object
        if root is not None and not storage.file(root).store.is_remote:
            root = None  # which is then meant for the other lists of the call
    if file is None or stream.path is None or stream.size is None or stream.tell():
        folder = root or (file.store.folder_of(file.path) if file else storage.resolve("."))
        return _from_bytes(stream.read_rest(), stream.name, storage.file(folder))
    head = read_head(stream)
    source = file.store.shared_behind(stream.source)
    source = source or file.store.refer(file.path, stream.source.identity, DescriptorLimit())
    folder = root or file.store.folder_of(file.path, next((each.path for each in head[1]), None))
    reference = _reopen, (file.path, tuple(head[0]), storage, root)
    pages = Pages(source, stream.size, stream.source)
    return _index(pages, stream.name, head, storage.file(folder), reference)


def _from_bytes(data: bytes, name: str, folder: FileName) -> KeyIndex:
    stream, reference = ByteStream(data, name), (_from_bytes, (data, name, folder))
    return _index(Pages(stream.source, len(data), None), name, read_head(stream), folder, reference)


def _reopen(path: str, header: tuple[Any, ...], storage: Storage, root: str | None) -> KeyIndex:
    with (name := storage.file(path)).open() as stream:
        index = open_compiled(stream, name, root)
    assert index.compiled
    if index.compiled.header != header:
        raise FormatError("it was replaced since the table was opened; open that again", path)
    return index
