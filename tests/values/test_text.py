import subprocess
from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, missing, parse, run_python

import kaldiio_fast as kf

f32, i32 = np.float32, np.int32


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (b"[ 1 2 ]\n", i32([1, 2])),
        (b"[ 0 0.5 ]\n", f32([0, 0.5])),
        (b"[ 1e-05 ]", f32([1e-5])),
        (b"[ 3000000000 ]\n", f32([3e9])),
        (b"[ ]\n", f32([])),
        (b"[]\n", f32([])),
        (b"[1.0 2] \r\n", f32([1, 2])),
        (b"[ .5 +1 -inf nan]\n", f32([0.5, 1, -np.inf, np.nan])),
        (b"[ 1 2\n 3 4 ]\n", f32([[1, 2], [3, 4]])),
        (b"[\r\n\r\n 1\t2 \r 3 4\r\n]\r\n", f32([[1, 2], [3, 4]])),
        (b"\n\n [\n 1 2 ]\n", f32([[1, 2]])),
        (b"[\n]\n", np.zeros((0, 0), f32)),
        (b"+7 007 -1", i32([7, 7, -1])),
        (b"1 2.5\n", f32([1, 2.5])),
        (b"\n", i32([])),
    ],
)
def test_text_forms(text, wanted):
    assert_same(parse(b"k " + text), [("k", wanted)])


def test_a_key_alone_on_its_line():
    records = parse(b"\xef\xbb\xbfa\r\nb\n[\n 1 ]\n\nc\t5\nd\n")
    assert_same(dict(records), {"a": i32([]), "b": f32([[1]]), "c": i32([5]), "d": i32([])})
    assert parse(b"a x y\nb", kind="token-vector") == [("a", ["x", "y"]), ("b", [])]


@pytest.mark.parametrize(
    ("text", "kind", "complaint"),
    [
        (b"[\n 1 2\n 3 ]\n", None, "row 1 has 1 values"),
        (b"[\n 1 2\n", None, "closing"),
        (b"[ 1.5 2", None, "closing"),
        (b"[ 1e39 ]\n", None, "float32"),
        (b"[ 1,5 ]\n", None, "'1,5'"),
        (b"[ 1.5.5 1e ]\n", None, "not a number"),
        (b"2147483648\n", None, "int32"),
        (b"1.5\n", "int-vector", "not an integer"),
        (b"[ 1 2\n", "int-vector", "too soon"),
        (b"[\n 1 ]\n", "vector", "of kind .matrix"),
        (b"[ 1 ]\n", "posterior", "not a number"),
        (b"1 2 ; 3\n", "int-vector-vector", "too soon"),
        (b"1 2\n", "int", "follows the end"),
        (b"a b\n", "token", "token-vector"),
        (b"rows=1 dim=2 [ 2 1 ]\n", None, "beyond"),
        (b"rows=1 dim=2000000000 [ ]\n", None, "limit"),
        (b"<Nnet3Eg> <NumIo> 2\n", None, "<Nnet3Eg>"),
    ],
)
def test_bad_text(text, kind, complaint):
    with pytest.raises(kf.FormatError, match=complaint) as caught:
        parse(b"k " + text, kind=kind)
    assert (caught.value.key, caught.value.offset) == ("k", 2)


def test_decimals_beside_ties_round_straight_to_float32(rng):
    low = rng.integers(0, 0x7F7FFFFF, 3000, np.uint32)
    words, wanted = [], []
    with localcontext() as context:
        context.prec = 1000
        for bits in low.tolist():
            pair = np.uint32([bits, bits + 1]).view(f32).tolist()
            tie = (Decimal(pair[0]) + Decimal(pair[1])) / 2
            nudge = tie * Decimal(10) ** -int(rng.choice([12, 16, 18, 25, 900]))
            words += [f"{tie - nudge:e}", f"{tie:f}", f"{tie + nudge:f}"]
            wanted += [bits, bits + bits % 2, bits + 1]
    [(_, found)] = parse(f"k [ {' '.join(words)} ]\n".encode(), kind="vector")
    assert_same(found, np.uint32(wanted).view(f32))


def test_short_decimals_on_a_tie_round_to_even():
    [(_, found)] = parse(b"k [ " + b"8388608.5 8388609.5 16777217.0 " * 3 + b"]\n")
    assert_same(found, f32([8388608, 8388610, 16777216] * 3))


def test_floats_survive_text_bit_for_bit(rng):
    for dtype, bits in ((np.float32, np.uint32), (np.float64, np.uint64)):
        values = rng.integers(0, np.iinfo(bits).max, 100_000, bits).view(dtype)
        values = np.append(values[~np.isnan(values)], dtype(10.0 ** np.arange(-45, 39)))
        assert_same(parse(ark_bytes({"k": values}, text=True), dtype=dtype), [("k", values)])


def test_layout_of_written_text():
    records = {"m": f32([[1, -0.0], [0.1, 1e-5]]), "v": f32([1e16, 1500, np.inf]), "i": i32([1, 2])}
    wanted = b"m  [\n  1.0 -0.0 \n  0.1 1e-05 ]\nv  [ 1e+16 1500.0 inf ]\ni 1 2 \n"
    assert ark_bytes(records, text=True) == wanted


def test_dtype_keeps_the_digits_of_statistics():
    Path("stats").write_bytes(b"\xef\xbb\xbf [\n 123456789.125 0.1 ]\n")
    assert_same(kf.load_mat("stats", dtype="float64"), np.float64([[123456789.125, 0.1]]))


def test_a_comma_locale_changes_nothing(tmp_path):
    command = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"]
    if subprocess.run(["sh", "-c", '"$@"', "sh", *command], capture_output=True).returncode:
        missing("localedef cannot build a German locale: install the `locales` package")
    code = """
        import io, locale, kaldiio_fast as kf
        locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
        assert locale.localeconv()["decimal_point"] == ","
        records = dict(kf.load_ark(io.BytesIO(b"k [ 1.5 8388608.500000000000000000001 1.5e-42 ]")))
        kf.save_ark("-", records, text=True)
    """
    written = run_python(code, LOCPATH=str(tmp_path)).stdout
    assert_same(parse(written), [("k", f32([1.5, 8388609, 1.5e-42]))])


@pytest.mark.parametrize(
    "text",
    [
        '"a","1 2 3"\r\n"b",""\r\n',
        "sep=,\na,1 2 3,\n,,\nb,\n",
        "\ufeffa;1 2 3\n\nb;",
        "a\t1 2 3\nb,\n",
    ],
)
def test_label_lines_as_spreadsheets_save_them(text):
    Path("labels.csv").write_bytes(text.encode())
    wanted = {"a": np.int32([1, 2, 3]), "b": np.int32([])}
    for read in (kf.open, kf.prefetch):
        assert_same(dict(read("labels.csv", format="comma-labels")), wanted)


@pytest.mark.parametrize("line", ["b", ",4", "A title,"])
def test_a_label_line_needs_its_key_and_comma(line):
    Path("labels.csv").write_text(f"a,1\n{line}\n")
    with pytest.raises(kf.FormatError, match="line 2"):
        kf.open("labels.csv", format="comma-labels")
