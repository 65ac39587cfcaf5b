"""A loader as a tf.data.Dataset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from .._core import FillPool
from ..loaders.collate import Batch
from ..loaders.loader import Loader

__all__ = ["as_dataset"]


def _strings(texts: list[Any]) -> Any:
    """A list of words becomes one string."""
    lines = (text if isinstance(text, str) else " ".join(text) for text in texts)
    return np.array([line.encode("utf-8", "surrogateescape") for line in lines], object)


def _plain(item: Any) -> Any:
    if not isinstance(item, Batch):
        return item
    data = {name: _strings(x) if isinstance(x, list) else x for name, x in item.data.items()}
    return {"keys": _strings(item.keys), "data": data, "lengths": item.lengths}


def _stating_length(dataset: Any, most: int) -> Any:
    """Keras cuts every epoch to the first one's length, unless the dataset states its own.

    `assert_cardinality` would refuse a resumed pass, which is shorter. A choice among datasets
    counts as endless if one of them is, even one that is never chosen, so `take` has a length.
    """
    zeros = tf.data.Dataset.from_tensors(tf.constant(0, tf.int64)).repeat()
    endless = dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    chosen = tf.data.Dataset.choose_from_datasets([dataset, endless], zeros, True)
    return chosen.take(most)


def as_dataset(loader: Loader[Any]) -> Any:
    """Each pass over the dataset is the loader's next epoch, starting from its current one.

    A FrameLoader's elements are its dicts. A BatchLoader's are dicts of "keys", "data" and
    "lengths". `map` picks a model's inputs and targets from either.
    """
    random = loader._position.random()
    if not (
        length := loader._length(random, ())
    ):  # what other ranks left of an epoch is never longer
        raise ValueError("the loader has no batches, so their shapes cannot be known")
    [example] = loader._batches(FillPool(), random, range(1), ())
    unknown_axes = 2 if isinstance(example, Batch) else 1

    def spec(array: Any) -> Any:
        shape = [None if axis < unknown_axes else size for axis, size in enumerate(array.shape)]
        return tf.TensorSpec(shape, tf.string if array.dtype == object else array.dtype)

    place = loader._position
    requests_met: int | None = None

    def one_pass() -> Iterator[Any]:
        nonlocal requests_met
        with place.guard.lock:
            # A state from an epoch's very end leaves an empty pass, at which `repeat` would stop.
            is_spent = place.resume_at >= len(loader) and not place.named
            if requests_met == place.requests or is_spent:
                loader.set_epoch(loader.epoch + 1)
            requests_met = place.requests
            return map(_plain, loader)

    signature = tf.nest.map_structure(spec, _plain(example))
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    if loader._has_steady_length():
        dataset = _stating_length(dataset, length)
    elif place.resume_at:
        dataset = _stating_length(dataset, loader._most_batches() or (1 << 31) - 1)
    options = tf.data.Options()
    options.experimental_warm_start = False  # an iterator that is never used must start no pass
    options.experimental_optimization.inject_prefetch = False  # the loader's place would run ahead
    return dataset.with_options(options)
