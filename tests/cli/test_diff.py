import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, need, write_table

import kaldiio_fast as kf
from kaldiio_fast.stages import Cmvn

NAN, INF = np.nan, np.inf
FORMS = list(itertools.product(["{}", "cat {} |"], repeat=2))


def write(path, *pairs):
    Path(path).write_bytes(b"".join(ark_bytes({key: np.float32(value)}) for key, value in pairs))


@pytest.mark.parametrize("forms", FORMS)
def test_missing_keys_shapes_order_and_repeats(cli, forms):
    write("a.ark", ("x", [1]), ("r", [1]), ("s", [1, 2]), ("r", [2]), ("d", [0, 1]), ("r", [3]))
    write("b.ark", ("d", [0.25, 3]), ("r", [1]), ("r", [2]), ("y", [1]), ("s", [[1, 2]]))
    a, b = forms[0].format("a.ark"), forms[1].format("b.ark")
    *lines, last = cli("diff", a, b, status=1)[0].splitlines()
    assert sorted(lines) == [
        "d: differs by 2 at [1]: 1.0 and 3.0",
        f"r: only in {a}",
        "s: shapes differ: 2 and 1 x 2",
        f"x: only in {a}",
        f"y: only in {b}",
    ]
    assert last == (
        f"different: 4 records in both (in another order), 2 unequal, 2 only in {a}, "
        f"1 only in {b}; the largest difference is 2, in d"
    )
    write("a.ark", ("x", [1]), ("y", [2]))
    write("b.ark", ("y", [2]), ("x", [1]))
    assert cli("diff", a, b)[0] == "same: 2 records in both (in another order)\n"


@pytest.mark.parametrize(
    ("first", "second", "size"),
    [
        (np.float32([NAN, INF, -INF, 0]), np.float64([NAN, INF, -INF, -0.0]), 0),
        (np.float32([NAN, INF, 1]), np.float32([NAN, INF, 1.5]), 0.5),
        (np.float32([1, NAN]), np.float32([9, 2]), INF),
        (np.float32([INF]), np.float32([-INF]), INF),
        (np.float32([INF]), np.float32([NAN]), INF),
        (np.float16([6e4]), np.float16([-6e4]), 120000),
        (np.float64([1]), np.float64([1 + 2**-52]), 2**-52),
        (np.uint8([0]), np.uint8([255]), 255),
        (np.int8([-128]), np.uint8([255]), 383),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), 2**64 - 1),
        (np.int64([2**63 - 1]), np.uint64([2**63]), 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), 2**64),
        (np.int64([2**53 + 1, 5]), np.float64([2**53, 5]), 1),
        (np.int64([2**60]), np.float64([NAN]), INF),
        (np.int32([3]), np.float32([3]), 0),
        (np.array([True]), np.array([False]), 1),
        (np.complex64([3j]), np.float32([4]), 5),
        (np.array(1.0), np.array(3.0), 2),
        ((8000, np.int16([-32768])), (8000, np.int16([32767])), 65535),
    ],
)
def test_numbers(cli, first, second, size):
    write_table("a.arkz", {"k": first})
    write_table("b.arkz", {"k": second})
    for pair in itertools.permutations(["a.arkz", "b.arkz"]):
        out = cli("diff", *pair, status=int(size > 0))[0]
        if size:
            text = str(size) if isinstance(size, int) else f"{size:.6g}"
            assert out.startswith(f"k: differs by {text}")
            cli("diff", *pair, "--atol", min(size, 1e300) * 0.99, status=1)
        if 0 < size < INF:
            assert cli("diff", *pair, "--atol", size)[0].startswith("same within --atol")


def test_the_place_of_a_difference_in_a_large_array(cli, monkeypatch):
    monkeypatch.setattr("kaldiio_fast.cli.diff._CELLS_AT_ONCE", 7)
    write_table("a.arkz", {"k": (cube := np.zeros((3, 4, 5), "i2"))})
    cube[0, 0, 1], cube[2, 1, 3], cube[2, 3, 4] = 1, -9, 2
    write_table("b.arkz", {"k": cube})
    assert "by 9 at [2, 1, 3]: 0 and -9" in cli("diff", "a.arkz", "b.arkz", status=1)[0]


@pytest.mark.parametrize(
    ("kind", "first", "second", "message"),
    [
        (None, (8000, np.int16([1])), (16000, np.int16([1])), "rates differ: 8000 and 16000"),
        (None, (8000, np.int16([1])), np.int16([1]), "kinds differ: audio"),
        (None, np.zeros((0, 3), "f4"), np.zeros((0, 2), "f4"), "shapes differ: 0 x 3 and 0 x 2"),
        ("posterior", [[(1, 0.5)]], [[(2, 0.5)]], "ids differ at [0, 0]: 1 and 2"),
        ("posterior", [[(1, 0.5)]], [[(1, 9.5)]], "differs by 9 at [0, 0, 1]"),
        ("posterior", [[(1, 0.5)]], [[(1, NAN)]], "differs by inf"),
        ("int-vector-vector", [[1], [2]], [[1], []], "lengths differ at [1]: 1 and 0"),
        ("token-vector", ["go", "on"], ["go", "in"], "differs at [1]: 'on' and 'in'"),
        ("int", 1, 7, "differs by 6: 1 and 7"),
    ],
)
def test_what_a_tolerance_does_not_hide(cli, kind, first, second, message):
    write_table("a.arkz", {"k": first}, kind=kind)
    write_table("b.arkz", {"k": second}, kind=kind)
    assert message in cli("diff", "a.arkz", "b.arkz", "--atol", 5, status=1)[0]
    cli("diff", "b.arkz", "b.arkz")


def test_text_and_sound_files(cli):
    write_table("a.ark", {"e": np.zeros((0, 0)), "k": np.float64([0.1])})
    cli("convert", "a.ark", "a.txt")
    out, error = cli("diff", "a.ark", "a.txt", status=1)
    assert "0.1 and 0.10000000149" in out and "types differ" in error
    cli("diff", "a.ark", "a.txt", "--dtype", "float64")
    for name in "a.wav", "a.flac":
        need("soundfile").write(name, np.int16([5, -700] * 20), 8000)
    cli("diff", "a.wav", "a.flac", "--audio", "int16")


def test_labels_count_where_both_have_them(cli):
    write("a.ark", ("k", [[1], [2]]))
    for name, label in ("a", 1), ("b", 2):
        write_table(f"{name}.ali", {"k": np.int32([0, label])})
        cli("convert", "a.ark", f"{name}.pfile", "--labels", f"{name}.ali", "--scp", f"{name}.scp")
    assert "k (labels): differs by 1" in cli("diff", "a.scp", "b.scp", "--atol", 5, status=1)[0]
    assert "only b.scp has labels" in cli("diff", "a.ark", "b.scp")[1]


def test_values_without_keys(cli):
    write("a.ark", ("k", [[1], [2]]))
    kf.save_mat("a.mat", np.float32([[1], [2]]))
    cli("diff", "a.ark:2", "cat a.mat |")
    cli("diff", "a.ark:2[0:0]", "a.mat[1:1]", status=1)
    assert "a.mat is one value" in cli("diff", "a.ark", "a.mat", status=2)[1]


def test_trouble_is_2(cli):
    write("a.ark", ("k", [1, 2]))
    Path("cut.ark").write_bytes(Path("a.ark").read_bytes()[:-1])
    for other in "absent.ark", "cut.ark", "cat cut.ark |", "cat a.ark; false |", "ark,x:a.ark":
        assert "same" not in cli("diff", "a.ark", other, status=2)[0]
    for tolerance in "-1", "nan", "inf":
        cli("diff", "a.ark", "a.ark", f"--atol={tolerance}", status=2)
    assert "only one" in cli("diff", "-", "ark:-", status=2)[1]


@pytest.mark.parametrize("forms", FORMS[1::2])
def test_pipes_are_not_held_in_memory(cli, forms, monkeypatch):
    monkeypatch.setattr("kaldiio_fast.cli.common.MAX_BYTES", 0)
    cli("diff", *[write_table("a.ark", {f"k{n}": np.zeros(1 << 13) for n in range(256)})] * 2)
    tracemalloc.start()
    try:
        cli("diff", *(form.format("a.ark") for form in forms))
        assert tracemalloc.get_traced_memory()[1] < Path("a.ark").stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_files_of_one_array_are_compared_whatever_their_names(cli):
    for name, value in {"a.npy": 1, "b.npy": 1, "c.npy": 3}.items():
        np.save(name, np.full((2, 2), value, np.float32))
    kf.save_mat("a.mat", np.ones((2, 2), np.float32))
    write("a.ark", ("a", np.ones((2, 2))))
    for other in ("b.npy", "a.mat", "a.ark"):
        assert cli("diff", "a.npy", other) == ("same: 1 record in both\n", "")
    assert "differs by 2" in cli("diff", "a.mat", "c.npy", status=1)[0]


@pytest.mark.parametrize("value", [b" [ 1 2\r\n 3 4 ]\r\n\r\n", ark_bytes({"k": np.eye(2)})[2:]])
@pytest.mark.parametrize("form", ["{}", "cat {} |"])
def test_keyless_files_that_were_joined_are_refused(cli, value, form):
    Path("one").write_bytes(value)
    Path("two").write_bytes(2 * value)
    assert cli("diff", form.format("one"), "one")[1] == ""
    assert "more follows the file's value" in cli("diff", form.format("two"), "one", status=2)[1]
    with pytest.raises(kf.FormatError, match=r"two.*offset .*more follows"):
        Cmvn(form.format("two"))
