"""Runs one target under libFuzzer: python -m fuzzing TARGET FOLDER [libFuzzer's flags]."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import atheris

# The native parsers report their own coverage. These are the ones written in Python.
PARSERS = ["formats", "values", "storage.compression", "storage.decompressed", "storage.names"]
PARSERS += ["remote.urls", "remote.cache", "scpx.format", "table.stored_keys", "table.words"]
with atheris.instrument_imports(include=[f"kaldiio_fast.{module}" for module in PARSERS]):
    from . import checks, targets
    from .seeds import seeds_for

    for module in PARSERS:
        importlib.import_module(f"kaldiio_fast.{module}")

checks.hurried = True
name, folder, flags = sys.argv[1], Path(sys.argv[2]).absolute(), sys.argv[3:]
corpus = folder / name
corpus.mkdir(parents=True, exist_ok=True)
for number, data in enumerate(seeds_for(name)):
    (corpus / f"seed-{number}").write_bytes(data)

os.environ["KALDIIO_FAST_ALLOW_COMMANDS"] = "0"
os.environ.pop("KALDIIO_FAST_ALLOW_PICKLE", None)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.chdir(tempfile.mkdtemp(dir=folder))
limits = ["-max_len=3000", "-timeout=10", "-malloc_limit_mb=1024", "-rss_limit_mb=4096"]
arguments = [name, str(corpus), f"-artifact_prefix={folder}/{name}-", *limits, *flags]
atheris.Setup(arguments, lambda data: targets.run(name, data))
atheris.Fuzz()
