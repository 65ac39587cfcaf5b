import io
import struct
from pathlib import Path

import arkz_reference as reference
import ml_dtypes
import numpy as np
import pytest
from helpers import ark_bytes, assert_same, need, parse, run_python, write_table

import kaldiio_fast as kf
from kaldiio_fast._core import survey_records
from kaldiio_fast.loaders import fill
from kaldiio_fast.table.table import reader_of

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TYPES = [*map(np.dtype, "?bBhHiIlLqQefdgFDG"), BFLOAT16]
SHAPES = [(), (0,), (7,), (0, 3), (3, 0), (9, 4), (6, 3, 2), (2, 3, 0), (3, 2, 1, 2, 2), (2,) * 9]
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64)]
STORES = {"a.arkz": {}, "b.arkz": {"write_function": "numpy"}, "c.ark": {"write_function": "numpy"}}


def numbers(rng, shape, dtype):
    values = rng.normal(size=shape) * 40
    if dtype.kind == "c":
        return np.asarray(values + 1j * rng.normal(size=shape)).astype(dtype)
    return np.asarray(values > 0 if dtype.kind == "b" else np.abs(values)).astype(dtype)


def npy_record(text, body):
    data = b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + body
    return b"k NPY\4" + struct.pack("<I", len(data)) + data


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_and_rank_comes_back(name, dtype, rng):
    records = {f"k{n}": numbers(rng, shape, dtype) for n, shape in enumerate(SHAPES)}
    table = kf.open(write_table(name, records, **STORES[name]))
    assert_same(table.read_many(records), list(records.values()))
    assert_same(dict(kf.load_ark(name)), records)
    for key, value in records.items():
        assert_same(table[key], value)
        assert (table.shape(key), table.dtype(key)) == (value.shape, dtype)
        assert_same(table.stack([key, key]), np.stack([value, value]))
        if value.ndim > 1:
            wanted = np.ascontiguousarray(value[::-2, 1:])
            assert_same(table.read(key, slice(None, None, -2), slice(1, None)), wanted)
            assert_same(table.read(key, slice(1, 3), out=value[1:3].copy()), value[1:3].copy())


@pytest.mark.parametrize("name", STORES)
def test_workers_read_them_by_rows_without_python(name, rng):
    records = {str(dtype): numbers(rng, (9, 4, 3), dtype) for dtype in TYPES}
    reader = reader_of(kf.open(write_table(name, records, **STORES[name])))
    assert {reader.probe(n) for n in range(len(records))} == {True}
    assert set(survey_records(reader, np.arange(len(records)))[:, 0]) == {9}


def test_any_layout_in_memory_is_stored(rng):
    array = numbers(rng, (6, 5, 4), np.dtype("i2"))
    records = {"f": np.asfortranarray(array), "s": array[::2, ::-1], "b": array.astype(">i2")}
    for name, options in STORES.items():
        for key, value in kf.open(write_table(name, records, **options)).items():
            assert_same(value, np.ascontiguousarray(records[key], "i2"))


@pytest.mark.parametrize("dtype", [*FLOATS[:2], *map(np.dtype, "?hLD")], ids=str)
@pytest.mark.parametrize("row_shape", [(), (5,), (3, 2)])
def test_loaders_fill_them(dtype, row_shape, rng, monkeypatch):
    records = {f"k{n}": numbers(rng, (n + 2, *row_shape), dtype) for n in range(6)}
    streams = {"x": write_table("a.arkz", records)}
    monkeypatch.delattr(fill._Copier, "_copy")  # which takes the values that Python has made
    batches = list(kf.BatchLoader(streams, 4, pad=1))
    for batch in batches:
        for key, rows, length in zip(batch.keys, batch.data["x"], batch.lengths["x"], strict=True):
            assert_same(rows[:length], records[key])
            assert (rows[length:] == 1).all()
    frames = np.concatenate([batch["x"] for batch in kf.FrameLoader(streams, 5)])
    assert_same(frames, np.concatenate(list(records.values())))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_a_token_is_never_rounded(dtype):
    streams = {"x": write_table("a.arkz", {"k": np.ones(2, dtype)})}
    assert next(iter(kf.BatchLoader(streams, 1, eos={"x": 256}))).data["x"][0, 2] == 256
    with pytest.raises(ValueError, match="cannot hold"):
        kf.BatchLoader(streams, 1, eos={"x": 2049})


def test_a_loader_tells_inner_axes_apart():
    write_table("a.arkz", {"a": np.zeros((2, 3, 2, 5), "f2"), "b": np.zeros((2, 3, 5, 2), "f2")})
    with pytest.raises(kf.FormatError, match="does not go with"):
        kf.BatchLoader({"x": "a.arkz"}, 2)
    with pytest.raises(kf.FormatError, match="its shape is"):
        kf.open("a.arkz").stack()


@pytest.mark.parametrize("given", [*FLOATS, np.dtype("g")], ids=str)
@pytest.mark.parametrize("wanted", ["float16", "float32", "float64"])
def test_dtype_rounds_as_numpy_does(given, wanted, rng, both_code_paths):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[(np.abs(halves) < 65000) | np.isinf(halves)].astype(np.float64)
    with np.errstate(invalid="ignore"):
        ties = (halves[1:] + halves[:-1]) / 2
    ties = ties[np.abs(ties) < 65000]
    values = np.concatenate([halves, ties, ties * (1 + 1e-12), ties * (1 - 1e-12)]).astype(given)
    write_table("a.arkz", {"v": values.reshape(-1, 1, 1), "nan": np.array([np.nan], given)})
    table = kf.open("a.arkz", dtype=wanted)
    assert_same(table["v"].ravel(), values.astype(np.float64).astype(wanted))
    assert np.isnan(table["nan"]).all()


@pytest.mark.parametrize("name", ["a.ark", "a.npz"])
def test_float16_refuses_what_it_cannot_hold(name):
    write_table(name, {"fits": np.float32([65519, np.inf]), "loud": np.float32([1, 65520])})
    table = kf.open(name, dtype="float16")
    assert_same(table["fits"], np.float16([65504, np.inf]))
    with pytest.raises(kf.FormatError, match="too large for float16") as caught:
        table["loud"]
    assert (caught.value.key, caught.value.path.endswith(name)) == ("loud", True)


def test_text_is_rounded_to_float16_once():
    assert_same(parse(b"a [ 1.00048828126 ]\n", dtype="float16")[0][1], np.float16([1.001]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_max_error_applies_to_every_real_float(dtype, speech, cli):
    value = (np.concatenate(list(speech.values())) - 12).astype(dtype).reshape(-1, 4, 20)
    exact, lossy = write_table("a.arkz", {"k": value}), "b.arkz"
    cli("convert", exact, lossy, "--max-error", "1/4", "--verify")
    found = kf.open(lossy)["k"]
    assert found.dtype == dtype
    assert 0 < np.abs(found.astype(float) - value.astype(float)).max() <= 0.25
    assert Path(lossy).stat().st_size < 0.7 * Path(exact).stat().st_size


@pytest.mark.parametrize("dtype", "hFg")
def test_max_error_leaves_other_types_alone(dtype, rng):
    records = {"k": numbers(rng, (99, 8), np.dtype(dtype))}
    assert_same(dict(kf.open(write_table("a.arkz", records, max_error=4))), records)


def test_tensors_are_stored_and_bfloat16_reaches_pytorch():
    torch = need("torch")
    from kaldiio_fast.integrations.torch import LoaderDataset, TableDataset

    class OnlyDLPack:
        def __dlpack__(self, **options):
            return tensor.__dlpack__(**options)

    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.int64, torch.bool):
        tensor = torch.arange(24).reshape(4, 6).to(dtype).T
        for name, options in STORES.items():
            streams = {"x": write_table(name, {"a": tensor, "b": OnlyDLPack()}, **options)}
            [batch] = LoaderDataset(kf.BatchLoader(streams, 2))
            for found in (*batch.data["x"], TableDataset(streams)[1]["x"]):
                assert found.dtype == dtype and torch.equal(found, tensor)
    with pytest.raises(kf.FormatError, match="detach"):
        write_table("a.arkz", {"a": torch.ones(3, requires_grad=True)})


def test_bfloat16_needs_ml_dtypes_only_to_be_returned():
    write_table("a.arkz", {"k": np.array([1.5, -2], BFLOAT16)})
    code = """
        import sys; sys.modules["ml_dtypes"] = None
        import kaldiio_fast as kf
        print(kf.open("a.arkz", dtype="float32")["k"].tolist(), kf.open("a.arkz").lengths())
        kf.open("a.arkz")["k"]
    """
    done = run_python(code, check=False)
    assert done.stdout == b"[1.5, -2.0] [2]\n" and b"pip install ml_dtypes" in done.stderr


def test_numpys_own_files_keep_bfloat16():
    records = {"a": np.array([[1.5, -2]], BFLOAT16)}
    np.save("a.npy", records["a"])
    assert_same(dict(kf.open("a.npy")), records)
    assert_same(dict(kf.open(write_table("b.npz", records))), records)
    void = {"a": np.zeros(3, "V2")}
    assert_same(dict(parse(ark_bytes(void, write_function="numpy"))), void)


@pytest.mark.parametrize("dtype", ["U3", "O", "M8[s]", "i2,f4", ml_dtypes.float8_e5m2])
def test_what_is_not_a_number_is_refused(dtype):
    with pytest.raises(kf.FormatError, match="holds no numbers"):
        write_table("a.arkz", {"k": np.zeros(3, dtype)})


@pytest.mark.parametrize("value", [np.zeros((2, 2), "f2"), np.zeros((2, 2, 2), "f4")])
def test_an_ark_names_the_ways_out(value):
    with pytest.raises(kf.FormatError, match=r'\.arkz or with write_function="numpy"'):
        write_table("a.ark", {"k": value})


def test_convert_to_float16_and_back(speech, cli, kaldi):
    halves = {key: value.astype(np.float16) for key, value in speech.items()}
    write_table("a.ark", speech)
    assert "warning" not in cli("convert", "a.ark", "b.arkz", "--dtype", "float16", "--verify")[1]
    assert_same(dict(kf.open("b.arkz")), halves)
    assert "Kaldi cannot read" in cli("convert", "b.arkz", "c.ark", "--verify")[1]
    assert_same(dict(kf.open("c.ark")), halves)
    assert reference.as_ark(Path("b.arkz").read_bytes()) == Path("c.ark").read_bytes()
    stored = Path("c.ark").read_bytes()
    first = np.load(io.BytesIO(stored[stored.index(b"\x93NUMPY") :]))
    assert_same(first, next(iter(halves.values())))
    assert "warning" not in cli("convert", "c.ark", "d.ark", "--dtype", "float32")[1]
    wanted = {key: value.astype(np.float32) for key, value in halves.items()}
    assert_same(dict(parse(kaldi("copy-feats", "ark:d.ark", "ark:-"))), wanted)


def test_only_what_the_first_version_lacks_gets_the_second(cli):
    def tags(value, **options):
        data = Path(write_table("a.arkz", {"k": value}, **options)).read_bytes()
        return b" ".join(tag for _, tag, _, _ in reference.sections(data))[9:]

    assert tags(np.ones(3, "f4")) == b"KZH1 KZB1 KZI1 KZE1"
    assert tags(np.ones(3, "i2"), write_function="numpy") == b"KZH1 KZB1 KZI1 KZE1"
    assert tags(np.ones(3, BFLOAT16), write_function="numpy") == b"KZH1 KZB2 KZI2 KZE1"
    assert tags(np.ones(3, "i2")) == b"KZH1 KZB2 KZI2 KZE1"
    assert "version 2" in cli("info", "a.arkz")[0]


@pytest.mark.parametrize(
    "shape",
    ["(5,)", "(2, 3)", "(4)", "(2 2)", "(04,)", "(-4,)", "(,)", f"({2**62}, 4)", f"(0, {2**70})"],
)
def test_a_header_that_lies_is_an_error(shape):
    text = f"{{'descr': '<i2', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    with pytest.raises(kf.FormatError) as caught:
        parse(npy_record(text, bytes(8)))
    assert caught.value.key == "k"


def test_a_tensor_keeps_the_sign_that_a_flag_holds():
    conjugate = need("torch").tensor([[1 + 2j, 3 + 4j]]).conj()
    table = kf.open(write_table("a.arkz", {"imag": conjugate.imag, "all": conjugate}))
    assert table["imag"].tolist() == [[-2, -4]]
    assert table["all"].tolist() == [[1 - 2j, 3 - 4j]]


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 has no such array")
@pytest.mark.parametrize("name", [*STORES, "a.npz", "a.npy"])
def test_an_array_that_could_not_be_read_back_is_refused(name):
    options, most = STORES.get(name, {}), np.ones((1,) * 32, np.float32)
    many_fields = np.zeros(1, [(f"field{n}", "f4") for n in range(900)])
    for array in (most[None], most[None] > 0, many_fields, np.empty((0, 2**61), np.uint8)):
        with pytest.raises(kf.FormatError):
            write_table(name, {"a": array}, **options)
    assert_same(kf.open(write_table(name, {"a": most}, **options))[0], most)
