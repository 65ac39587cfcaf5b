"""HTK, NumPy's files, and the partitions of PDNN and Bloscpack."""

import collections
import collections.abc
import gzip
import json
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_same, matrices, need, read_until_error, write_table

import kaldiio_fast as kf

PDNN = ROOT / "tests" / "data" / "pdnn"
FEATURES = (np.arange(24, dtype=np.float32) / 8 - 1).reshape(6, 4)
LABELS = np.array([3, 0, 200, 1, 1, 2], np.int32)


def list_files(keys, suffix):
    Path("files.scp").write_text("".join(f"{key} {key}{suffix}\n" for key in keys))
    return "files.scp"


def test_htk_against_kaldi(kaldi, cli, speech):
    kf.save_ark("a.ark", speech)
    Path("kaldi").mkdir()
    kaldi("copy-feats-to-htk", "--output-dir=kaldi", "ark:a.ark")
    assert_same(dict(kf.open("kaldi/*.fea")), speech)
    cli("convert", "a.ark", f"scp:{list_files(speech, '.htk')}")
    for key in speech:
        assert Path(f"{key}.htk").read_bytes() == Path(f"kaldi/{key}.fea").read_bytes()
    assert kaldi("copy-feats", "--htk-in", "scp:files.scp", "ark:-") == Path("a.ark").read_bytes()


@pytest.mark.parametrize("suffix", [".htk", ".fea", ".mfc", ".plp", ".htk.gz", ".npy", ".npy.gz"])
def test_files_named_in_an_scp(cli, rng, suffix):
    feats = matrices(rng, 4, (5, 20))
    with kf.WriteHelper(f"scp:{list_files(feats, suffix)}") as writer:
        for key, matrix in feats.items():
            writer[key] = matrix
    facts = json.loads(cli("info", f"utt0000{suffix}", "--json")[0])
    assert facts["format"] == ("npy" if "npy" in suffix else "htk")
    for read in (kf.open, kf.prefetch, kf.load_scp):
        assert_same(dict(read("files.scp")), feats)
    table, matrix = kf.open("files.scp"), feats["utt0002"]
    assert (table.shape(2), table.dtype(2)) == (matrix.shape, np.float32)
    assert_same(table.read(2, slice(4, 0, -2), slice(1, 3)), matrix[4:0:-2, 1:3].copy())
    assert_same(kf.load_mat(f"utt0002{suffix}[1:2]"), matrix[1:3])
    [batch] = kf.BatchLoader({"x": "files.scp"}, 4)
    assert_same(batch.data["x"][2, : len(matrix)], matrix)


@pytest.mark.parametrize("suffix", [".fea", ".npy", ".pkl", ".blp"])
@pytest.mark.parametrize("options", [{}, {"text": True}, {"write_function": "numpy"}])
def test_kaldis_own_files_go_under_any_name(rng, suffix, options):
    feats = matrices(rng, 3)
    kf.save_ark(f"a{suffix}", feats, scp="a.scp", **options)
    assert Path(f"a{suffix}").read_bytes().startswith(b"utt0000 ")
    assert_same(dict(kf.load_ark(f"a{suffix}")), feats)
    assert_same(dict(kf.open("a.scp")), feats)
    kf.save_mat(f"b{suffix}", feats["utt0000"])
    assert_same(kf.load_mat(f"b{suffix}"), feats["utt0000"])


def htk(frames=6, size=16, kind=9, tail=b""):
    return struct.pack(">iihH", frames, 1, size, kind) + FEATURES.astype(">f4").tobytes() + tail


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (htk(frames=3, size=32, kind=6 | 0o2000), "no HTK header"),
        (htk(frames=4, size=24, kind=6 | 0o2000), "compressed"),
        (htk(kind=6 | 0o40000), "VQ"),
        (htk(kind=0), "WAVEFORM"),
        (htk(frames=7), "cut short"),
        (htk(frames=2**31 - 1), "cut short"),
        (htk(frames=5), "more data"),
        (htk(size=-16), "no HTK header"),
        (htk()[:7], "cut short"),
    ],
)
def test_bad_htk(data, reason, suffix):
    Path(f"a.mfc{suffix}").write_bytes(gzip.compress(data) if suffix else data)
    with pytest.raises(kf.FormatError, match=rf"a\.mfc.*key 'a', offset \d+: .*{reason}"):
        kf.open(list_files("a", f".mfc{suffix}"))["a"]


def test_htk_checksum_settings_and_second_record():
    Path("a.plp").write_bytes(htk(kind=11 | 0o10000, tail=b"ck"))
    assert_same(kf.load_mat("a.plp"), FEATURES)
    with kf.create("b.htk", htk_period=1, htk_kind=6) as table:
        table["b"] = FEATURES
        with pytest.raises(kf.FormatError, match="one record"):
            table["c"] = FEATURES
    assert Path("b.htk").read_bytes() == htk(kind=6)


ARRAYS = {
    "matrix": FEATURES,
    "dir/é": LABELS.astype(np.int64),
    "cube": np.ones((2, 3, 4), np.float16),
    "empty": np.empty((0, 3)),
    "scalar": np.array(2.5),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_from_numpy(save):
    save("a.npz", **ARRAYS, swapped=np.asfortranarray(FEATURES.astype(">f4")))
    wanted = ARRAYS | {"swapped": FEATURES}
    for source in ("a.npz", "gzip <a.npz |"):
        assert_same(dict(kf.prefetch(source)), wanted)
        table = kf.open(source)
        assert [table.shape(key) for key in table] == [array.shape for array in wanted.values()]
        assert_same(table.read("swapped", slice(1, 3)), FEATURES[1:3])


def test_numpy_reads_our_npz_and_npy():
    write_table("a.npz", ARRAYS, scp="a.scp")
    with np.load("a.npz") as arrays:
        assert_same(dict(arrays), ARRAYS)
    assert_same(dict(kf.open("a.scp")), ARRAYS)
    assert_same(np.load(write_table("b.npy", {"b": FEATURES})), FEATURES)
    assert not kf.open(write_table("none.npz", {}))


def test_numpy_files_never_use_pickles():
    objects = np.array([{}, None])
    np.savez("a.npz", x=objects)
    np.save("x.npy", objects)
    for name in ("a.npz", "x.npy"):
        with pytest.raises(kf.FormatError, match="pickle"):
            kf.open(name, allow_pickle=True)["x"]
        with pytest.raises(kf.FormatError):
            write_table(f"new-{name}", {"x": objects})


def test_an_unfinished_npz_has_no_directory():
    with pytest.raises(KeyError), kf.WriteHelper("ark:a.npz") as writer:
        writer["x"] = FEATURES
        raise KeyError
    assert not zipfile.is_zipfile("a.npz")


@pytest.mark.parametrize("name", ["text.pkl", "three.pickle", "packed.1.pickle.gz"])
def test_pdnn_partitions_from_python_2(cli, name):
    key = name.split(".p")[0]
    with pytest.raises(kf.FormatError, match="allow_pickle"):
        kf.open(PDNN / name)
    assert_same(dict(kf.open(PDNN / name, allow_pickle=True)), {key: FEATURES})
    assert_same(dict(kf.open(PDNN / name, allow_pickle=True, labels=True)), {key: LABELS})
    cli("convert", PDNN / name, "f.ark", "--write-labels", "l.ark", "--allow-pickle", "--verify")
    assert_same([kf.open("f.ark")[key], kf.open("l.ark")[key]], [FEATURES, LABELS])


@pytest.fixture
def bloscpack(monkeypatch):
    need("blosc")
    monkeypatch.setattr(collections, "MutableMapping", collections.abc.MutableMapping, False)
    return need("bloscpack")


@pytest.mark.parametrize("checksum", ["None", "adler32", "crc32", "sha256"])
@pytest.mark.parametrize("order", "CF")
def test_bloscpack(bloscpack, cli, rng, checksum, order):
    features, labels = rng.normal(size=(700, 13)).astype(np.float32), rng.integers(9, size=700)
    settings = bloscpack.BloscpackArgs(checksum=checksum, offsets=order == "C", max_app_chunks=0)
    for array, name in ((np.asarray(features, order=order), "a.blp"), (labels, "a.blp.labels")):
        bloscpack.pack_ndarray_to_file(array, name, chunk_size=4000, bloscpack_args=settings)
    table = kf.open("a.blp")
    assert_same(dict(table), {"a": features})
    assert_same(table.read("a", slice(333, 480, 2)), features[333:480:2].copy())
    assert_same(kf.open("a.blp", labels=True)["a"], labels.astype(np.int32))
    assert "leaving the labels" in cli("convert", "a.blp", "a.ark")[1]
    cli("convert", "a.blp", "a.pfile", "--verify")
    [frames] = kf.FrameLoader(
        {"x": "a.blp", "y": kf.open("a.pfile", labels=True, key_list=["a"])}, 700
    )
    assert_same(frames, {"x": features, "y": labels.astype(np.int32)})


def test_bloscpack_labels_must_match(bloscpack, cli):
    bloscpack.pack_ndarray_to_file(FEATURES, "a.blp")
    with pytest.raises(FileNotFoundError, match=r"a\.blp\.labels"):
        kf.open("a.blp", labels=True)["a"]
    bloscpack.pack_ndarray_to_file(LABELS[:5], "a.blp.labels")
    with pytest.raises(kf.FormatError, match="6 frames, but 5 labels"):
        kf.open("a.blp", labels=True)["a"]
    assert "5 labels" in cli("verify", "a.blp", status=1)[1]


@pytest.fixture(params=["a.htk", "a.npy", "a.npz", "a.pickle", "a.blp"])
def one_matrix(request):
    if request.param == "a.blp":
        request.getfixturevalue("bloscpack").pack_ndarray_to_file(FEATURES, "a.blp", chunk_size=40)
    elif request.param == "a.pickle":
        shutil.copy(PDNN / "three.pickle", "a.pickle")
    else:
        write_table(request.param, {"a": FEATURES})
    return Path(request.param)


def test_every_cut_is_an_error(one_matrix):
    data = one_matrix.read_bytes()
    for size in range(len(data)):
        one_matrix.write_bytes(data[:size])
        good, error = read_until_error(kf.load_ark(one_matrix, allow_pickle=True))
        assert not good and error.path == one_matrix.name and error.offset is not None


@pytest.mark.parametrize("one_matrix", ["a.npz", "a.blp"], indirect=True)
def test_formats_with_checksums_never_give_wrong_values(one_matrix):
    data = one_matrix.read_bytes()
    for at in range(len(data)):
        one_matrix.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        try:
            found = dict(kf.load_ark(one_matrix))
        except kf.FormatError as error:
            assert error.path == one_matrix.name
        else:
            assert_same(found, {"a": FEATURES})


def test_every_subcommand_takes_every_format(cli, one_matrix):
    source = one_matrix, "--allow-pickle"
    assert json.loads(cli("info", *source, "--json")[0])["frames"] == 6
    assert "OK, 1 record" in cli("verify", *source)[0]
    cli("index", *source, "-o", "a.scp")
    assert_same(dict(kf.open("a.scp", allow_pickle=True)), {"a": FEATURES})
    cli("convert", one_matrix, "b.arkz", "--verify", "--allow-pickle")
    cli("plot", one_matrix, "a", "-o", "a.png", "--allow-pickle")
    copy = "c.pfile" if one_matrix.suffix == ".pickle" else "c.ark"
    cli("repair", one_matrix, copy, "--allow-pickle")
    assert_same([kf.open("b.arkz")[0], kf.open(copy)[0]], [FEATURES, FEATURES])


def test_kind_is_checked(one_matrix):
    assert_same(kf.open(one_matrix, kind="matrix", allow_pickle=True)[0], FEATURES)
    for kind in ("vector", "int-vector", "posterior"):
        with pytest.raises(kf.FormatError, match="was asked for"):
            kf.open(one_matrix, kind=kind, allow_pickle=True)[0]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("flags", [0, 0o10000, 0o2000, 0o12000])
def test_htk_in_either_order_compressed_or_not(order, flags, suffix):
    frames, body = 6, FEATURES.astype(f"{order}f4").tobytes()
    if flags & 0o2000:
        scale, bias = np.float32([[8, 16, 32, 64], [0, 1, -2, 3]])
        frames, body = 10, np.array([scale, bias], f"{order}f4").tobytes()
        body += (FEATURES * scale - bias).astype(f"{order}i2").tobytes()
    data = struct.pack(f"{order}iihH", frames, 100_000, len(body) // frames, 6 | flags) + body
    data += b"ck" * (flags >= 0o10000)
    Path(f"a.mfc{suffix}").write_bytes(gzip.compress(data) if suffix else data)
    Path("a.scp").write_text(f"all a.mfc{suffix}\nhtk a.mfc{suffix}[1,4]\n")
    table = kf.open("a.scp")
    assert_same(table, {"all": FEATURES, "htk": FEATURES[1:5]})
    assert [table.shape(key) for key in table] == [(6, 4), (4, 4)]
    assert_same(kf.load_mat(f"a.mfc{suffix}[1:1,3:3]"), FEATURES[1:2, 3:])
    with pytest.raises(kf.FormatError, match="malformed"):
        kf.load_mat(f"a.mfc{suffix}[3,1]")


@pytest.mark.parametrize("order", "<>")
def test_a_sphinx_file_is_named(order):
    Path("a.mfc").write_bytes(struct.pack(f"{order}i26f", 26, *range(26)))
    with pytest.raises(kf.FormatError, match="Sphinx"):
        kf.load_mat("a.mfc")


@pytest.mark.parametrize(
    "save", [np.savez, np.savez_compressed, lambda path, **arrays: write_table(path, arrays)]
)
def test_an_npz_lookup_needs_no_directory_and_checks_the_array(cli, save):
    save("a.npz", a=FEATURES, b=LABELS)
    Path("a.scp").write_text(cli("index", "a.npz")[0])
    data = bytearray(Path("a.npz").read_bytes().replace(b"PK\1\2", b"gone"))
    data[data.index(b"gone") - 20] ^= 1
    Path("a.npz").write_bytes(data)
    good, error = read_until_error(kf.load_scp_sequential("a.scp"))
    assert_same(good, [("a", FEATURES)])
    assert error.key == "b"


def test_a_shape_that_the_npz_cannot_hold_is_refused():
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as file, file.open("a.npy", "w") as a:
        facts = {"descr": "<f4", "fortran_order": False, "shape": (2**30, 80)}
        np.lib.format.write_array_header_1_0(a, facts)
    with pytest.raises(kf.FormatError, match="cannot hold"):
        kf.open("a.npz").shape("a")


def test_an_npy_header_from_python_2(recwarn):
    np.save("a.npy", FEATURES)
    Path("a.npy").write_bytes(Path("a.npy").read_bytes().replace(b"(6, 4), }  ", b"(6L, 4L), }"))
    assert_same(kf.load_mat("a.npy"), FEATURES)
    assert not recwarn


def test_a_little_endian_count_that_starts_like_a_text_matrix():
    Path("a.htk").write_bytes(b"[\n\0\0" + struct.pack("<ihH", 1, 4, 9) + bytes(4 * 2651))
    assert kf.load_mat("a.htk").shape == (2651, 1)
