"""Other formats and containers: gzip, pipes, a file for each record, HTK, NumPy and TFRecord."""

from __future__ import annotations

import itertools
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

import kaldiio_fast as kf

from ..harness import Bench
from .rows import Kind, Row, plain, program, row
from .tables import native_pairs


def _packed_rows(kind: Kind) -> Iterator[Row]:
    packed, pipe = f"{kind.stem}.ark.gz", f"ark:cat {kind.ark} |"
    program("sh", "-c", 'gzip -1 <"$0" >"$1"', kind.ark, packed)()
    unpacking = lambda: native_pairs(kind, f"ark:gunzip -c {packed} |")  # noqa: E731
    yield row(f"load_ark of gzip: {kind.name}", lambda: kf.load_ark(packed), native=unpacking)
    yield row(
        f"Shuffled lookups in gzip: {kind.name}",
        lambda: map(kf.open(packed).__getitem__, kind.shuffled),
        native=lambda: map(dict(unpacking()).__getitem__, kind.shuffled),
    )
    piped = lambda: native_pairs(kind, pipe)  # noqa: E731
    yield row(f"ReadHelper of a pipe: {kind.name}", lambda: iter(kf.ReadHelper(pipe)), native=piped)


def _read_htk(path: str) -> Any:
    with open(path, "rb") as file:
        frames, _, _, _ = struct.unpack(">iihh", file.read(12))
        return np.frombuffer(file.read(), ">f4").reshape(frames, -1).astype(np.float32)


def _file_for_each_rows(kind: Kind, suffix: str, peer: str, read: Any) -> Iterator[Row]:
    os.mkdir(folder := f"{kind.stem}-{suffix}")
    values = dict(itertools.islice(kind.values.items(), 1000))
    paths, scp = {key: f"{folder}/{key}.{suffix}" for key in values}, f"{folder}/all.scp"
    with open(scp, "w") as lines:
        lines.writelines(f"{key} {path}\n" for key, path in paths.items())
    how = {"write_function": "soundfile_flac"} if suffix == "flac" else {}
    kf.save_ark(f"{folder}/all.ark", values, **how)
    if suffix == "flac":
        import soundfile

        for key, (rate, samples) in values.items():
            soundfile.write(paths[key], samples, rate)
    else:
        kf.convert(f"{folder}/all.ark", f"scp:{scp}")
    peers = {peer: lambda: ((key, read(path)) for key, path in paths.items())}
    audio = {"audio": "int16"} if kind.native == "Wave" else {}
    work = f".{suffix} files: {kind.name}"
    yield row(f"open, {work}", lambda: iter(kf.open(scp, **audio).items()), **peers)
    yield row(f"prefetch, {work}", lambda: kf.prefetch(scp, **audio), **peers)


def _create(path: str, values: dict[str, Any]) -> None:
    with kf.create(path) as table:
        for key, value in values.items():
            table[key] = value


def _sync(path: str) -> None:
    with open(path) as file:
        os.fsync(file.fileno())


def _npz_rows(kind: Kind) -> Iterator[Row]:
    path, values = f"{kind.stem}.npz", dict(itertools.islice(kind.values.items(), 2000))

    def read() -> Iterator[tuple[str, Any]]:
        with np.load(path) as arrays:
            yield from arrays.items()

    saving = lambda: np.savez(path, **values) or _sync(path)  # noqa: E731
    work, written = f"npz: {kind.name}", lambda _: plain(read())
    yield row(f"create, {work}", lambda: _create(path, values), written, NumPy=saving)
    saving()
    yield row(f"load_ark, {work}", lambda: kf.load_ark(path), NumPy=read)


def _tfrecord_rows(tf: Any, kind: Kind) -> Iterator[Row]:
    path, values = f"{kind.stem}.tfrecord", dict(itertools.islice(kind.values.items(), 2000))
    is_integer = kind.native == "Int32Vector"

    def write() -> None:
        with tf.io.TFRecordWriter(path) as writer:
            for key, value in values.items():
                example = tf.train.Example()
                feature = example.features.feature
                feature["uttid"].bytes_list.value.append(key.encode())
                numbers = (
                    feature["frames"].int64_list if is_integer else feature["frames"].float_list
                )
                numbers.value.extend(value.ravel().tolist())
                feature["frames_shape"].int64_list.value.extend(value.shape)
                writer.write(example.SerializeToString())
        _sync(path)

    frames = tf.io.FixedLenSequenceFeature([], tf.int64 if is_integer else tf.float32, True)
    layout = {"uttid": tf.io.FixedLenFeature([], tf.string), "frames": frames}
    shape = np.shape(next(iter(values.values())))
    dataset = tf.data.TFRecordDataset(path).batch(256)
    dataset = dataset.map(lambda records: tf.io.parse_example(records, layout)).prefetch(2)

    def read() -> Iterator[tuple[str, Any]]:
        for batch in dataset.as_numpy_iterator():
            keys = (key.decode() for key in batch["uttid"])
            yield from zip(keys, batch["frames"].reshape(-1, *shape), strict=True)

    work, written = f"TFRecord: {kind.name}", lambda _: plain(read())
    yield row(f"create, {work}", lambda: _create(path, values), written, TensorFlow=write)
    write()
    yield row(f"load_ark, {work}", lambda: kf.load_ark(path), TensorFlow=read)


def rows(bench: Bench, kinds: dict[str, Kind]) -> Iterator[Row]:
    import soundfile

    def read_sound(path: str) -> Any:
        return soundfile.read(path, dtype="int16")[::-1]

    for name in ("alignments", "utterances"):
        yield from _packed_rows(kinds[name])
    for name in ("4 x 13 matrices", "utterances"):
        yield from _file_for_each_rows(kinds[name], "htk", "NumPy", _read_htk)
        yield from _file_for_each_rows(kinds[name], "npy", "NumPy", np.load)
        yield from _npz_rows(kinds[name])
    for suffix in ("wav", "flac"):
        yield from _file_for_each_rows(kinds["waves"], suffix, "soundfile", read_sound)
    is_wanted = "TFRecord" in bench.only or not bench.only  # TensorFlow takes long to import
    if is_wanted and (tf := bench.optional("tensorflow")):
        for name in ("alignments", "vectors", "one column"):
            yield from _tfrecord_rows(tf, kinds[name])
