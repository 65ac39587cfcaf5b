"""Say what a table holds, from its headers."""

from __future__ import annotations

import argparse
import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._members import members_of
from .._table import Table, list_records
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="taken together as one table")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    common.add_reading_arguments(parser)


def _file_facts(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    options, _ = common.reading(arguments)
    for member in members_of(arguments.sources):
        if member.is_file:
            path, facts = str(member.target), dict[str, Any](format="scp")
            with member.reader(options) as reader:
                if reader is not None:
                    facts = {"format": reader.format.name, **reader.facts()}
            yield {"path": path, "bytes": os.path.getsize(path), **facts}


def _contents(table: Table) -> dict[str, Any]:
    types: Counter[str] = Counter()
    lengths: list[int] = []
    rates, size = set(), 0
    for position in common.with_progress(range(len(table)), len(table)):
        shape, dtype, rate = table._outline_at(position)
        sizes = " x ".join(["N", *map(str, shape[1:])]) if shape else "scalar"
        types[f"{dtype.name} {sizes}"] += 1
        size += 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
        lengths += shape[:1]
        rates.add(rate)
    return {
        "records": len(table),
        "types": dict(types.most_common()),
        "frames": sum(lengths),
        "shortest": min(lengths, default=None),
        "longest": max(lengths, default=None),
        "sample_rates": sorted(filter(None, rates)),
        "decoded_bytes": size,
        "first_key": table._key_at(0) if table else None,
    }


def run(arguments: argparse.Namespace) -> None:
    with list_records(members_of(arguments.sources), *common.reading(arguments)) as table:
        contents = _contents(table)
    files = list(_file_facts(arguments))
    if arguments.json:
        print(
            json.dumps(
                {**(files[0] if len(files) == 1 else {}), **contents, "files": files}, indent=2
            )
        )
        return
    for facts in files:
        notes = [f"{name} {value}" for name, value in list(facts.items())[3:] if value is not None]
        summary = ", ".join([facts["format"], common.size_text(facts["bytes"]), *notes])
        print(f"{'file':<15}{facts['path']} ({summary})")
    contents["types"] = ", ".join(
        f"{n:,} of {name}" for name, n in list(contents["types"].items())[:8]
    )
    contents["decoded_bytes"] = common.size_text(contents["decoded_bytes"])
    for name, value in contents.items():
        if value not in (None, [], ""):
            text = f"{value:,}" if isinstance(value, int) else str(value)
            label = name.removesuffix("_bytes").replace("_", " ")
            print(f"{label:<15}{text.encode(errors='backslashreplace').decode()}")
