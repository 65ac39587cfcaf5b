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
    if not audio:
        ark = f"{folder}/back.ark"
        ours = lambda: kf.convert(scp, ark, force=True)  # noqa: E731
        theirs = {peer: lambda: _write_ark(kind, ark, peers[peer]())}
        yield row(f"convert from {work}", ours, lambda _: plain(kf.load_ark(ark)), **theirs)


def _create(path: str, values: dict[str, Any]) -> None:
    with kf.create(path) as table:
        for key, value in values.items():
            table[key] = value


def _sync(path: str) -> None:
    with open(path) as file:
        os.fsync(file.fileno())


def _write_ark(kind: Kind, path: str, pairs: Any) -> None:
    import kaldi_native_io

    with getattr(kaldi_native_io, f"{kind.native}Writer")(f"ark:{path}") as writer:
        for key, value in pairs:
            writer.write(key, value.tolist() if kind.native == "Int32Vector" else value)
    _sync(path)


def _npz_rows(kind: Kind) -> Iterator[Row]:
    path, values = f"{kind.stem}.npz", dict(itertools.islice(kind.values.items(), 2000))
    read = lambda: _read_npz(path)  # noqa: E731
    saving = lambda: np.savez(path, **values) or _sync(path)  # noqa: E731
    work, written = f"npz: {kind.name}", lambda _: plain(read())
    yield row(f"create, {work}", lambda: _create(path, values), written, NumPy=saving)
    saving()
    yield row(f"load_ark, {work}", lambda: kf.load_ark(path), NumPy=read)


def _tfrecord_rows(tf: Any, kind: Kind) -> Iterator[Row]:
    path, values = f"{kind.stem}.tfrecord", dict(itertools.islice(kind.values.items(), 2000))
    is_integer = kind.native == "Int32Vector"

    def write(pairs: Any = None) -> None:
        with tf.io.TFRecordWriter(path) as writer:
            for key, value in pairs or values.items():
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
    kf.save_ark(ark := f"{path}.ark", values)
    pairs = lambda: ((k, np.asarray(v)) for k, v in native_pairs(kind, f"ark:{ark}"))  # noqa: E731
    ours = lambda: kf.convert(ark, path, force=True)  # noqa: E731
    yield row(f"convert to {work}", ours, written, TensorFlow=lambda: write(pairs()))
    ours = lambda: kf.convert(path, ark, force=True)  # noqa: E731
    theirs = lambda: _write_ark(kind, ark, read())  # noqa: E731
    yield row(f"convert from {work}", ours, lambda _: plain(kf.load_ark(ark)), TensorFlow=theirs)


def _conversion_rows(kind: Kind, suffix: str, peer: str, read: Any, write: Any) -> Iterator[Row]:
    """The peer is a loop between kaldi_native_io and the format's usual library."""
    other, back = f"{kind.stem}-converted.{suffix}", f"{kind.stem}-back.ark"
    kf.convert(kind.ark, other, scp=f"{other}.scp", force=True)

    def write_other() -> None:
        write(other, native_pairs(kind, f"ark:{kind.ark}"))
        _sync(other)

    def write_back() -> None:
        _write_ark(kind, back, read(other))

    def values_in(path: str) -> Any:
        return lambda _: plain(value for _, value in kf.load_ark(path))

    ours = lambda: kf.convert(kind.ark, other, scp=f"{other}.scp", force=True)  # noqa: E731
    yield row(f"convert to {suffix}: {kind.name}", ours, values_in(other), **{peer: write_other})
    ours = lambda: kf.convert(other, back, force=True)  # noqa: E731
    yield row(f"convert from {suffix}: {kind.name}", ours, values_in(back), **{peer: write_back})


def _read_npz(path: str) -> Iterator[tuple[str, Any]]:
    with np.load(path) as arrays:
        yield from arrays.items()


def _write_npz(path: str, pairs: Any) -> None:
    np.savez(path, **{key: np.array(value) for key, value in pairs})


_PFILE_HEADER = 32768


def _read_pfile(path: str) -> Iterator[tuple[str, Any]]:
    with open(path, "rb") as file:
        lines = file.read(_PFILE_HEADER).rstrip(b"\0").decode().splitlines()
        facts = {words[0]: words[1] for words in map(str.split, lines) if words[1:]}
        frames, cols = int(facts["-num_frames"]), int(facts["-num_features"])
        rows = np.fromfile(file, ">f4", frames * (cols + 2)).reshape(frames, -1)
        starts = np.fromfile(file, ">i4").tolist()
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        yield str(number), rows[start:end, 2:].astype(np.float32)


def _write_pfile(path: str, pairs: Any) -> None:
    starts = [0]
    with open(path, "wb") as file:
        file.seek(_PFILE_HEADER)
        for number, (_, value) in enumerate(pairs):
            frames, cols = value.shape
            rows = np.empty((frames, cols + 2), ">i4")
            rows[:, 0], rows[:, 1], rows.view(">f4")[:, 2:] = number, np.arange(frames), value
            file.write(rows.data)
            starts.append(starts[-1] + frames)
        file.write(np.array(starts, ">i4").data)
        size = starts[-1] * (cols + 2)
        file.seek(0)
        file.write(
            f"-pfile_header version 0 size {_PFILE_HEADER}\n-num_sentences {len(starts) - 1}\n"
            f"-num_frames {starts[-1]}\n-first_feature_column 2\n-num_features {cols}\n"
            f"-first_label_column {cols + 2}\n-num_labels 0\n-format dd{'f' * cols}\n"
            f"-data size {size} offset 0 ndim 2 nrow {starts[-1]} ncol {cols + 2}\n"
            f"-sent_table_data size {len(starts)} offset {size} ndim 1\n-end\n".encode()
        )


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
        yield from _conversion_rows(kinds[name], "npz", "NumPy", _read_npz, _write_npz)
        yield from _conversion_rows(kinds[name], "pfile", "NumPy", _read_pfile, _write_pfile)
    for suffix in ("wav", "flac"):
        yield from _file_for_each_rows(kinds["waves"], suffix, "soundfile", read_sound)
    is_wanted = "TFRecord" in bench.only or not bench.only  # TensorFlow takes long to import
    if is_wanted and (tf := bench.optional("tensorflow")):
        for name in ("alignments", "vectors", "one column"):
            yield from _tfrecord_rows(tf, kinds[name])
