"""What a job checks before it writes its targets, and before it keeps them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._core import EmptyText, Stored, is_audio, is_float
from ..errors import FormatError, UsageError
from ..formats.base import Bundle, FileFormat, Record, bare_name, names_list
from ..options import FORMAT_OPTIONS, ReadOptions, WriteOptions, spelled
from ..storage.compression import unpacked
from ..storage.names import Name, Storage, is_specifier, parse_specifier
from ..values.decoder import Decoder, decoded
from ..values.encoder import Encoder


class Targets(NamedTuple):
    """The files of one table. Without an `ark`, the `scp` says where each record goes."""

    ark: Name | None
    scp: Name | None = None
    text: bool = False
    named_as_ark: bool = False  # by a specifier
    permissive: bool = False

    def files(self) -> list[Name]:
        return [name for name in (self.ark, self.scp) if name is not None]


def targets_of(target: str, storage: Storage, suffix: str = "ark") -> Targets:
    """Parse a wspecifier or a path. NAME.scp stands for NAME.ark too, and NAME.txt for text."""
    if is_specifier(target):
        ark, scp, switches = parse_specifier(target)
        return Targets(
            None if ark is None else storage.parse(ark, writing=True),
            None if scp is None else storage.parse(scp, writing=ark is not None),
            "t" in switches,
            named_as_ark=True,
            permissive="p" in switches,
        )
    name = storage.parse(target, writing=True)
    if name.path is not None and names_list(target):
        return Targets(storage.file(target[: target.rindex(".scp")] + f".{suffix}"), name)
    return Targets(name, text=bare_name(target).endswith(".txt"))


def check_targets(
    targets: Iterable[Name | None],
    inputs: Iterable[Name | None],
    force: bool,
    *,
    as_flags: bool = True,
    is_ours: Callable[[Name], bool] = lambda _: False,
) -> None:
    """Refuse a target that is named twice, is an input, or is the user's while `force` is off.

    `inputs` is gone through only if a target exists.
    """
    files = [target for target in targets if target is not None and target.is_regular()]
    by_identity = {file.identity(): file for file in files}
    if len(by_identity) < len(files):
        raise UsageError("two outputs have the same name")
    present = {identity: file for identity, file in by_identity.items() if file.facts()}
    for source in inputs if present else ():
        if source is not None and (target := present.get(source.identity())):
            raise FileExistsError(f"{target} is also an input, so it is never overwritten")
    for target in () if force else present.values():
        if not is_ours(target):
            advice = spelled("force", True, as_flag=as_flags)
            raise FileExistsError(f"{target} exists; {advice} overwrites it")


def _in_float32(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_in_float32, value))
    return float(np.float32(value)) if isinstance(value, float) and abs(value) < 3e38 else value


def _same(wanted: Any, found: Any, max_error: float, text: bool) -> bool:
    both_stored = isinstance(wanted, Stored) and isinstance(found, Stored)
    if both_stored and bytes(wanted.data) == bytes(found.data):
        return True
    wanted, found = decoded(wanted), decoded(found)
    if is_audio(wanted) and is_audio(found):
        return wanted[0] == found[0] and _same(wanted[1], found[1], 0, False)
    if text and not isinstance(wanted, (np.ndarray, tuple)):  # whose floats came back as doubles
        return ascii(_in_float32(wanted)) == ascii(_in_float32(found))
    if not isinstance(wanted, np.ndarray) or not isinstance(found, np.ndarray):
        return repr(wanted) == repr(found)
    if text:  # which keeps neither the precision, nor a NaN's bits, nor an empty shape
        empty = wanted.size == found.size == 0
        return empty or np.array_equal(wanted, found.astype(wanted.dtype), equal_nan=True)
    if wanted.shape != found.shape:
        return isinstance(wanted, EmptyText) and not found.size
    if max_error and is_float(wanted.dtype):
        with np.errstate(all="ignore"):
            near = np.abs(wanted.astype(np.float64) - found.astype(np.float64)) <= max_error
        return wanted[~near].tobytes() == found[~near].tobytes()
    return found.astype(wanted.dtype).tobytes() == wanted.tobytes()


def compare(
    sources: Iterable[Record], written: Name, format: FileFormat, options: WriteOptions, name: str
) -> None:
    """Raise unless a file holds these records, with no other loss than the options ask for."""
    features = {
        option: getattr(options, option)
        for option in options.format_options()
        if FORMAT_OPTIONS[option].reading
    }
    reading = ReadOptions(
        None if options.kind == "sparse-matrix" else options.kind,
        dtype=np.dtype(np.float64) if options.text else None,
        copying=not options.text,
        bundled=True,
        **features,
    )
    encoder, bound = Encoder(options), options.max_error or 0
    with unpacked(written.open()) as stream:
        records = format.reader(format, stream, Decoder(reading)).records()
        pairs = itertools.zip_longest(sources, records, fillvalue=(None, None))
        for (key, wanted), (found_key, found) in pairs:
            (wanted, beside), (found, found_beside) = Bundle.of(wanted), Bundle.of(found)
            if key is not None and options.compression_method and not options.text:
                parts, stored_kind = encoder.encode(wanted)
                wanted = Stored(b"".join(parts), stored_kind or "matrix")
            named = key == found_key if format.keeps_keys else None not in (key, found_key)
            carried = all(
                np.array_equal(np.ravel(beside[n]), np.ravel(found_beside.get(n, [])))
                for n in beside
            )
            if not (named and carried and _same(wanted, found, bound, options.text)):
                reason = "what was written differs from the source"
                raise FormatError(reason, name, key or found_key)
