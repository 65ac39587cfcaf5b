"""Where credentials go, where they do not, and how they are renewed."""

import copy
import multiprocessing
import pickle
import traceback
from datetime import datetime, timezone
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, matrices, need, write_table
from object_server import KEY, SECRET, Proxy, web_address

import kaldiio_fast as kf

HEADERS = {"headers": {"X-Token": SECRET}}
VALUE = np.ones((2, 3), np.float32)


@pytest.fixture
def url(s3, rng):
    s3.records = matrices(rng, 20, (300, 400), 40)
    write_table(f"{s3.folder}/a.arkz", s3.records, scp=f"{s3.folder}/feats.scp", level=1)
    return f"{s3.folder}/a.arkz"


def test_a_token_goes_to_one_origin(s3):
    kf.save_mat(url := f"{s3.folder}/a.mat", VALUE)
    s3.seen.clear()
    with Proxy(s3.target) as public:
        names = web_address(public, url), web_address(s3, url)
        Path("a.scp").write_text("a {}\nb {}\n".format(*names))
        for source in ("a.scp", "scp,p:a.scp", names):
            with pytest.raises(ValueError, match="give it 'origin'"):
                kf.open(source, storage_options=HEADERS)
        assert not s3.seen and not public.seen
        table = kf.open("a.scp", storage_options=HEADERS | {"origin": s3.endpoint})
        assert_same(table, {"a": VALUE, "b": VALUE})
        assert all("x-token" in seen.headers for seen in s3.seen)
        assert not any("x-token" in seen.headers for seen in public.seen)


def test_a_bucket_is_filled_from_the_web(s3, url):
    options = {"key": KEY, "secret": SECRET, "origin": "s3://"}
    kf.convert(web_address(s3, url), f"{s3.folder}/b.ark", storage_options=options)
    assert_same(kf.open(f"{s3.folder}/b.ark"), s3.records)


def test_a_credential_is_not_pickled_for_a_checkpoint(s3, url):
    table = kf.open(web_address(s3, url), storage_options=HEADERS)
    loader = kf.BatchLoader({"x": table}, 2)
    keyed = kf.DataDir(s3.folder, storage_options={"key": KEY, "secret": SECRET})
    signed = kf.open(f"{web_address(s3, url)}?token={SECRET}")
    for holder in (table, loader, keyed, keyed.feats, signed):
        with pytest.raises(pickle.PicklingError, match="state_dict"):
            pickle.dumps(holder)
        assert SECRET not in repr(holder)
    assert SECRET.encode() not in pickle.dumps(loader.state_dict())
    assert_same(copy.deepcopy(table), s3.records)
    harmless = kf.open(url, storage_options={"endpoint": s3.endpoint, "retry_seconds": 1})
    assert_same(pickle.loads(pickle.dumps(harmless)), s3.records)


def test_a_spawned_worker_gets_it(s3, url):
    table = kf.open(web_address(s3, url), storage_options=HEADERS)
    s3.seen.clear()
    context = multiprocessing.get_context("spawn")
    with context.Pool(1, len, [table]) as pool:
        assert_same(pool.apply(getitem, [table, "utt0010"]), s3.records["utt0010"])
    assert s3.seen and all("x-token" in seen.headers for seen in s3.seen)


def test_a_rewritten_profile_reaches_an_open_writer(s3, url, monkeypatch):
    def log_in(secret):
        keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {secret}\n"
        Path("credentials").write_text(f"[default]\n{keys}")

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(Path("credentials").resolve()))
    log_in("old")
    table = kf.DataDir(s3.folder)
    with pytest.raises(PermissionError):
        len(table.feats)
    with kf.create(f"{s3.folder}/b.ark") as out:  # which keeps the client that had the old keys
        log_in(SECRET)
        out["k"] = VALUE
    assert_same([table.feats, kf.open(f"{s3.folder}/b.ark")], [s3.records, {"k": VALUE}])


def test_expired_keys_are_a_refusal(s3, url):
    s3.fault = lambda method, path: (400, {}, b"<Error><Code>ExpiredToken</Code></Error>")
    for call in (lambda: kf.open(url), lambda: kf.DataDir(s3.folder).feats):
        with pytest.raises(PermissionError, match="ExpiredToken"):
            call()


def test_a_provider_is_asked_again(s3, url):
    answers = [ConnectionResetError(SECRET), "revoked", ConnectionResetError(SECRET)]

    def provider():
        if isinstance(secret := answers.pop(0) if answers else SECRET, Exception):
            raise secret
        expiry = datetime(2999, 1, 1, tzinfo=timezone.utc)
        return {"access_key_id": KEY, "secret_access_key": secret, "expires_at": expiry}

    assert_same(kf.open(url, storage_options={"credential_provider": provider}), s3.records)
    assert not answers


def test_what_is_wrong_with_the_keys_is_said_without_them(s3, url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(PermissionError, match="no credentials were found"):
        kf.open(url)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("config").resolve()))
    program = f"[default]\ncredential_process = sh -c 'echo {SECRET} >&2; exit 1'\n"
    for text, message in (program, "log in again"), (f"{SECRET}\n", "not a valid file"):
        Path("config").write_text(text)
        with pytest.raises((PermissionError, ValueError), match=message) as caught:
            kf.open(url)
        assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.outside
def test_a_data_loaders_worker_gets_it(s3, url):
    data = need("torch").utils.data
    from kaldiio_fast.integrations.torch import LoaderDataset

    table = kf.open(web_address(s3, url), storage_options=HEADERS)
    dataset = LoaderDataset(kf.BatchLoader({"x": table}, 5))
    s3.seen.clear()
    batches = data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")
    assert len(list(batches)) == 4
    assert s3.seen and all("x-token" in seen.headers for seen in s3.seen)
