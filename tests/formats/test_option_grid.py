"""Every option, against every format and sort of record: it acts, is refused, or warns once."""

import gzip
import io
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, ark_bytes, need, write_table

import kaldiio_fast as kf
from kaldiio_fast.matio import read_kaldi

MATRIX = np.random.default_rng(5).normal(size=(300, 4)).round(2).astype(np.float32)
RECORDS = {
    "matrix": (MATRIX, None),
    "doubles": (MATRIX.astype(np.float64), None),
    "vector": (MATRIX[:, 0].copy(), None),
    "integers": (np.arange(9, dtype=np.int32), None),
    "wave": ((8000, np.arange(50, dtype=np.int16)), None),
    "sparse": (MATRIX, "sparse-matrix"),
    "posterior": ([[(1, 0.3)]], "posterior"),
    "tokens": (["a", "b"], "token-vector"),
}
SUFFIXES = ["ark", "arkz", "npz", "npy", "pfile", "tfrecord", "htk"]
FEATURES = ["key_feature", "frames_feature", "transcript_feature", "shape_feature"]


def outcome(call, *arguments, **options):
    """Return the result, or None for a refusal, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments, **options)
        except (ValueError, TypeError):
            return None, []
    return result, [str(warning.message) for warning in caught]


def check(call, options, base=None, agrees=False):
    """An option changes the result or warns, never both. One that `agrees` may do neither."""
    plain, _ = outcome(call, **(base or {}))
    result, said = outcome(call, **(base or {}), **options)
    if result is not None and plain is not None:
        warned = sum(f"{name}=" in message for name in options for message in said)
        assert warned == (result == plain) or (agrees and not warned), (options, base, said)


def ways_to(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    return [name, f"{name}.gz", f"ark:cat {name} |", "a.scp", "scp:cat a.scp |"]


READERS = {
    "open": lambda source, **options: pickle.dumps(list(kf.open(source, **options).items())),
    "prefetch": lambda source, **options: pickle.dumps(list(kf.prefetch(source, **options))),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("suffix", [*SUFFIXES, "pickle"])
def test_reading_options_on_every_format(read, suffix):
    name, base = f"a.{suffix}", {"allow_pickle": True}
    if suffix == "pickle":
        Path(name).write_bytes(pickle.dumps((MATRIX, np.zeros(300))))
        Path("a.scp").write_text(f"k {name}\n")
    else:
        write_table(name, {"k": MATRIX}, scp="a.scp")
    if suffix in ("htk", "pickle"):
        base["format"] = "htk" if suffix == "htk" else "pdnn"
    for source in ways_to(name):

        def call(source=source, **options):
            return read(source, **options)

        assert outcome(call, **base)[1] == [] and outcome(call, **base)[0]
        for options in [{"key_list": ["x"]}, {"dim": 2}, {"labels": True}, {"transcripts": True}]:
            check(call, options, base)
        check(call, {"dtype": "float64"}, base)
        check(call, {"kind": "vector"}, base)
        check(call, {"root": "/"}, base) if "scp" not in source else None
        for option in FEATURES:
            check(call, {option: "other"}, base, agrees=suffix == "tfrecord")


@pytest.mark.parametrize("suffix", ["ark", "arkz", "npz", "tfrecord", "pfile"])
@pytest.mark.parametrize("sort", RECORDS)
def test_dtype_on_every_sort_of_record(sort, suffix):
    value, kind = RECORDS[sort]
    dtype = "float32" if sort == "doubles" else "float64"
    for text in False, True:
        if outcome(write_table, f"a.{suffix}", {"k": value}, kind=kind, text=text, scp="a.scp")[0]:
            for source in f"a.{suffix}", "a.scp":
                for read in READERS.values():

                    def call(read=read, source=source, **options):
                        return read(source, **options)

                    check(call, {"dtype": dtype}, {"kind": kind}, agrees=text)


def test_dtype_reaches_float_audio():
    need("soundfile").write("a.flac", np.arange(99, dtype=np.int16), 8000)
    Path("wav.scp").write_text("a a.flac\n")
    samples, said = outcome(lambda: kf.open("wav.scp", dtype="float32")["a"][1])
    assert (samples.dtype, said) == (np.float32, [])


def test_options_on_labels():
    Path("labels").write_text("k,1 2\n")
    shutil.copy(ROOT / "tests/data/release-0.1.0/files/few.pfile", "a.pfile")
    for source, base in ("labels", {"format": "comma-labels"}), ("a.pfile", {"labels": True}):
        for options in {"dtype": "float64"}, {"kind": "matrix"}:
            check(lambda s=source, **given: READERS["open"](s, **given), options, base)


def test_root_needs_only_one_scp_among_the_sources():
    write_table("a.ark", {"a": MATRIX})
    write_table("b.ark", {"b": MATRIX}, scp="b.scp")
    for read in READERS.values():
        assert outcome(read, ["a.ark", "b.scp"], root=".")[1] == []
        assert len(outcome(read, ["a.ark", "b.ark"], root=".")[1]) == 1


def test_a_warning_comes_once_and_names_the_callers_line():
    write_table("a.ark", dict.fromkeys("abc", RECORDS["integers"][0]))
    with pytest.warns(UserWarning, match="dtype= has no effect on the int-vector") as caught:
        table = kf.open("a.ark", dtype="float32")
        table["a"], table["b"], pickle.loads(pickle.dumps(table))["c"]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("source", ["a.npz", "a.scp", "scp:cat a.scp |"])
def test_what_a_worker_finds_is_warned_of_on_the_callers_thread(source):
    write_table("a.npz", {"k": RECORDS["integers"][0]}, scp="a.scp")
    with pytest.warns(UserWarning, match="has no effect") as caught:
        list(kf.prefetch(source, dtype="float32", dim=3))
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize("sort", RECORDS)
@pytest.mark.parametrize("form", [{}, {"text": True}, {"write_function": "pickle"}], ids=str)
def test_read_kaldi(sort, form):
    value, kind = RECORDS[sort]
    how = {"kind": None if "write_function" in form else kind, "allow_pickle": True}
    data, _ = outcome(ark_bytes, {"k": value}, kind=how["kind"], endian=">", **form)
    swapped = not form and sort not in ("wave", "tokens")
    found, said = outcome(read_kaldi, io.BytesIO(data[2:]), ">", **how)
    assert found is not None and len(said) == (not swapped)
    how |= {"endian": "<>"[swapped], "load_kwargs": {"encoding": "latin1"}}
    found, said = outcome(read_kaldi, io.BytesIO(data[2:]), **how)
    assert found is not None and len(said) == ("write_function" not in form)


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_only_an_ark_is_read_in_a_chosen_byte_order(suffix):
    name = write_table(f"a.{suffix}", {"k": MATRIX})
    with pytest.warns(UserWarning, match="endian= has no effect"):
        [(_, found)] = kf.load_ark(name, ">")
    assert np.array_equal(found, MATRIX)


FORMS = [{}, {"text": True}, {"compression_method": 2}, {"write_function": "pickle"}]


def check_encoding(call, *more):
    for base in FORMS:
        for options in (*FORMS[1:], *more):
            if options.keys() != base.keys():
                result, said = outcome(call, **base, **options)
                for name in (*base, *options) if result else ():
                    others = {n: v for n, v in (base | options).items() if n != name}
                    idle = result == outcome(call, **others)[0]
                    warned = sum(f"{name}=" in message for message in said)
                    assert warned == idle, (name, others, said)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("sort", ["matrix", "vector", "integers", "wave", "sparse", "posterior"])
def test_create(sort, suffix):
    value, kind = RECORDS[sort]

    def call(**options):
        name = write_table(f"a.{suffix}", {"k": value}, kind=kind, **options)
        if "max_error" in options or suffix == "arkz":  # its header has the bound in any case
            pickled = "write_function" in options
            return pickle.dumps(dict(kf.open(name, kind=None if pickled else kind, allow_pickle=1)))
        return Path(name).read_bytes()

    for base in FORMS:
        check(call, {"max_error": 0.3}, base)
    if suffix != "arkz":
        others = {"level": 9, "threads": 2, "compression": "gzip", "htk_kind": 6, "htk_period": 5}
        others |= dict.fromkeys(FEATURES, "other")
        for name, setting in others.items():
            check(call, {name: setting})
    if suffix == "ark":
        check_encoding(call)


@pytest.mark.parametrize("sort", ["matrix", "vector", "integers", "wave", "sparse", "posterior"])
def test_the_drop_in_writers(sort):
    value, kind = RECORDS[sort]
    Path("to.scp").write_text("k out\n")

    def helper(target):
        def call(text=False, **options):
            with kf.WriteHelper("t," * text + target, kind=kind, **options) as writer:
                writer["k"] = value
            return Path("out").read_bytes()

        return call

    def save_mat(**options):
        kf.save_mat("out", value, kind=kind, **options)
        return Path("out").read_bytes()

    settings = {"write_kwargs": {"protocol": 2}}
    check_encoding(lambda **o: ark_bytes({"k": value}, kind=kind, **o), {"endian": ">"}, settings)
    check_encoding(save_mat, {"endian": ">"})
    for target in "ark:out", "scp:to.scp", "ark:| cat > out":
        check_encoding(helper(target), settings)


def test_options_that_other_formats_pass_over():
    with pytest.warns(UserWarning, match="endian= and kind= have no effect"):
        kf.save_ark("a.npz", {"k": MATRIX}, endian=">", kind="vector")
    write_table("a.ark", {"k": MATRIX})
    with pytest.warns(UserWarning, match="format= has no effect"):
        write_table("a.ark", {"m": MATRIX}, append=True, format="arkz")


def test_an_option_that_acts_on_any_record_is_not_warned_of():
    mixed = {"a": RECORDS["integers"][0], "b": MATRIX}
    assert outcome(write_table, "a.arkz", mixed, max_error=0.1) == ("a.arkz", [])
