"""Uploads: in parts, whole or not at all, and the list last."""

import time

import numpy as np
import pytest
from helpers import assert_same, facts_of, matrices, write_table
from object_server import web_address

import kaldiio_fast as kf

MEGABYTE = np.ones((256, 1024), np.float32)


def pending_uploads(s3):
    steps = [(seen.method, seen.path.partition("?")[2][:7], seen.status) for seen in s3.seen]
    ended = steps.count(("POST", "uploadI", 200)) + steps.count(("DELETE", "uploadI", 204))
    return steps.count(("POST", "uploads", 200)) - ended


@pytest.mark.parametrize("name", ["a.scp", "a.scpx"])
def test_parts_go_up_while_writing_and_the_list_comes_last(s3, name):
    ark, scp = f"{s3.folder}/a.ark", f"{s3.folder}/lists/{name}"
    with kf.create(ark, scp=scp, storage_options={"part_bytes": 5 << 20}) as out:
        for number in range(32):
            out[f"k{number}"] = MEGABYTE
        assert any("partNumber" in seen.path for seen in s3.seen)
        assert facts_of(ark) is None and facts_of(scp) is None
    assert [seen.method for seen in s3.seen[-2:]] == ["POST", "PUT"]
    assert s3.seen[-1].path.endswith(name)
    assert_same(kf.open(scp)["k31"], MEGABYTE)


@pytest.mark.parametrize("start", ["create", "WriteHelper"])
def test_an_exception_aborts(s3, start):
    ark, scp = f"{s3.folder}/a.ark", f"{s3.folder}/a.scp"
    out = kf.create(ark, scp=scp) if start == "create" else kf.WriteHelper(f"ark,scp:{ark},{scp}")
    with pytest.raises(KeyError), out:
        for number in range(19):
            out[f"k{number}"] = MEGABYTE
        raise KeyError
    assert s3.seen and not pending_uploads(s3)
    assert facts_of(ark) is None and facts_of(scp) is None


@pytest.mark.parametrize("failing", ["partNumber=1", "partNumber=2", "?uploadId"])
def test_a_failed_upload_leaves_the_old_pair(s3, rng, failing):
    ark, scp = f"{s3.folder}/a.ark", f"{s3.folder}/a.scp"
    write_table(ark, old := matrices(rng, 3), scp=scp)
    s3.fault = lambda method, path: "403" if failing in path and method != "DELETE" else None
    with pytest.raises(OSError, match=ark):
        new = {f"k{number}": MEGABYTE for number in range(7)}
        write_table(ark, new, scp=scp, storage_options={"part_bytes": 5 << 20})
    assert_same(kf.open(scp), old)
    assert not pending_uploads(s3)


def by_write_helper(ark, records, scp):
    with kf.WriteHelper(f"ark,scp:{ark},{scp}") as writer:
        for key, value in records.items():
            writer[key] = value


@pytest.mark.parametrize("write", [write_table, kf.save_ark, by_write_helper])
@pytest.mark.parametrize("name", ["a.scp", "a.scpx"])
def test_an_old_list_never_meets_a_new_archive(s3, write, name):
    ark, scp = f"{s3.folder}/a.ark", f"{s3.folder}/{name}"
    write(ark, {"older": MEGABYTE[:1]}, scp=scp)
    write(ark, old := {"a": MEGABYTE[:2]}, scp=scp)
    s3.fault = lambda method, path: "403" if method == "PUT" and path.endswith(".ark") else None
    with pytest.raises(PermissionError, match=ark):
        write(ark, {"b": -MEGABYTE[:2]}, scp=scp)
    assert_same(kf.open(scp), old)
    s3.seen.clear()
    s3.fault = lambda method, path: "403" if method == "PUT" and published() else None

    def published():
        return any(seen.method == "PUT" and seen.path.endswith(".ark") for seen in s3.seen)

    with pytest.raises(PermissionError, match=scp):
        write(ark, {"b": -MEGABYTE[:2]}, scp=scp)
    with pytest.raises(kf.FormatError, match="never finished"):
        kf.open(scp)


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ("partNumber", "503"),
        ("?uploadId", (200, {}, b"  <Error><Code>InternalError</Code></Error>")),
    ],
)
def test_a_step_is_retried(s3, step, fault):
    faults = [fault] * 2
    s3.fault = lambda method, path: faults.pop() if faults and step in path else None
    records = {f"k{number}": MEGABYTE for number in range(7)}
    write_table(f"{s3.folder}/a.ark", records, storage_options={"part_bytes": 5 << 20})
    assert_same(kf.open(f"{s3.folder}/a.ark"), records)
    assert not faults


def test_a_slow_upload_is_no_stall(s3, monkeypatch):
    def read_slowly(file, size):
        pieces = []
        while size:
            time.sleep(0.03)
            pieces.append(file.read(min(size, 64 << 10)))
            size -= len(pieces[-1])
        return b"".join(pieces)

    monkeypatch.setattr(s3, "read_body", read_slowly)
    options = {"stall_seconds": 0.3, "retry_seconds": 0}
    records = {f"k{number}": MEGABYTE for number in range(5)}
    write_table(f"{s3.folder}/a.ark", records, storage_options=options)
    assert_same(kf.open(f"{s3.folder}/a.ark"), records)


def test_a_silent_server_ends_an_upload(s3):
    s3.seconds, options = 300, {"stall_seconds": 0.05, "retry_seconds": 0}
    with pytest.raises(OSError, match="stalled"):
        write_table(f"{s3.folder}/a.ark", {"k": MEGABYTE}, storage_options=options)


def test_options_that_only_obstore_knows_reach_an_upload(s3):
    records, options = {"k": MEGABYTE}, {"unsigned_payload": True}
    write_table(f"{s3.folder}/a.ark", records, storage_options=options)
    assert s3.seen[-1].headers["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD"
    assert_same(kf.open(f"{s3.folder}/*.ark", storage_options=options), records)


@pytest.mark.parametrize("name", ["a.pfile", "a.npy", "a.htk", "a.ark.bz2", "a.tfrecord.gz"])
def test_other_formats(s3, tmp_path, name):
    for path in (tmp_path / name, f"{s3.folder}/{name}"):
        write_table(path, {"0" if name == "a.pfile" else "a": MEGABYTE})
    assert_same(dict(kf.open(path)), dict(kf.open(tmp_path / name)))


def test_an_empty_table(s3):
    write_table(f"{s3.folder}/a.ark", {}, scp=f"{s3.folder}/a.scp")
    for url in (f"{s3.folder}/a.ark", f"{s3.folder}/a.scp"):
        assert len(kf.open(url)) == len(kf.open(web_address(s3, url))) == 0


def test_what_is_refused_before_any_request(s3, tmp_path):
    ark, scp, records = f"{s3.folder}/a.ark", f"{s3.folder}/a.scp", {"k": MEGABYTE}
    for message, call in [
        ("appended", lambda: kf.create(ark, append=True)),
        ("appended", lambda: kf.save_ark(ark, records, append=True)),
        ("only be read", lambda: kf.create(web_address(s3, ark))),
        ("names only files in", lambda: kf.create(tmp_path / "a.ark", scp=scp)),
        ("names only files in", lambda: kf.create("s3://other/a.ark", scp=scp)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not s3.seen
