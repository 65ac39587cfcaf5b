"""Plain training scripts on two ranks, under the real Lightning, Accelerate and Keras."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import need

import kaldiio_fast as kf

pytestmark = pytest.mark.outside
START = """
import json, os, pathlib, sys
import kaldiio_fast as kf

def make(**ranks):
    return kf.BatchLoader({"x": "feats.ark"}, 2, shuffle=True, threads=1, **ranks)

def tell(name, found):
    pathlib.Path(f"{name}.json").write_text(json.dumps(found))
"""


@pytest.fixture(autouse=True)
def feats(in_scratch_folder, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    kf.save_ark("feats.ark", {f"u{n}": np.ones((3, 2), np.float32) for n in range(40)})


def run(code, *argument_lists):
    """Run a script once for each list of arguments, side by side."""
    Path("train.py").write_text(START + code)
    runs = [
        subprocess.Popen([sys.executable, "train.py", *map(str, arguments)], stderr=subprocess.PIPE)
        for arguments in argument_lists or [()]
    ]
    try:
        errors = [each.communicate(timeout=200)[1].decode()[-3000:] for each in runs]
        assert not any(each.returncode for each in runs), errors
    finally:
        for each in runs:
            each.kill()


def told(name):
    return json.loads(Path(f"{name}.json").read_text())


def epochs(numbers, rank, world_size=2):
    loader = kf.BatchLoader({"x": "feats.ark"}, 2, shuffle=True, rank=rank, world_size=world_size)
    loader.set_epoch(numbers.start)
    return [batch.keys for _ in numbers for batch in loader]


LIGHTNING = """
import pytorch_lightning as lightning, torch
from torchdata.stateful_dataloader import StatefulDataLoader
from kaldiio_fast.integrations.torch import LoaderDataset

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(2, 1), []

    def training_step(self, batch, _):
        self.seen.append(batch.keys)
        return self.layer(batch.data["x"]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)

    def on_train_end(self):
        tell(f"{self.name}{self.global_rank}", self.seen)

def fit(name, batches, checkpoint=None, **options):
    model = Model()
    model.name = name
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", **quiet, **options)
    trainer.fit(model, batches, ckpt_path=checkpoint)
"""


def test_lightning_gives_each_rank_its_share_of_each_epoch():
    need("pytorch_lightning"), need("torchdata")
    ways = {
        "plain": {},
        "forked": {"num_workers": 2},
        "persistent": {"num_workers": 2, "persistent_workers": True},
        "spawned": {"num_workers": 1, "multiprocessing_context": "spawn"},
    }
    code = f"""
if __name__ == "__main__":
    for name, workers in {ways}.items():
        batches = torch.utils.data.DataLoader(LoaderDataset(make()), batch_size=None, **workers)
        fit(name, batches, max_epochs=2, devices=2, strategy="ddp_fork", enable_checkpointing=False)
"""
    run(LIGHTNING + code)
    for name in ways:
        assert [told(f"{name}{rank}") for rank in (0, 1)] == [epochs(range(2), r) for r in (0, 1)]


def test_lightning_resumes_and_cuts_epochs_short():
    need("pytorch_lightning"), need("torchdata")
    code = """
for workers in (0, 2):
    def batches():
        return StatefulDataLoader(LoaderDataset(make()), batch_size=None, num_workers=workers)

    each = {"every_n_train_steps": 25}, {"every_n_epochs": 2}
    savers = [
        lightning.callbacks.ModelCheckpoint(f"saved{workers}", name, **when)
        for name, when in zip(("step", "epoch"), each)
    ]
    fit("first", batches(), max_epochs=2, callbacks=savers)
    for name in ("step", "epoch"):
        saved = f"saved{workers}/{name}.ckpt"
        fit(f"{name}{workers}-", batches(), saved, max_epochs=4, enable_checkpointing=False)
    fit(f"cut{workers}-", batches(), max_epochs=3, limit_train_batches=2)
"""
    run(LIGHTNING + code)
    for workers in (0, 2):
        assert told(f"step{workers}-0") == epochs(range(4), 0, 1)[25:]
        assert told(f"epoch{workers}-0") == epochs(range(2, 4), 0, 1)
        starts = [keys for n in range(3) for keys in epochs(range(n, n + 1), 0, 1)[:2]]
        assert told(f"cut{workers}-0") == starts


def test_accelerate_gets_every_batch_or_refuses_on_every_rank():
    need("accelerate")
    code = """
import accelerate, torch
from kaldiio_fast.integrations.torch import LoaderDataset

def refusal(batches):
    try:
        next(iter(batches))
    except ValueError as error:
        return str(error)

def train():
    dataset, accelerator = LoaderDataset(make()), accelerate.Accelerator(cpu=True)
    batches = torch.utils.data.DataLoader(dataset, batch_size=None)
    refusals = [refusal(prepared := accelerator.prepare(batches))]
    dataset.set_epoch(0)
    moved = (accelerate.utils.send_to_device(b, accelerator.device) for _ in "12" for b in batches)
    seen = [batch.keys for batch in moved]
    wrapped = torch.utils.data.DataLoader(torch.utils.data.ChainDataset([dataset]))
    sharded = accelerate.data_loader.prepare_data_loader(wrapped, dispatch_batches=False)
    tell(accelerator.process_index, [seen, *refusals, refusal(sharded)])

accelerate.debug_launcher(train, num_processes=2)

dataset = LoaderDataset(kf.FrameLoader({"x": "feats.ark"}, 10, shuffle=True))
batches = accelerate.Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(dataset, None))
dataset.load_state_dict(dataset.state_dict(5) | {"epoch": 3})
reason = refusal(batches)
batches.set_epoch(3)
tell("alone", [reason, len(list(batches)), len(list(batches)), dataset.loader.epoch])
"""
    run(code)
    for rank in range(2):
        seen, *refusals = told(rank)
        assert seen == epochs(range(2), rank)
        assert all("out of accelerator.prepare" in reason for reason in refusals)
    reason, *rest = told("alone")
    assert "set_epoch(3)" in reason and rest == [7, 12, 4]


def test_a_tensorflow_strategy_does_not_shard_a_ranked_loader_again():
    need("tensorflow")
    code = """
rank, *ports = map(int, sys.argv[1:])
cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
task = {"type": "worker", "index": rank}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
from kaldiio_fast.integrations.tensorflow import as_dataset

def keys(loader):
    dataset = strategy.experimental_distribute_dataset(as_dataset(loader).map(lambda b: b["keys"]))
    parts = (part for batch in dataset for part in strategy.experimental_local_results(batch))
    return [key.decode() for part in parts for key in part.numpy()]

tell(rank, [keys(make(rank=rank, world_size=2)), keys(make())])
"""
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = [server.getsockname()[1] for server in (one, two)]
    run(code, [0, *ports], [1, *ports])
    for first, second in zip(told(0), told(1), strict=True):
        assert sorted(first + second) == sorted(kf.open("feats.ark"))
