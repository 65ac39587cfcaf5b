"""Copy tables into one, in any format.

examples:
  kaldiio-fast convert feats.scp feats.arkz --scp new.scp
  kaldiio-fast convert feats.scp part.3.arkz --scp part.3.scp --shard 3/8 --max-error 1/64
  kaldiio-fast convert feats.scp feats.JOB.arkz --scp all.scpx --shards 16
  kaldiio-fast convert feats.scp dev.arkz --keys data/dev/utt2spk
  kaldiio-fast convert wav.scp audio.arkz --segments segments --audio int16
  kaldiio-fast convert feats.arkz ark:- | copy-feats ark:- ark,t:-
  kaldiio-fast convert 'train.tfrecords-*' feats.ark --dim 80 --write-transcripts text
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..converting.conversion import Converted
from ..converting.convert import convert_as_chosen
from ..errors import UsageError, count_text
from ..formats.detect import FORMATS
from ..importing import load
from ..options import AUDIO_TYPES
from ..threads import Task, usable_cpus
from . import common
from .common import positive, size_text

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from multiprocessing.connection import Connection

_CONNECTING_SECONDS = 10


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
    """Refuses a second use of a flag, which would silently replace the first."""

    def __call__(self, parser: Any, found: Any, value: Any, flag: str | None = None) -> None:
        if getattr(found, self.dest) is not None:
            parser.error(f"{flag} takes one file; join the lists first")
        setattr(found, self.dest, value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    add("target", metavar="DST", help="an archive or wspecifier; NAME.scp writes NAME.ark too")
    add("--scp", metavar="FILE", help="also write an scp that points into DST")
    writable = [found.name for found in FORMATS.values() if found.writer_name]
    add("--format", choices=writable, help="if no suffix tells")
    add("--text", action="store_true", help="write Kaldi's text form, as a .txt suffix does")
    add("--max-error", type=_bound, metavar="E", help="arkz: round floats by at most E")
    add("--level", type=int, choices=range(1, 13), metavar="1-12", help="arkz: the LZ4HC level")
    add("--codec", choices=["lz4hc", "rice"], help="arkz: rice is smaller for audio and features")
    lossy = "compress matrices as Kaldi does (lossy)"
    add("--compression-method", type=int, choices=range(1, 8), metavar="1-7", help=lossy)
    add("--dtype", choices=common.FLOAT_TYPES, help="store floats so, decoding Kaldi's CM")
    add("--labels", metavar="TABLE", help="frame labels to store in DST, which is a PFile")
    add("--transcripts", metavar="TABLE", help="a Kaldi text file to store in DST, a TFRecord")
    add("--write-labels", metavar="TABLE", help="write the frame labels that SRC holds to this")
    add("--write-transcripts", metavar="TABLE", help="write the transcripts that SRC holds to this")
    add("--keys", action=_Once, metavar="FILE", help="copy only the keys that start its lines")
    add("--shard", type=_shard, metavar="I/N", help="copy only the Ith of N equal runs, from 1")
    add("--threads", type=positive, metavar="N", help="default: the usable CPUs, up to 4")
    add("--verify", action="store_true", help="compare DST with the sources before keeping it")
    common.add_force_argument(parser)

    add = parser.add_argument_group("many processes or machines").add_argument
    add("--shards", type=positive, metavar="N", help="write N archives, with 1 to N for JOB in DST")
    add("--dask", metavar="ADDRESS", help="run the shards on the cluster of this Dask scheduler")

    add = parser.add_argument_group("audio").add_argument
    add("--segments", metavar="FILE", help="copy the utterances that this cuts out of SRC")
    add("--audio", choices=AUDIO_TYPES, help="store all audio as WAV of this type")
    add("--rate", type=positive, metavar="HZ", help="refuse audio of any other sample rate")
    common.add_reading_arguments(parser, writing=True)


def _follow_parent(lifeline: Connection) -> None:
    """Make this worker end as soon as its parent closes the pipe, or dies."""

    def wait() -> None:
        lifeline.poll(None)
        os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGINT, lambda *_: None)  # the parent decides; SIG_IGN would be inherited
    Task(wait)


@contextlib.contextmanager
def _process_pool(count: int) -> Iterator[Executor]:
    """Yield a pool whose processes end at once if the block fails, or if this process is killed."""
    context = load("multiprocessing").get_context("spawn")
    pool_class = load("concurrent.futures").ProcessPoolExecutor
    lifeline, held = context.Pipe(duplex=False)
    with lifeline, held, pool_class(count, context, _follow_parent, (lifeline,)) as pool:
        try:
            yield pool
        except BaseException:
            held.close()
            raise


@contextlib.contextmanager
def _executor_for(shards: int | None, dask_address: str | None) -> Iterator[Executor | None]:
    """Yield where shards run: in processes on this machine, or on a Dask cluster."""
    if shards is None:
        if dask_address is not None:
            raise UsageError("--dask runs shards, so it needs --shards N too")
        yield None
    elif dask_address is None:
        with _process_pool(min(shards, usable_cpus())) as pool:
            yield pool
    else:
        if not dask_address.strip():  # Dask would start a cluster of its own
            raise UsageError("--dask needs a scheduler's address, such as tcp://head:8786")
        try:
            distributed = load("distributed")
        except ImportError:
            raise ImportError("--dask needs Dask: pip install 'dask[distributed]'") from None
        with distributed.Client(
            dask_address, timeout=_CONNECTING_SECONDS, set_as_default=False
        ) as client:
            yield client.get_executor()


def _summary(done: Converted, shards: int | None) -> str:
    text = f"{count_text(done.records)}, {size_text(done.record_bytes)}"
    if done.file_bytes is not None:
        text += f" to {size_text(done.file_bytes)}"
        if done.record_bytes:
            text += f" ({done.file_bytes / done.record_bytes:.1%})"
    if shards:
        text += f" in {count_text(shards, 'shard')}"
        if done.skipped_shards:
            text += f" ({done.skipped_shards:,} already finished)"
    return text


def run(arguments: argparse.Namespace) -> None:
    started, shards = time.perf_counter(), arguments.shards
    with _executor_for(shards, arguments.dask) as executor:
        chosen = vars(arguments) | {"executor": executor, "progress": sys.stderr.isatty()}
        done = convert_as_chosen(chosen, as_flags=True)
    verb = "converted and verified" if arguments.verify else "converted"
    common.say(f"{verb} {_summary(done, shards)}, in {time.perf_counter() - started:.2f} s")
