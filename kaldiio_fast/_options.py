"""A name in the pickles of release 0.1.0."""

from typing import Any

from .values import options


def ReadOptions(*arguments: Any) -> options.ReadOptions:
    kind, endian, dtype, allow_pickle, _, extra = arguments
    known = {name: extra[name] for name in extra or () if name in options.FormatOptions._fields}
    return options.ReadOptions(kind, endian, dtype, allow_pickle, options.FormatOptions(**known))
