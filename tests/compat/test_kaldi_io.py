"""Our kaldi_io names, beside the real package wherever that works."""

import gzip
import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, cell, matrices, need, read_until_error, run_python

import kaldiio_fast as kf
from kaldiio_fast import kaldi_io

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3) / 4
POSTERIOR = [[(1, 0.5), (7, 0.25)], [(2, 1.0), (3, 0.0)]]
SAMPLES = [
    ("mat", MATRIX),
    ("mat", MATRIX.astype(np.float64)),
    ("vec_flt", MATRIX[1]),
    ("vec_flt", np.array([0.1, 1e300])),
    ("vec_flt", np.empty(0, np.float32)),
    ("vec_int", np.array([3, -1, 2**31 - 1], np.int32)),
    ("post", POSTERIOR),
]


@pytest.fixture
def real(monkeypatch):
    for name in ("PATH", "KALDI_ROOT"):  # it edits these on import
        monkeypatch.setenv(name, os.environ.get(name, "."))
    return need("kaldi_io")


def copied(value):
    return value.copy() if isinstance(value, np.ndarray) else value


def test_every_name_is_there(real):
    names = {name for name, value in vars(real.kaldi_io).items() if callable(value)}
    assert {name for name in names if not hasattr(kaldi_io, name)} <= {"_strip_mat_range"}


def test_importing_changes_nothing():
    code = """
        import os
        before = dict(os.environ)
        from kaldiio_fast.kaldi_io.kaldi_io import read_mat
        from kaldiio_fast import kaldi_io
        assert kaldi_io.kaldi_io.read_mat is read_mat and dict(os.environ) == before
    """
    done = run_python(code)
    assert not done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(("name", "value"), SAMPLES)
def test_same_bytes_and_values_as_the_real_one(real, name, value):
    for module, path in ((real, "real.ark"), (kaldi_io, "ours.ark")):
        with module.open_or_fd(f"ark:{path}", "wb") as stream:
            for key in ("a", "é"):
                getattr(module, f"write_{name}")(stream, value, key=key)
    assert Path("ours.ark").read_bytes() == Path("real.ark").read_bytes()
    Path("a.ark.gz").write_bytes(gzip.compress(Path("real.ark").read_bytes()))
    Path("a.scp").write_text("é real.ark:2\n", "utf-8")
    calls = [("_ark", source) for source in ("ark,o:real.ark", "a.ark.gz", "ark:cat real.ark |")]
    for ending, source in calls + [("_scp", "scp:a.scp")] * (name != "vec_int"):
        wanted = [(key, copied(v)) for key, v in getattr(real, f"read_{name}{ending}")(source)]
        assert_same(list(getattr(kaldi_io, f"read_{name}{ending}")(source)), wanted)
    assert_same(getattr(kaldi_io, f"read_{name}")("real.ark:2"), value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mat", "a  [\n  1 0.1 \n  3 1e-05 ]\nb  [\n  5 ]\n"),
        ("vec_flt", "a  [ 1 0.1 ]\nb  [ 2 3 ]\n"),
        ("vec_flt", "a 1 0.1\nb 2 3\n"),
        ("vec_int", "a 1 2 3 \nb  [ 4 5 ]\n"),
    ],
)
def test_text_as_the_real_one_reads_it(real, name, text):
    Path("a.txt").write_text(text)
    wanted = list(getattr(real, f"read_{name}_ark")("a.txt"))
    if name == "vec_int":
        wanted = [(key, vector.astype(np.int32)) for key, vector in wanted]
    assert_same(list(getattr(kaldi_io, f"read_{name}_ark")("a.txt")), wanted)
    with open("a.txt", "rb") as stream:
        keys = iter(lambda: kaldi_io.read_key(stream), None)
        assert_same([(key, getattr(kaldi_io, f"read_{name}")(stream)) for key in keys], wanted)


def test_confusion_network_times(real):
    times = b"\0B" + cell(2) + struct.pack("<" + "bf" * 4, 4, 0, 4, 0.5, 4, 0.5, 4, 1.25)
    Path("a.ark").write_bytes(b"a " + times + b"b " + times)
    wanted = [(key, [(0.0, 0.5), (0.5, 1.25)]) for key in "ab"]
    assert list(kaldi_io.read_cntime_ark("a.ark")) == wanted == list(real.read_cntime_ark("a.ark"))


def test_segments_as_the_real_one_reads_them(real, rng):
    times = np.cumsum(rng.integers(20, 900, 400)).reshape(-1, 2) / 1000
    Path("segments").write_text("".join(f"u{a} rec {a} {b}\n" for a, b in times))
    wanted = real.read_segments_as_bool_vec("segments", True)
    assert_same(kaldi_io.read_segments_as_bool_vec("segments", True), (wanted[0], "rec"))
    for text in ("", "a one 0 1\nb two 1 2\n", "a one 0 1e30\n"):
        Path("segments").write_text(text)
        with pytest.raises(AssertionError):
            kaldi_io.read_segments_as_bool_vec("segments")


@pytest.mark.parametrize("method", [None, 2, 3, 5])
def test_what_plda_readers_call(rng, method):
    data = ark_bytes(matrices(rng, 1, (9, 10)), compression_method=method)
    [(_, wanted)] = kf.load_ark(io.BytesIO(data))
    stream = io.BytesIO(data[10:] + b"FV " + cell(1) + bytes(4) + b"\n  1 2\n  3 4 ]\nrest")
    if method:
        assert_same(kaldi_io._read_compressed_mat(stream, stream.read(3).decode()), wanted)
    else:
        assert_same(kaldi_io._read_mat_binary(stream), wanted)
    assert_same(kaldi_io._read_vec_flt_binary(stream), np.zeros(1, np.float32))
    assert_same(kaldi_io._read_mat_ascii(stream), np.array([[1, 2], [3, 4]], np.float32))
    assert stream.read() == b"rest"


def test_the_defects_are_gone():
    ragged = [[], [(1, 0.5)], [(2, 0.25), (3, 0.75)]]
    with gzip.open("p.gz", "ab") as stream:
        kaldi_io.write_post(stream, ragged, "a")
    assert list(kaldi_io.read_post_rxspec("ark:p.gz")) == [("a", ragged)]
    with open("a.ark", "wb") as ark, open("a.scp", "w") as scp:
        kaldi_io.write_ark_scp("a", MATRIX, ark, scp)
        scp.write("b\ta.ark:2[1:2]\nc missing.ark:2\n")
    good, _ = read_until_error(kaldi_io.read_mat_scp("a.scp"), FileNotFoundError)
    assert_same(good, [("a", MATRIX), ("b", MATRIX[1:3])])
    with pytest.raises(kaldi_io.SubprocessFailed):
        list(kaldi_io.read_mat_ark("ark:cat a.ark; exit 3 |"))
    with pytest.raises(kaldi_io.SubprocessFailed):
        kaldi_io.popen("exit 3", "wb").close()
    kaldi_io.write_mat("ark:| sleep 0.1; cat >b.mat", MATRIX)
    assert_same(kaldi_io.read_mat(Path("b.mat")), MATRIX)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: kaldi_io.read_mat(io.BytesIO(b"\0BXX 1234")), kaldi_io.UnknownMatrixHeader),
        (lambda: kaldi_io.read_mat(io.BytesIO(b" [\n 1 2\n")), kaldi_io.BadInputFormat),
        (lambda: kaldi_io.read_vec_flt(io.BytesIO(b"\0BXX 1")), kaldi_io.UnknownVectorHeader),
        (lambda: kaldi_io.write_mat("x", MATRIX.astype(int)), kaldi_io.UnsupportedDataType),
        (lambda: kaldi_io.write_mat("x", MATRIX[0]), AssertionError),
        (lambda: kaldi_io.write_mat("x", MATRIX, "a b"), AssertionError),
        (lambda: kaldi_io.write_vec_int("x", MATRIX[0]), AssertionError),
        (lambda: kaldi_io.read_key(io.StringIO("a ")), AssertionError),
        (lambda: kaldi_io.read_key(io.BytesIO(b"a\nb ")), AssertionError),
    ],
)
def test_errors_are_of_both_families(call, error):
    with pytest.raises(error) as caught:
        call()
    assert isinstance(caught.value, kf.FormatError) and not Path("x").exists()


def test_a_range_is_clipped_to_the_matrix(real):
    kf.save_ark("a.ark", {"k": MATRIX})
    Path("a.scp").write_text("cols a.ark:2[:,1:3]\nrows a.ark:2[2:99]\n")
    assert_same(dict(kaldi_io.read_mat_scp("a.scp")), dict(real.read_mat_scp("a.scp")))


@pytest.mark.parametrize("target", ["ark,t:a.txt", "ark,scp:a.ark,a.scp"])
def test_a_specifiers_options_that_writing_would_drop_are_refused(target):
    with pytest.raises(ValueError, match="one binary file"):
        kf.kaldi_io.write_mat(target, np.ones((2, 2), np.float32), "k")
