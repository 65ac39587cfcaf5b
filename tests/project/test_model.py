"""Writers, readers and accidents in random order, against a dict as the model."""

import contextlib
import os
import pickle
import random
import shutil

import numpy as np
import pytest
from helpers import assert_same

import kaldiio_fast as kf


class Interrupting(dict):
    """Is interrupted once all its records have been taken."""

    def __iter__(self):
        yield from super().__iter__()
        raise KeyboardInterrupt


class World:
    def __init__(self, name, seed):
        self.name, self.random = name, random.Random(seed)
        self.size = self.random.choice([3, 700, 9000])  # equal sizes make old offsets look right
        self.model, self.versions, self.tables = {}, 0, []
        self.create()

    def new_records(self, numbers):
        """A value says which key it is of, and which writing."""
        self.versions += 1
        chosen = self.random.sample(numbers, self.random.randint(1, min(len(numbers), 12)))
        return {str(n): np.full(self.size, n + 1000 * self.versions, np.float32) for n in chosen}

    def unused(self):
        return self.new_records([n for n in range(999) if str(n) not in self.model])

    def write(self, records, append):
        if self.random.random() < 0.5:
            return kf.save_ark(self.name, records, "a.scp", append)
        with kf.create(self.name, scp="a.scp", append=append, threads=1) as out:
            for key in records:
                out[key] = records[key]

    def rewritten(self, records):
        self.model = records
        self.tables = [(table, seen, False) for table, seen, _ in self.tables]

    def create(self):
        self.write(records := self.new_records(range(14)), append=False)
        self.rewritten(records)

    def append(self):
        self.write(records := self.unused(), append=True)
        self.model = self.model | records

    def interrupt_an_append(self):
        with pytest.raises(KeyboardInterrupt):
            self.write(Interrupting(self.unused()), append=True)

    def interrupt_a_replacement(self):
        with pytest.raises(KeyboardInterrupt), kf.create(self.name, scp="a.scp") as out:
            out["0"] = np.float32([-1])
            raise KeyboardInterrupt

    def open_during_an_append(self):
        with contextlib.suppress(KeyboardInterrupt), kf.create(self.name, append=True) as out:
            out["998998"] = np.zeros(200_000, np.float32)
            out["999999"] = np.zeros(200_000, np.float32)
            self.open()
            raise KeyboardInterrupt

    def touch(self):
        os.utime(self.random.choice([self.name, "a.scp"]), (self.random.randrange(2**31),) * 2)

    def copy(self):
        os.replace(shutil.copyfile(self.name, "copy"), self.name)

    def open(self):
        source, opener = self.random.choice(
            [("a.scp", kf.open), ("a.scp", kf.load_scp), (self.name, kf.open)]
        )
        table = opener(source)
        assert list(table) == list(self.model)
        self.tables = [*self.tables[-3:], (table, self.model, True)]

    def pickle(self):
        self.tables = [(pickle.loads(pickle.dumps(table)), *rest) for table, *rest in self.tables]

    def read_through(self):
        for read in (kf.load_ark(self.name), kf.prefetch("a.scp")):
            assert_same(dict(read), self.model)

    def look_up(self):
        for table, seen, intact in self.tables:
            for key in self.random.sample(list(seen), min(len(seen), 4)):
                if intact:
                    assert_same(table[key], seen[key])
                    continue
                with contextlib.suppress(kf.FormatError):
                    value = table[key]
                    assert (value == value[0]).all() and value[0] % 1000 == int(key)


STEPS = [
    *(World.create, World.append, World.interrupt_an_append, World.interrupt_a_replacement),
    *(World.open_during_an_append, World.touch, World.copy, World.pickle, World.read_through),
    *(World.open, World.look_up) * 3,
]


@pytest.mark.parametrize("name", ["a.ark", "a.arkz"])
@pytest.mark.parametrize("seed", range(8))
def test_against_a_dict(name, seed):
    world = World(name, seed)
    for step in world.random.choices(STEPS, k=90):
        step(world)
    world.read_through()
