"""A loader as a tf.data.Dataset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..loaders.base import Controls, Loader
from ..loaders.batches import Batch

__all__ = ["as_dataset"]


def _plain(item: Any) -> Any:
    if not isinstance(item, Batch):
        return item
    keys = np.array([key.encode("utf-8", "surrogateescape") for key in item.keys], object)
    return {"keys": keys, "data": item.data, "lengths": item.lengths}


def as_dataset(loader: Loader[Any]) -> Any:
    """Each pass over the dataset is the loader's next epoch, starting from its current one.

    A FrameLoader's elements are its dicts. A BatchLoader's are dicts of "keys", "data" and
    "lengths". `map` picks a model's inputs and targets from either.
    """
    if not len(loader):
        raise ValueError("the loader has no batches, so their shapes cannot be known")
    controls = Controls(loader)
    [example] = controls.items(loader.epoch, range(1))
    unknown_axes = 2 if isinstance(example, Batch) else 1

    def spec(array: Any) -> Any:
        shape = [None if axis < unknown_axes else size for axis, size in enumerate(array.shape)]
        return tf.TensorSpec(shape, tf.string if array.dtype == object else array.dtype)

    passes = 0

    def one_pass() -> Iterator[Any]:
        nonlocal passes
        loader.set_epoch(loader.epoch + (passes > 0))
        passes += 1
        return map(_plain, loader)

    signature = tf.nest.map_structure(spec, _plain(example))
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    if controls.steady_length and not controls.place.resume_at:
        return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
    return dataset
