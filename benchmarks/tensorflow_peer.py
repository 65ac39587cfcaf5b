"""TFRecord through real TensorFlow, at the best of several settings."""

from __future__ import annotations

import functools
import itertools
import os
import time
from collections.abc import Callable
from typing import Any

from .harness import Pairs, consume
from .speech import Corpus

_SHARDS = 4  # one gzip stream cannot use a second core, but several can


def serialised(corpus: Corpus) -> list[bytes]:
    """Frames go in as raw bytes, which TensorFlow parses faster than a float list."""
    import tensorflow as tf

    def example(**values: bytes) -> bytes:
        lists = {name: tf.train.BytesList(value=[value]) for name, value in values.items()}
        features = {name: tf.train.Feature(bytes_list=held) for name, held in lists.items()}
        data: bytes = tf.train.Example(features={"feature": features}).SerializeToString()
        return data

    return [example(uttid=key.encode(), frames=matrix.tobytes()) for key, matrix in corpus.items()]


def write(path: str, examples: list[bytes], compression: str) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(path, compression) as writer:
        for example in examples:
            writer.write(example)


def _read(dataset: Any) -> Pairs:
    return ((key.decode(), frames) for key, frames in dataset.as_numpy_iterator())


def best_store(folder: str, corpus: Corpus, compression: str) -> tuple[str, Callable[[], Pairs]]:
    import tensorflow as tf

    os.mkdir(folder)
    paths = [os.path.join(folder, str(shard)) for shard in range(_SHARDS)]
    examples, width = serialised(corpus), next(iter(corpus.values())).shape[1]
    for shard, path in enumerate(paths):
        write(path, examples[shard::_SHARDS], compression)
    layout = dict.fromkeys(("uttid", "frames"), tf.io.FixedLenFeature([], tf.string))

    def parse(record: Any) -> Any:
        features = tf.io.parse_single_example(record, layout)
        frames = tf.io.decode_raw(features["frames"], tf.float32)
        return features["uttid"], tf.reshape(frames, (-1, width))

    timed = []
    for readers, parsers in itertools.product((None, 2, _SHARDS), (None, tf.data.AUTOTUNE)):
        dataset = tf.data.TFRecordDataset(paths, compression, 1 << 20, readers)
        reader = functools.partial(_read, dataset.map(parse, parsers).prefetch(16))
        start = time.perf_counter()
        consume(reader())
        timed.append((time.perf_counter() - start, reader))
    return folder, min(timed, key=lambda pair: pair[0])[1]
