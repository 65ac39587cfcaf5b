"""Sharded conversion on a real Dask cluster of two worker processes, on loopback."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import assert_same, need
from object_server import KEY, SECRET, environment_for
from sharding import gate, leftovers, make_corpus, wait_for

import kaldiio_fast as kf


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = need("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        client.run(os.chdir, "/")  # as on another machine, where relative paths mean nothing
        yield client


def test_the_command_and_its_restart(cli, client):
    records, address = make_corpus(), client.scheduler.address
    words = f"convert in.scp out/f.JOB.arkz --scp out/all.scpx --shards 5 --dask {address}"
    cli(*words.split())
    assert_same(dict(kf.open("out/all.scpx")), records)
    assert "(5 already finished)" in cli(*words.split())[1]


def test_bad_data_comes_back_as_its_own_error(client):
    make_corpus()
    os.truncate("in.ark", os.path.getsize("in.ark") - 9)
    with pytest.raises(kf.FormatError, match="utt53"):
        kf.convert("in.scp", "out/f.JOB.ark", shards=2, executor=client.get_executor())


def test_from_and_to_s3_with_the_callers_options(client, s3, monkeypatch):
    records, folder = make_corpus(), s3.folder
    options = {"endpoint": s3.endpoint, "access_key_id": KEY, "secret_access_key": SECRET}
    # Everyone's own settings lead to the test's server too, but with a key that it refuses.
    wrong = environment_for(s3.endpoint) | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    client.run(lambda: os.environ.update(wrong))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    kf.convert("in.scp", f"{folder}/in.ark", scp=f"{folder}/in.scp", storage_options=options)
    how = {"shards": 3, "executor": client.get_executor(), "storage_options": options}
    for skipped, level in ((0, 1), (3, 1), (0, 2)):
        target, listing = f"{folder}/f.JOB.arkz", f"{folder}/all.scpx"
        how["force"] = level == 2  # which is other work
        done = kf.convert(f"{folder}/in.scp", target, scp=listing, level=level, verify=True, **how)
        assert done.skipped_shards == skipped
        assert_same(dict(kf.open(listing, storage_options=options)), records)
    kf.convert(listing, "out/f.JOB.ark", scp="out/all.scp", **how)
    assert_same(dict(kf.open("out/all.scp")), records)
    assert not any(SECRET.encode() in path.read_bytes() for path in Path("out").iterdir())


def test_a_worker_is_killed_in_mid_conversion(client):
    gate(records := make_corpus(), 59)
    with ThreadPoolExecutor(1) as caller:
        how = {"scp": "out/all.scp", "shards": 4, "executor": client.get_executor()}
        converting = caller.submit(kf.convert, "in.scp", "out/f.JOB.arkz", **how)
        try:
            wait_for("gate.reached")
            wait_for("out/.partial-*-f.4.arkz")
            [partial] = Path("out").resolve().glob(".partial-*-f.4.arkz")
            workers = map(need("psutil").Process, client.run(os.getpid).values())
            [writer] = [w for w in workers if str(partial) in [f.path for f in w.open_files()]]
            writer.kill()
        finally:
            Path("gate.open").touch()
        assert converting.result(60).records == 60
    assert_same(dict(kf.open("out/all.scp")), records)
    assert not leftovers()
