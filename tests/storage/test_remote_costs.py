"""What parts of records, side tables and a half-full cache cost on a real S3 server."""

import io
import wave

import numpy as np
import pytest
from helpers import assert_same, write_table
from object_server import put

import kaldiio_fast as kf
from kaldiio_fast.stages import Cmvn, SelectFrames


def cost_of(s3, call):
    """Return the call's result, its requests and their bytes."""
    s3.seen.clear()
    return call(), len(s3.seen), sum(one.size for one in s3.seen)


def far_table(s3, name, records, **options):
    write_table(f"{s3.folder}/{name}.ark", records, scp=f"{s3.folder}/{name}.scpx", **options)
    return kf.open(f"{s3.folder}/{name}.scpx")


def test_rows_of_a_long_compressed_matrix(s3, rng):
    records = {key: rng.random((9000, 40), np.float32) for key in "ab"}
    table = far_table(s3, "feats", records, compression_method=2)
    whole = table["b"]
    part, requests, _ = cost_of(s3, lambda: table.read("b", rows=slice(5000, 5100)))
    assert np.array_equal(part, whole[5000:5100]) and requests <= 2


def test_a_segment_of_a_wav_file_costs_its_own_bytes(s3, rng):
    samples = rng.integers(-999, 999, 16000 * 60, np.int16)
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, 16000, 0, "NONE", ""))
        out.writeframes(samples.tobytes())
    put(f"{s3.folder}/r.wav", file.getvalue())
    put(f"{s3.folder}/wav.scp", "r r.wav\n")
    put(f"{s3.folder}/segments", "a r 10 12\nb r 50 51\n")
    table = kf.open(f"{s3.folder}/wav.scp", segments=f"{s3.folder}/segments")
    table["b"]  # the list's first recording sets its scale
    lengths, _, size = cost_of(s3, table.lengths)
    assert lengths.tolist() == [32000, 16000] and size < 20_000
    value, requests, size = cost_of(s3, lambda: table["a"])
    assert_same(value, (16000, samples[160_000:192_000]))
    assert requests == 2 and size < 80_000


@pytest.mark.parametrize("by", ["vad", "utterance", "speaker", "labels"])
def test_what_a_loader_looks_up_comes_in_few_requests(s3, rng, by):
    feats = {f"u{n:03}": rng.random((20, 4), np.float32) for n in range(200)}
    speakers = {key: f"s{key[2:]}" for key in feats}
    decisions = {key: (rng.random(20) < 0.7).astype(np.float32) for key in feats}
    if by in ("utterance", "speaker"):
        keys = feats if by == "utterance" else sorted(set(speakers.values()))
        side = {key: rng.random((2, 5)) + 1 for key in keys}
    else:
        side = (
            {k: v.astype(np.int32) for k, v in decisions.items()} if by == "labels" else decisions
        )
    write_table("feats.ark", feats)

    def loader_for(table, looked_up):
        if by == "labels":
            return kf.FrameLoader({"x": table, "y": looked_up}, ignore_labels={"y": [0]})
        if by == "vad":
            stage = SelectFrames(looked_up)
        else:
            stage = Cmvn(looked_up, speakers if by == "speaker" else None)
        return kf.BatchLoader({"x": table.apply(stage)}, max_frames=500)

    tables = far_table(s3, "feats", feats), far_table(s3, "side", side)
    loader, requests, _ = cost_of(s3, lambda: loader_for(*tables))
    assert requests < 15
    for found, wanted in zip(loader, loader_for(kf.open("feats.ark"), side), strict=True):
        assert_same(getattr(found, "data", found), getattr(wanted, "data", wanted))


def test_blocks_fetch_only_what_the_cache_lacks(s3, rng):
    records = {f"u{n:02}": rng.random((500, 80), np.float32) for n in range(40)}
    far_table(s3, "feats", records)
    table = kf.open(f"{s3.folder}/feats.scpx", cache="cache", cache_bytes=64 << 20)
    table.read_many(list(records)[::2], threads=1)
    batches, _, size = cost_of(s3, lambda: list(kf.BatchLoader({"x": table}, 4, shuffle="blocks")))
    found = {
        key: row for batch in batches for key, row in zip(batch.keys, batch.data["x"], strict=True)
    }
    assert_same(dict(sorted(found.items())), records)
    assert size < 0.65 * sum(matrix.nbytes for matrix in records.values())
