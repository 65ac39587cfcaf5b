"""`segments=` gives a table like any other, and commands run no more often than they must."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, linux_only, need, run_python

import kaldiio_fast as kf
from kaldiio_fast.cli import main

SAMPLES = np.arange(32000, dtype=np.int16).reshape(16000, 2)
CUTS = {f"u{n}": SAMPLES[1000 * n : 1000 * n + 800 + 8 * n, n % 2] for n in range(12)}
SOURCES = ["a.wav", "a.flac", "echo >> runs; cat a.wav |", "a.ark", "a.arkz", "a.ark.gz"]


def write(name, text):
    Path(name).write_text(text)


def runs():
    count = len(Path("runs").read_text())
    write("runs", "")
    return count


@pytest.fixture(autouse=True)
def recording(in_scratch_folder):
    kf.save_mat("a.wav", (8000, SAMPLES))
    write("runs", "")
    lines = (f"u{n} rec {n / 8} {n / 8 + 0.1 + n / 1000} {n % 2}\n" for n in range(12))
    write("segments", "".join(lines))


def source_for(location):
    if location == "a.flac":
        need("soundfile").write(location, SAMPLES, 8000)
    if ".ark" in location:
        with kf.create(location) as out:
            out["u1"], out["rec"] = (8000, SAMPLES[::-1]), (8000, SAMPLES)
        return location
    write("wav.scp", f"rec {location}\n")
    return "wav.scp"


@pytest.mark.parametrize("location", SOURCES)
def test_every_reader_takes_segments(location):
    source, wanted = source_for(location), {key: (8000, cut) for key, cut in CUTS.items()}
    table = kf.open(source, segments="segments", audio="int16")
    assert table.lengths().tolist() == list(map(len, CUTS.values()))
    assert (table.shape("u3"), table.dtype(3)) == (CUTS["u3"].shape, np.int16)
    assert_same(dict(table), wanted)
    assert_same(dict(kf.prefetch(table)), wanted)
    assert_same(table.read_many(["u7", "u2"]), [wanted["u7"], wanted["u2"]])
    assert_same(table.read("u5", slice(-9, None, 2))[1], CUTS["u5"][-9::2])
    assert_same(table.read("u5", slice(9), out=np.empty(9, np.int16))[1], CUTS["u5"][:9])
    assert_same(table.stack(["u4", "u4"]), np.stack([CUTS["u4"]] * 2))
    frames = [batch["a"] for batch in kf.FrameLoader({"a": table}, 100, buffer_frames=300)]
    assert_same(np.concatenate(frames), np.concatenate(list(CUTS.values())))
    for options in ({"batch_size": 5}, {"max_frames": 3000}, {"batch_size": 5, "crop": 50}):
        for batch in kf.BatchLoader({"a": table}, shuffle=True, **options):
            for key, row, count in zip(
                batch.keys, batch.data["a"], batch.lengths["a"], strict=True
            ):
                first = np.searchsorted(CUTS[key], row[0])
                assert_same(row[:count], CUTS[key][first:][: options.get("crop")])
    assert runs() == location.endswith("|")
    assert_same(dict(pickle.loads(pickle.dumps(table))), wanted)
    assert_same(dict(kf.prefetch(source, segments="segments", audio="int16")), wanted)
    assert (
        main(["convert", source, "b.arkz", "--segments=segments", "--audio=int16", "--verify"]) == 0
    )
    assert_same(dict(kf.open("b.arkz")), wanted)


@pytest.mark.parametrize("location", ["a.wav[4000:7999]", "cat a.wav |[4000:7999]"])
def test_times_count_from_the_start_of_a_range(location):
    write("segments", "u rec 0.25 -1\n")
    assert_same(kf.open(source_for(location), segments="segments")["u"][1], SAMPLES[6000:8000])


@pytest.mark.parametrize("location", SOURCES[:3])
def test_faults_name_the_utterance(location):
    write("segments", "late rec 1 3\nthird rec 0 1 2\n")
    table = kf.open(source_for(location), segments="segments")
    for read in (table.lengths, lambda: table["late"], lambda: kf.BatchLoader({"a": table}, 1)):
        with pytest.raises(kf.FormatError, match=r"key 'late'.*'rec', which lasts 2 s.*scp,p:"):
            list(read())
    with pytest.raises(kf.FormatError, match=r"key 'third'.*no channel 2"):
        table.read_many(["third"])
    kf.save_ark("feats.ark", {"rec": np.zeros((9, 2), np.float32)})
    with pytest.raises(kf.FormatError, match=r"key 'late'.*not audio"):
        kf.open("feats.ark", segments="segments")["late"]


def test_a_rewritten_archive_is_noticed():
    table = kf.open(source_for("a.ark"), segments="segments")
    kf.save_ark("new.ark", {"rec": (8000, SAMPLES), "u1": (8000, SAMPLES[::-1])})
    Path("a.ark").write_bytes(Path("new.ark").read_bytes())
    with pytest.raises(kf.FormatError):
        table["u1"]


def test_convert_asks_for_a_type_and_spares_the_list(capsys):
    source = source_for("a.flac")
    assert main(["convert", source, "b.ark", "--segments", "segments"]) == 1
    assert "--audio int16" in capsys.readouterr().err
    assert main(["convert", source, "segments", "--segments", "segments", "--force"]) == 1
    assert "also an input" in capsys.readouterr().err


def test_a_batch_runs_each_recordings_command_once():
    write("wav.scp", "".join(f"r{n} echo {n} >> runs; cat a.wav |\n" for n in range(9)))
    write("segments", "".join(f"u{n} r{n % 9} 0 0.1\n" for n in range(27)))
    for use in (
        lambda table: table.lengths(),
        lambda table: table.read_many(list(table), threads=1),
        lambda table: list(kf.BatchLoader({"a": table}, 27, shuffle=True, threads=1)),
        lambda table: list(kf.BatchLoader({"a": table}, 27, transform=dict, threads=1)),
    ):
        use(kf.open("wav.scp", segments="segments"))
        assert runs() == 2 * 9


def test_batches_of_a_fixed_size_are_planned_without_running_commands():
    for key, cut in CUTS.items():
        kf.save_mat(key, (8000, cut))
    write("files.scp", "".join(f"{key} {key}\n" for key in CUTS))
    write("pipes.scp", "".join(f"{key} echo >> runs; cat {key} |\n" for key in CUTS))
    options = {"shuffle": True, "seed": 3, "pad": -1, "eos": {"a": 7}}
    piped, plain = (
        kf.BatchLoader({"a": scp, "b": "files.scp"}, 5, **options)
        for scp in ("pipes.scp", "files.scp")
    )
    assert (len(piped), piped.state_dict(), runs()) == (3, plain.state_dict(), 0)
    assert_same(list(map(tuple, piped)), list(map(tuple, plain)))
    assert runs() == len(CUTS)
    kf.BatchLoader({"a": "files.scp", "b": "pipes.scp"}, max_frames=3000)
    assert runs() == 0


def test_posteriors_from_commands_are_still_recognised():
    write("post.scp", "a echo '[ 3 1 ] [ 4 1 ]' |\n")
    for options in ({"batch_size": 1}, {"max_frames": 9}):
        [batch] = kf.BatchLoader({"labels": "post.scp"}, **options)
        assert batch.data["labels"].tolist() == [[3, 4]]


def test_permissive_prefetching_skips_what_cannot_be_had():
    write("wav.scp", "rec a.wav\nlost lost.wav\n")
    write("segments", "a lost 0 1\nb rec 0 1 5\nc absent 0 1\nd rec 0 1\n")
    with pytest.warns(UserWarning, match="skipping"):
        found = dict(kf.prefetch("scp,p:wav.scp", segments="segments"))
    assert_same(found, {"d": (8000, SAMPLES[:8000])})


@linux_only
def test_scaled_segments_of_wav_take_no_gil():
    kf.save_mat("a.wav", (8000, np.ones(8000 * 60, np.int16)))
    write("segments", "".join(f"u{n} rec {n / 10} {n / 10 + 50}\n" for n in range(40)))
    code = """
        import ctypes, sys, kaldiio_fast as kf
        read = lambda: int(open("/proc/self/io").read().split()[1])
        table = kf.open(sys.argv[1], segments="segments", audio="float32", rate=8000)
        loader = kf.BatchLoader({"x": table}, 10, threads=1)
        before, batches = read(), iter(loader)
        first = next(batches)
        ctypes.PyDLL(None).usleep(1_000_000)  # holds the GIL throughout
        print(read() - before, first.data["x"].dtype)
    """
    size, dtype = run_python(code, source_for("a.wav")).stdout.split()
    assert int(size) >= 32_000_000 and dtype == b"float32"
