"""The conformance corpus: small tables with the values that Kaldi reads from them."""

import numpy as np
import pytest
from helpers import CASES, CORPUS, ark_bytes, assert_same, expected_records

import kaldiio_fast as kf

pytestmark = pytest.mark.filterwarnings("ignore:.*(cut short|skipping|repeated key)")
ARK_FILES = [c for c in CASES if c["rspecifier"].startswith("ark:") and "|" not in c["rspecifier"]]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


@pytest.fixture(autouse=True)
def in_corpus(in_scratch_folder, monkeypatch):
    monkeypatch.chdir(CORPUS)


def test_the_corpus_is_whole():
    assert len(CASES) == 104


@each(CASES)
def test_reads_with_its_kind(case, both_code_paths):
    records = list(kf.ReadHelper(case["rspecifier"], kind=case["kind"]))
    assert_same(records, expected_records(case))


@each([case for case in CASES if not case.get("needs_kind")])
def test_reads_without_a_kind(case):
    wanted = expected_records(case)
    if case["name"] == "fv_whole_text":  # kaldiio writes integer vectors this way
        wanted = [(key, value.astype(np.int32)) for key, value in wanted]
    assert_same(list(kf.ReadHelper(case["rspecifier"])), wanted)


@each(ARK_FILES)
def test_reads_from_a_pipe(case):
    rspecifier = f"ark:cat {case['rspecifier'][4:]} |"
    assert_same(list(kf.ReadHelper(rspecifier, kind=case["kind"])), expected_records(case))


@each(ARK_FILES)
def test_reads_a_byte_at_a_time(case):
    class Dripping:
        data = iter((CORPUS / case["rspecifier"][4:]).read_bytes())

        def read(self, _):
            byte = next(self.data, None)
            return b"" if byte is None else bytes([byte])

    assert_same(list(kf.load_ark(Dripping(), kind=case["kind"])), expected_records(case))


@each([case for case in CASES if case["rspecifier"].startswith("scp:")])
def test_random_access(case):
    table = kf.load_scp(case["rspecifier"][4:], kind=case["kind"])
    assert_same(table, dict(expected_records(case)))


@each([case for case in CASES if "source" in case])
def test_compresses_to_kaldis_bytes(case, both_code_paths):
    with np.load(case["source"]) as arrays:
        records = {key: arrays[str(i)] for i, key in enumerate(case["keys"])}
    written = ark_bytes(records, compression_method=case["method"])
    assert written == (CORPUS / case["rspecifier"][4:]).read_bytes()


@each([case for case in ARK_FILES if case["name"] != "keys_duplicate" and case["name"] != "mixed"])
@pytest.mark.parametrize("text", [False, True])
def test_every_value_survives_writing(case, text, tmp_path):
    wanted = dict(expected_records(case))
    kf.save_ark(tmp_path / "a.ark", wanted, text=text, kind=case["kind"])
    wide = getattr(next(iter(wanted.values())), "dtype", None) == np.float64
    found = kf.load_ark(tmp_path / "a.ark", kind=case["kind"], dtype=np.float64 if wide else None)
    assert_same(dict(found), wanted)


BINARY = "fm fm_empty dm fv dv iv ivv post sparse wav scalar_int scalar_float scalar_double token"


@each([case for case in CASES if case["name"] in [*BINARY.split(), "token_vector", "iv_text"]])
def test_writes_kaldis_bytes(case):
    text = case["name"].endswith("text")
    written = ark_bytes(dict(expected_records(case)), kind=case["kind"], text=text)
    assert written == (CORPUS / case["rspecifier"][4:]).read_bytes()


@pytest.mark.parametrize("opener", [str, "cat {} |".format])
def test_empty_compressed_matrix_leaves_the_next_key_alone(opener):
    wanted = dict(kf.load_scp_sequential("cm_empty_mid.scp"))
    assert_same(dict(kf.load_ark(opener("cm_empty_mid.ark"))), wanted)


@pytest.mark.parametrize(
    "name",
    [
        "post",
        "post_text",
        "ivv",
        "ivv_text",
        "scalar_int",
        "scalar_float",
        "scalar_double",
        "token",
    ],
)
def test_suggests_kind_rather_than_give_a_wrong_vector(name):
    with pytest.raises(kf.FormatError, match="kind="):
        next(kf.load_ark(f"{name}.ark"))


def test_suggests_kind_through_an_scp():
    with pytest.raises(kf.FormatError, match="kind="):
        next(kf.load_scp_sequential("post.scp"))
