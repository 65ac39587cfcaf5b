"""Seeded property tests with real Kaldi as the judge."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, parse

import kaldiio_fast as kf

LARGEST = float(np.finfo(np.float32).max)


def awkward_matrices(rng):
    draws = [
        lambda shape: rng.normal(size=shape) * 10.0 ** rng.integers(-44, 37),
        lambda shape: rng.normal(size=shape) * 5 + 10,
        lambda shape: rng.integers(-2, 300, shape),
        lambda shape: 1 + rng.integers(0, 4, shape) * 2.0**-23,
        lambda shape: rng.choice([0.0, -0.0, 1e-45, 1.0], shape),
        lambda shape: rng.uniform(0, LARGEST, shape) * rng.choice([-1, 1]) * (np.prod(shape) > 1),
        lambda shape: rng.choice([-LARGEST / 2, 0, LARGEST / 2], shape),
        lambda shape: np.full(shape, rng.choice([0, -3.5, 1e30, -LARGEST])),
        lambda shape: rng.standard_cauchy(shape) * 1e-39,
        lambda shape: rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape),
    ]
    sizes = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 79, 81, 130]
    return {
        f"m{i}": draws[i % len(draws)](tuple(rng.choice(sizes, 2))).astype(np.float32)
        for i in range(300)
    }


@pytest.mark.parametrize("method", range(1, 8))
def test_compression_matches_both_ways(kaldi, rng, method, both_code_paths):
    records = awkward_matrices(rng)
    options = "--compress=true", f"--compression-method={method}"
    packed = kaldi("copy-feats", *options, "ark:-", "ark:-", stdin=ark_bytes(records))
    assert ark_bytes(records, compression_method=method) == packed
    assert_same(parse(packed), parse(kaldi("copy-matrix", "ark:-", "ark:-", stdin=packed)))


def test_long_compressed_matrix_and_its_ranges(kaldi, rng, both_code_paths):
    matrix = rng.normal(size=(70_000, 9)).astype(np.float32)
    kf.save_ark("a.ark", {"a": matrix}, compression_method=2)
    plain = ark_bytes({"a": matrix})
    packed = kaldi("copy-feats", "--compress=true", "ark:-", "ark:-", stdin=plain)
    assert Path("a.ark").read_bytes() == packed
    Path("r.scp").write_text("x a.ark:2[100:299]\ny a.ark:2[69990:70002,2:7]\nz a.ark:2[5:69000]\n")
    wanted = parse(kaldi("copy-matrix", "scp:r.scp", "ark:-"))
    assert_same(list(kf.load_scp_sequential("r.scp")), wanted)


def random_bits(rng, shape):
    values = rng.integers(0, 2**32, shape, np.uint32).view(np.float32)
    return np.where(np.isfinite(values), values, np.float32(LARGEST))


def test_kaldi_reads_our_text_to_the_bit(kaldi, rng):
    records = {"bits": random_bits(rng, (300, 100)), **awkward_matrices(rng)}
    text = ark_bytes(records, text=True)
    assert kaldi("copy-matrix", "ark:-", "ark:-", stdin=text) == ark_bytes(records)


def test_we_read_kaldis_text_to_the_bit(kaldi, rng):
    records = {"bits": random_bits(rng, (300, 100)) / 2, **awkward_matrices(rng)}
    text = kaldi("copy-matrix", "ark:-", "ark,t:-", stdin=ark_bytes(records))
    assert_same(parse(text), parse(kaldi("copy-matrix", "ark:-", "ark:-", stdin=text)))


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("program", "kind", "values"),
    [
        ("copy-int-vector", "int-vector", [np.int32([1, -(2**31), 2**31 - 1]), np.int32([])]),
        ("copy-vector", "vector", [np.float32([1, 2]), np.float32([]), np.float32([1e-5, 3e20])]),
        ("copy-post", "posterior", [[[(1, 0.25), (7, 0.75)], []], [], [[(3, 1.0)]]]),
        ("copy-gselect", "int-vector-vector", [[[1, 2], [], [-3]], [], [[]]]),
    ],
)
def test_kaldi_reads_our_archive_and_scp(kaldi, program, kind, values, text):
    records = {f"u{i}": value for i, value in enumerate(values)}
    kf.save_ark("a.ark", records, scp="a.scp", text=text, kind=kind)
    for rspecifier in ("ark:a.ark", "scp:a.scp"):
        assert kaldi(program, rspecifier, "ark:-") == ark_bytes(records, kind=kind)


def test_kaldi_reads_our_waves(kaldi, rng):
    records = {"mono": (16000, rng.integers(-999, 999, 77, np.int16))}
    records["stereo"] = 8000, rng.integers(-999, 999, (50, 2), np.int16)
    assert kaldi("wav-copy", "ark:-", "ark:-", stdin=ark_bytes(records)) == ark_bytes(records)


def test_kaldi_reads_on_after_our_empty_compressed_matrix(kaldi):
    records = {"empty": np.zeros((0, 0), np.float32), "next": np.zeros((1, 1), np.float32)}
    packed = ark_bytes(records, compression_method=1)
    assert kaldi("copy-matrix", "ark:-", "ark:-", stdin=packed) == ark_bytes(records)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_whole_file_int_vector(kaldi, binary):
    kaldi("copy-int-vector", f"--binary={binary}", "-", "v", stdin=b"[ 4 -7 300 ]\n")
    for location in ("v", "cat v |"):
        assert_same(kf.load_mat(location), np.int32([4, -7, 300]))


def test_names_a_neural_network_example(kaldi):
    kf.save_ark("f.ark", {"u": np.ones((9, 2), np.float32)})
    kf.save_ark("p.ark", {"u": [[(0, 1.0)]] * 9}, kind="posterior")
    kaldi("nnet3-get-egs", "--num-pdfs=2", "--num-frames=9", "ark:f.ark", "ark:p.ark", "ark:e.ark")
    with pytest.raises(kf.FormatError, match="<Nnet3Eg>"):
        list(kf.load_ark("e.ark"))
