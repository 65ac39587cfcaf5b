import bz2
import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    assert_same,
    matrices,
    measures_memory,
    read_until_error,
    run_python,
    write_table,
)

import kaldiio_fast as kf

PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress}


def by_hand(features, labels, index=True, **changes):
    """A PFile built from the format's description, with nothing of ours."""
    width, label_width = features[0].shape[1], labels[0].shape[1]
    frames, columns = sum(map(len, features)), 2 + width + label_width
    lines = {
        "pfile_header": "version 0 size 32768",
        "num_sentences": len(features),
        "num_frames": frames,
        "first_feature_column": 2,
        "num_features": width,
        "first_label_column": 2 + width,
        "num_labels": label_width,
        "format": "dd" + "f" * width + "d" * label_width,
        "data": f"size {frames * columns} offset 0 ndim 2 nrow {frames} ncol {columns}",
        "sent_table_data": f"size {len(features) + 1} offset {frames * columns} ndim 1",
    } | changes
    if not index:
        lines["sent_table_data"] = None
    header = "".join(f"-{name} {text}\n" for name, text in lines.items() if text is not None)
    data = (header + "-end\n").encode().ljust(32768, b"\0")
    for sentence, (matrix, ids) in enumerate(zip(features, labels, strict=True)):
        for frame, (row, row_ids) in enumerate(zip(matrix, ids, strict=True)):
            data += struct.pack(f">ii{width}f{label_width}i", sentence, frame, *row, *row_ids)
    starts = np.cumsum([0, *map(len, features)]).astype(">i4")
    return data + starts.tobytes() * index


@pytest.fixture
def features(rng):
    return list(matrices(rng, 6, (1, 9), 3).values())


def labels_for(features, width):
    return [np.arange(len(m) * width, dtype=np.int32).reshape(len(m), width) - 2 for m in features]


def named(values, stem="a"):
    return {f"{stem}-{number}": value for number, value in enumerate(values)}


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("width", [0, 1, 3])
def test_reads_and_writes_the_described_bytes(features, width, suffix, both_code_paths):
    labels, path = labels_for(features, width), Path(f"a.pfile{suffix}")
    wanted = by_hand(features, labels)
    path.write_bytes(PACKERS[suffix](wanted))
    assert_same(dict(kf.load_ark(path)), named(features))
    assert_same(dict(kf.prefetch(path)), named(features))
    table = kf.open(path)
    assert_same([table[n] for n in (4, 0, 5, 2)], [features[n] for n in (4, 0, 5, 2)])
    assert table.lengths().tolist() == list(map(len, features))
    if width:
        ids = [matrix[:, 0].copy() if width == 1 else matrix for matrix in labels]
        assert_same(dict(kf.open(path, labels=True)), named(ids))
    else:
        with pytest.raises(kf.FormatError, match="no labels"):
            kf.open(path, labels=True)
    write_table(f"b.pfile{suffix}", named(zip(features, labels, strict=True)))
    unpack = {"": bytes, ".gz": gzip.decompress, ".bz2": bz2.decompress}[suffix]
    assert unpack(Path(f"b.pfile{suffix}").read_bytes()) == wanted


@pytest.mark.parametrize(
    "changes",
    [{"index": False}, {"format": "2d3f"}, {"num_labels": None, "first_label_column": None}],
)
def test_what_quicknet_accepts(features, changes):
    Path("a.pfile").write_bytes(by_hand(features, labels_for(features, 0), **changes))
    assert_same(dict(kf.open("a.pfile")), named(features))


def test_long_sentences_ranges_and_pipes(rng):
    features = list(matrices(rng, 3, (3000, 5000), 40).values())
    write_table("a.pfile", named(features), scp="a.scp")
    assert_same(dict(kf.load_ark("cat a.pfile |")), named(features, "input"))
    table = kf.open("a.scp")
    for rows in (slice(100, 300), slice(None, None, -7), slice(5, 5)):
        assert_same(table.read(1, rows, slice(3, 9)), features[1][rows, 3:9].copy())
    assert_same(kf.load_mat("a.pfile:2[1:2,0:0]"), features[2][1:3, :1].copy())
    with pytest.raises(kf.FormatError, match="3 sentences"):
        kf.load_mat("a.pfile:3")


def test_keys_from_a_list_and_many_files(features):
    for stem in ("train.2", "train.10"):
        write_table(f"{stem}.pfile", named(features))
    both = named(features, "train.2") | named(features, "train.10")
    assert_same(dict(kf.open("train.*.pfile")), both)
    Path("keys").write_bytes(b"\xef\xbb\xbfu\r\nv speaker\r\n\r\nw\nx\ny\nz")
    for key_list in ("keys", list("uvwxyz")):
        assert list(kf.open("train.2.pfile", key_list=key_list)) == list("uvwxyz")
    with pytest.raises(kf.FormatError, match="6 sentences, but the key list has 2"):
        kf.open("train.2.pfile", key_list=["u", "v"])


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_every_cut_is_an_error_after_the_good_sentences(features, suffix):
    data, path = by_hand(features, labels_for(features, 1)), Path(f"a.pfile{suffix}")
    for size in [20, 500, *range(32760, len(data), 5)]:
        path.write_bytes(PACKERS[suffix](data[:size]))
        good, error = read_until_error(kf.load_ark(path))
        assert_same(good, list(named(features).items())[: len(good)])
        assert error.path == path.name and error.offset is not None
        with pytest.raises(kf.FormatError):
            kf.open(path)
    assert len(good) == len(features)


def test_damaged_numbering_or_index_never_gives_a_wrong_sentence(features):
    data = by_hand(features, labels_for(features, 0))
    rows_end = len(data) - 4 * 7
    numbering = [at + word for at in range(32768, rows_end, 20) for word in (3, 7)]
    for at in [*numbering, *range(rows_end + 3, len(data), 4)]:
        for change in (1, -1):
            damaged = bytearray(data)
            damaged[at] = (damaged[at] + change) % 256
            Path("a.pfile").write_bytes(damaged)
            good, _ = read_until_error(kf.load_ark("a.pfile"))
            assert_same(good, list(named(features).items())[: len(good)])


@pytest.mark.parametrize(
    "changes",
    [
        {"num_features": 4},
        {"num_frames": 2**31 - 1, "data": None},
        {"num_sentences": 5, "sent_table_data": None},
        {"num_sentences": -1},
        {"format": "ddfdf"},
        {"pfile_header": "version 1 size 32768"},
    ],
)
def test_bad_headers(features, changes):
    Path("a.pfile").write_bytes(by_hand(features, labels_for(features, 0), **changes))
    with pytest.raises(kf.FormatError, match=r"a\.pfile"):
        dict(kf.load_ark("a.pfile"))


def test_files_joined_by_cat_are_refused(features):
    Path("a.pfile").write_bytes(2 * by_hand(features, labels_for(features, 0)))
    with pytest.raises(kf.FormatError, match="joined"):
        kf.open("a.pfile")


def test_refused_values_leave_the_file_sound(features):
    first = features[0]
    with kf.create("a.pfile") as table:
        table["x"] = first
        for value in (
            first[:, :2],
            first[:0],
            first.astype(float),
            (first, np.arange(99)),
            np.ones((2, 3), int),
        ):
            with pytest.raises(kf.FormatError, match="'y'"):
                table["y"] = value
    assert_same(dict(kf.open("a.pfile")), named([first]))


def test_an_unfinished_file_does_not_read(features):
    with pytest.raises(KeyError), kf.WriteHelper("ark:a.pfile") as writer:
        writer["x"] = features[0]
        raise KeyError
    [partial] = Path().glob("*.partial-*")
    assert not Path("a.pfile").exists()
    with pytest.raises(kf.FormatError, match="never finished"):
        kf.open(partial)


@pytest.mark.parametrize("width", [1, 2])
def test_convert_carries_labels_and_keys(cli, features, width):
    data = by_hand(features, labels_for(features, width))
    Path("a.pfile").write_bytes(data)
    assert "leaving the labels behind" in cli("convert", "a.pfile", "lost.ark")[1]
    error = cli("convert", "a.pfile", "f.arkz", "--write-labels", "l.ark", "--verify")[1]
    assert "warning" not in error
    assert_same(dict(kf.open("l.ark")), dict(kf.open("a.pfile", labels=True)))
    assert "no keys" in cli("convert", "f.arkz", "b.pfile", "--labels", "l.ark", "--verify")[1]
    cli("convert", "a.pfile", "c.pfile", "--scp", "c.scp", "--verify")
    assert Path("b.pfile").read_bytes() == Path("c.pfile").read_bytes() == data
    assert_same(dict(kf.open("c.scp", labels=True)), dict(kf.open("l.ark")))


def test_labels_alone_and_repair(cli, features):
    ids = named(matrix[:, 0].copy() for matrix in labels_for(features, 1))
    assert_same(dict(kf.open(write_table("a.pfile", ids))), ids)
    Path("cut.pfile").write_bytes(by_hand(features, labels_for(features, 1))[:-40])
    assert "recovered 5 records" in cli("repair", "cut.pfile", "b.pfile")[1]
    assert Path("b.pfile").read_bytes() == by_hand(features[:5], labels_for(features[:5], 1))


@pytest.mark.parametrize("source", ["a.ark", "a.scp"])
def test_labels_are_never_taken_from_a_format_without_them(features, source):
    kf.save_ark("a.ark", named(features), scp="a.scp")
    for read in (kf.open, kf.prefetch):
        with pytest.raises(kf.FormatError, match="holds no labels"):
            dict(read(source, labels=True))


@measures_memory
def test_memory_does_not_grow_with_the_file():
    write_table("a.pfile", dict.fromkeys(map(str, range(600)), np.ones((800, 80), np.float32)))
    code = """
        import resource, kaldiio_fast as kf
        records = kf.load_ark("a.pfile")
        next(records)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert sum(1 for _ in records) == 599
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 10_000
    """
    run_python(code)


@pytest.mark.parametrize("stored_as", ["pfile", "scp"])
def test_a_pdnn_specification_as_a_frame_loader(rng, stored_as):
    """context=2:1,random=true,ignore-label=0:3-4,map-label=1:0/5-6:2,partition of 40 frames"""
    feats = matrices(rng, 9, (1, 30), 2)
    ids = {key: rng.integers(8, size=len(m), dtype=np.int32) for key, m in feats.items()}
    if stored_as == "pfile":
        write_table("a.pfile", {key: (feats[key], ids[key]) for key in feats})
        streams = {"x": "a.pfile", "y": kf.open("a.pfile", labels=True)}
    else:
        kf.save_ark("a.ark", feats, scp="a.scp")
        kf.save_ark("ali.txt.gz", ids, text=True)
        streams = {"x": "a.scp", "y": "ali.txt.gz"}
    mapping = {1: 0, 5: 2, 6: 2}
    loader = kf.FrameLoader(
        streams,
        context={"x": (2, 1)},
        flatten=True,
        shuffle=True,
        ignore_labels={"y": [0, 3, 4]},
        map_labels={"y": mapping},
    )
    wanted = [
        (m[np.clip(range(t - 2, t + 2), 0, len(m) - 1)].ravel().tolist(), mapping.get(i, i))
        for key, m in feats.items()
        for t, i in enumerate(ids[key].tolist())
        if i not in (0, 3, 4)
    ]
    parts = list(loader.partitions(40))
    found = [pair for p in parts for pair in zip(p["x"].tolist(), p["y"].tolist(), strict=True)]
    assert {len(p["y"]) for p in parts[:-1]} == {40}
    assert found != wanted and sorted(found) == sorted(wanted)
