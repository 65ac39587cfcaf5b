"""TFRecord, with real TensorFlow on the other side."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from fuzzing.sealing import as_tfrecord
from fuzzing.seeds import unusual_examples
from helpers import assert_same, need, read_until_error, write_table

import kaldiio_fast as kf


@pytest.fixture(scope="module")
def tf():
    return need("tensorflow")


def write_examples(tf, path, examples, compression=""):
    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list={"value": [value]})
        return tf.train.Feature(float_list={"value": value.ravel()})

    with tf.io.TFRecordWriter(path, compression) as writer:
        for example in examples:
            features = {"feature": {name: feature(value) for name, value in example.items()}}
            writer.write(tf.train.Example(features=features).SerializeToString())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("name", ["dev.tfrecords-00000-of-00001", "no-suffix"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_we_read_lingvos_files(tf, speech, compression, name, as_bytes):
    frames = {key: matrix.tobytes() if as_bytes else matrix for key, matrix in speech.items()}
    examples = [{"uttid": key.encode(), "frames": value} for key, value in frames.items()]
    write_examples(tf, name, examples, compression)
    assert_same(dict(kf.prefetch(name, dim=80)), speech)
    assert_same(dict(kf.prefetch(f"cat {name} |", dim=80)), speech)
    assert_same(kf.open(name, dim=80).read("austen-0890", slice(5, 9)), speech["austen-0890"][5:9])
    for dim, complaint in [(None, "--dim"), (77, "do not make frames")]:
        assert complaint in str(read_until_error(kf.prefetch(name, dim=dim))[1])


@pytest.mark.parametrize(("suffix", "compression"), [("", ""), (".gz", "GZIP"), (".zlib", "ZLIB")])
def test_tensorflow_reads_ours(tf, speech, cli, suffix, compression):
    kf.save_ark("a.ark", speech)
    Path("text").write_text("".join(f"{key} café {key}\n" for key in reversed(speech)))
    cli("convert", "a.ark", "a.tfrecord" + suffix, "--transcripts", "text", "--verify")
    layout = {
        "uttid": tf.io.FixedLenFeature([], tf.string),
        "transcript": tf.io.FixedLenFeature([], tf.string),
        "frames": tf.io.FixedLenSequenceFeature([80], tf.float32, allow_missing=True),
        "frames_shape": tf.io.FixedLenFeature([2], tf.int64),
    }
    dataset = tf.data.TFRecordDataset("a.tfrecord" + suffix, compression)
    for record, (key, matrix) in zip(dataset, speech.items(), strict=True):
        found = {k: v.numpy() for k, v in tf.io.parse_single_example(record, layout).items()}
        assert (found["uttid"].decode(), found["transcript"].decode()) == (key, f"café {key}")
        assert tuple(found["frames_shape"]) == matrix.shape
        assert found["frames"].tobytes() == matrix.tobytes()


def test_names_transcripts_and_what_is_left_behind(tf, cli):
    frames = np.ones((2, 3), np.float32)
    example = {"id": b"u", "x": frames, "transcript": b"a  b", "speaker": b"s"}
    write_examples(tf, "a.tfrecord", [example])
    assert "--key-feature" in cli("convert", "a.tfrecord", "b.ark", status=1)[1]
    options = "--dim", 3, "--key-feature", "id", "--frames-feature", "x"
    warned = cli("convert", "a.tfrecord", "b.ark", *options)[1]
    assert "'speaker'" in warned and "--write-transcripts" in warned
    cli("convert", "a.tfrecord", "c.tfrecord", *options)
    cli("convert", "c.tfrecord", "d.arkz", "--write-transcripts", "text", *options)
    assert Path("text").read_text() == "u a b \n"
    assert_same(kf.open("d.arkz"), {"u": frames})


def test_shapes_types_and_transcripts_survive():
    records = {
        "m": np.zeros((0, 4), np.float32),
        "v": np.float32([np.nan]),
        "i": np.int32([-1, 300]),
    }
    write_table("a.tfrecord", {key: (value, "said") for key, value in records.items()}, scp="a.scp")
    assert_same(dict(kf.load_ark("a.tfrecord")), records)
    assert_same(kf.load_scp("a.scp"), records)
    assert list(kf.open("a.tfrecord", transcripts=True).values()) == ["said"] * 3
    with pytest.raises(kf.FormatError, match="--dtype"):
        write_table("b.tfrecord", {"d": np.float64([0.1])})


def test_damage_is_noticed():
    data = Path(write_table("a.tfrecord", {"k": np.float32([1, 2])})).read_bytes()
    for at in range(1, len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            Path("a.tfrecord").write_bytes(data + damaged)
            good, error = read_until_error(kf.load_ark("a.tfrecord"))
            assert (len(good), error.path, error.offset) == (1, "a.tfrecord", len(data))


def test_a_first_record_whose_length_looks_like_gzip():
    frames = np.ones(139_950, np.float32)
    for size in range(1, 99):
        data = Path(write_table("a.tfrecord", {"k" * size: frames})).read_bytes()
        if data.startswith(struct.pack("<Q", 0x088B1F)):
            return assert_same(kf.open("a.tfrecord"), {"k" * size: frames})
    pytest.fail("no key gave that length")


@pytest.mark.parametrize("example", unusual_examples(), ids=lambda _: "")
def test_any_valid_encoding_of_an_example(tf, example):
    wanted = tf.train.Example.FromString(example).features.feature["frames"].float_list.value
    Path("a.tfrecord").write_bytes(as_tfrecord(example))
    assert_same(kf.open("a.tfrecord", dim=2)["u"], np.float32(wanted).reshape(-1, 2))


def test_a_length_that_looks_like_a_key_and_a_space():
    for rows in range(24, 29):
        records = {"u": np.ones((rows, 80), np.float32)}
        write_table("plain", records, scp="a.scp", format="tfrecord")
        assert_same(kf.open("a.scp"), records)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zlib", ".bz2"])
@pytest.mark.parametrize(("compression", "bits"), [("gzip", 31), ("zlib", 15)])
def test_compression_goes_before_the_suffix(suffix, compression, bits):
    records = {"k": np.float32([[1, 2]])}
    plain = Path(write_table("plain.tfrecord", records)).read_bytes()
    path = write_table("a.tfrecord" + suffix, records, compression=compression)
    assert zlib.decompress(Path(path).read_bytes(), bits) == plain
    assert_same(kf.open(path), records)


@pytest.mark.parametrize("value", [(), ("a",), (np.float32([1]), {}), (np.float32([1]), 2, "a")])
def test_a_tuple_that_is_no_transcribed_array_is_refused(value):
    with pytest.raises(kf.FormatError, match=r"key 'k'.*TFRecord holds"):
        write_table("a.tfrecord", {"k": value})


def test_integers_of_every_width_are_tensorflows(tf):
    edges = [sign * 2**bits + step for bits in range(31) for sign in (1, -1) for step in (-1, 0)]
    numbers = np.int32([*edges, 2**31 - 1, -(2**31)]).reshape(-1, 2)
    for given in (numbers, numbers.astype(">i4"), np.asfortranarray(numbers)):
        data = Path(write_table("a.tfrecord", {"k": given})).read_bytes()
        stored = tf.train.Example.FromString(data[12:-4]).features.feature["frames"]
        assert stored.int64_list.value == numbers.ravel().tolist()
        assert_same(kf.open("a.tfrecord"), {"k": numbers})


@pytest.mark.parametrize("number", [2**31, -(2**31) - 1, 2**32, -(2**63)])
def test_an_integer_beyond_int32_is_refused(tf, number):
    features = {
        "uttid": {"bytes_list": {"value": [b"u"]}},
        "frames": {"int64_list": {"value": [1, number]}},
    }
    example = tf.train.Example(features={"feature": features}).SerializeToString()
    Path("a.tfrecord").write_bytes(as_tfrecord(example))
    with pytest.raises(kf.FormatError, match="fits int32"):
        kf.open("a.tfrecord")["u"]


@pytest.mark.parametrize(
    ("example", "complaint"),
    [
        (b"\x0a" + b"\xff" * 9 + b"\x01", "past its end"),
        (b"\x08" + b"\x80" * 10 + b"\x00", "cut short"),
        (b"\x13" * 101 + b"\x14" * 101, "too deeply"),
        (b"\x13", "no end"),
        (b"\x13\x1c", "impossible"),
        (b"\x0e", "impossible"),
    ],
    ids=lambda _: "",
)
def test_a_malformed_example_with_sound_checksums(example, complaint):
    Path("a.tfrecord").write_bytes(as_tfrecord(example))
    assert complaint in str(read_until_error(kf.load_ark("a.tfrecord"))[1])
