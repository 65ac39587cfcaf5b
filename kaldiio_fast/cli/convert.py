"""Copy tables into one, in any format.

examples:
  kaldiio-fast convert feats.scp feats.arkz --scp new.scp
  kaldiio-fast convert feats.scp part.3.arkz --scp part.3.scp --shard 3/8 --max-error 1/64
  kaldiio-fast convert feats.scp feats.JOB.arkz --scp all.scpx --shards 16
  kaldiio-fast convert feats.scp dev.arkz --keys data/dev/utt2spk
  kaldiio-fast convert wav.scp audio.arkz --segments segments --audio int16
  kaldiio-fast convert feats.arkz ark:- | copy-feats ark:- ark,t:-
  kaldiio-fast convert 'train.tfrecords-*' feats.ark --dim 80 --transcripts text
"""

from __future__ import annotations

import argparse
import dataclasses
import sys
import time
from typing import Any

from ..formats.registry import FORMATS
from ..values.options import AUDIO_TYPES
from ..writing.conversion import Converted
from ..writing.convert import convert_with
from ..writing.convert_options import FORMAT_OPTIONS, ConvertOptions
from ..writing.usage import count_text
from . import common
from .common import positive, size_text
from .executors import executor_for


def _shard(text: str) -> tuple[int, int]:
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(number), int(total)


def _bound(text: str) -> float:
    if (bound := common.number_in(text)) is None or bound <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 0.01 or 1/64")
    return bound


class _Once(argparse.Action):
    def __call__(self, parser: Any, found: Any, value: Any, flag: str | None = None) -> None:
        if getattr(found, self.dest) is not None:
            parser.error(f"{flag} takes one file; join the lists first")
        setattr(found, self.dest, value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    add("target", metavar="DST", help="an archive or wspecifier; NAME.scp writes NAME.ark too")
    add("--scp", metavar="FILE", help="also write an scp that points into DST")
    writable = [found.name for found in FORMATS.values() if found.writer]
    add("--format", choices=writable, help="if no suffix tells")
    add("--text", action="store_true", help="write Kaldi's text form, as a .txt suffix does")
    add("--max-error", type=_bound, metavar="E", help="arkz: round floats by at most E")
    add("--level", type=int, choices=range(1, 13), metavar="1-12", help="arkz: the LZ4HC level")
    add("--codec", choices=["lz4hc", "rice"], help="arkz: rice is smaller for audio and features")
    lossy = "compress matrices as Kaldi does (lossy)"
    add("--compression-method", type=int, choices=range(1, 8), metavar="1-7", help=lossy)
    add(
        "--dtype",
        choices=["float16", "float32", "float64"],
        help="store floats so, decoding Kaldi's CM",
    )
    labels = "frame labels: read if DST holds labels (PFile), else written"
    add("--labels", metavar="TABLE", help=labels)
    transcripts = "a Kaldi text file: read if DST holds transcripts (TFRecord), else written"
    add("--transcripts", metavar="TABLE", help=transcripts)
    add(
        "--keys",
        action=_Once,
        metavar="FILE",
        help="copy only the keys that start this file's lines",
    )
    add("--shard", type=_shard, metavar="I/N", help="copy only the Ith of N equal runs, from 1")
    add("--threads", type=positive, metavar="N", help="default: the usable CPUs, up to 4")
    add("--verify", action="store_true", help="compare DST with the sources before keeping it")
    add("--force", action="store_true", help="overwrite existing outputs")

    add = parser.add_argument_group("many processes or machines").add_argument
    add("--shards", type=positive, metavar="N", help="write N archives, with 1 to N for JOB in DST")
    add("--dask", metavar="ADDRESS", help="run the shards on the cluster of this Dask scheduler")

    add = parser.add_argument_group("audio").add_argument
    add("--segments", metavar="FILE", help="copy the utterances that this cuts out of SRC")
    add("--audio", choices=AUDIO_TYPES, help="store all audio as WAV of this type")
    add("--rate", type=positive, metavar="HZ", help="refuse audio of any other sample rate")
    common.add_reading_arguments(parser, writing=True)


def _options(arguments: argparse.Namespace) -> ConvertOptions:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    names = [field.name for field in dataclasses.fields(ConvertOptions)]
    return ConvertOptions(
        **{name: given[name] for name in names if name in given},
        format_options={name: given[name] for name in FORMAT_OPTIONS if name in given},
        progress=sys.stderr.isatty(),
        flags=True,
    )


def _summary(done: Converted, shards: int | None) -> str:
    text = f"{count_text(done.records)}, {size_text(done.record_bytes)}"
    if done.file_bytes is not None:
        text += f" to {size_text(done.file_bytes)}"
        text += f" ({done.file_bytes / done.record_bytes:.1%})" if done.record_bytes else ""
    if shards:
        text += f" in {count_text(shards, 'shard')}"
        text += f" ({done.skipped_shards:,} already finished)" if done.skipped_shards else ""
    return text


def run(arguments: argparse.Namespace) -> None:
    started, options, shards = time.perf_counter(), _options(arguments), arguments.shards
    sources, target = arguments.sources, arguments.target
    with executor_for(shards, arguments.dask) as executor:
        done = convert_with(options, sources, target, arguments.scp, shards, executor)
    verb = "converted and verified" if options.verify else "converted"
    common.say(f"{verb} {_summary(done, shards)}, in {time.perf_counter() - started:.2f} s")
