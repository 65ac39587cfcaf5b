"""Utterances cut out of recordings, with Kaldi's extract-segments as the judge."""

import copy
import pickle
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, parse, run_python, running_threads

import kaldiio_fast as kf

SAMPLES = np.arange(16000, dtype=np.int16)
READERS = {
    "lookups": lambda: dict(kf.load_scp("wav.scp", segments="segments")),
    "sequential": lambda: dict(kf.load_scp_sequential("wav.scp", segments="segments")),
    "ahead": lambda: dict(kf.ReadHelper("scp,bg:wav.scp", segments="segments")),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@pytest.fixture(autouse=True)
def recordings(in_scratch_folder):
    kf.save_mat("a.wav", (8000, SAMPLES))
    piped = "".join(f"{name} echo {name} >> runs; cat a.wav |\n" for name in ("pipe", "other"))
    write("wav.scp", f"file a.wav\n{piped}")


def write(name, text):
    Path(name).write_text(text, "utf-8")


def runs():
    return sorted(Path("runs").read_text().split())


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_samples_are_those_that_kaldi_cuts(kaldi, rng, rate):
    kf.save_mat("a.wav", (rate, rng.integers(-999, 999, 10 * rate, np.int16)))
    spans = [
        f"{start:.{digits}f} {start + 0.13:.{digits}f}"
        for digits in (2, 7)
        for start in rng.uniform(0, 9, 50)
    ]
    spans += ["9.25 -1", "9.5 10.5", "+1 2e0"]
    names = sorted(["file", "pipe"] * len(spans))[len(spans) // 2 :]
    write("segments", "".join(f"u{n} {names[n]} {span}\n" for n, span in enumerate(spans)))
    wanted = dict(parse(kaldi("extract-segments", "scp:wav.scp", "segments", "ark:-")))
    assert len(wanted) == len(spans)
    for read in READERS.values():
        assert_same(read(), wanted)


@pytest.mark.parametrize("space", ["\xa0", "\u3000", "\x85", "\x1c"])
def test_fields_part_at_ascii_white_space_only(space):
    write("wav.scp", f"{space}a{space}b{space} a.wav\n")
    write("segments", f"u{space}v\t{space}a{space}b{space}  0\t1\r\n")
    assert_same(READERS["lookups"](), {f"u{space}v": (8000, SAMPLES[:8000])})


@each_reader
@pytest.mark.parametrize("name", ["file", "pipe"])
def test_doubtful_spans_warn_and_give_what_there_is(read, name):
    spans = {"1 1": 0, "1 1.00001": 0, "2.1 2.3": 0, "3 -1": 0, "1 2.501": 8000, "1 inf": 8000}
    for span, count in spans.items():
        write("segments", f"u {name} {span}\n")
        with pytest.warns(UserWarning, match=f"segments, key 'u': the span .*'{name}'"):
            assert_same(read(), {"u": (8000, SAMPLES[8000:][:count])})


@each_reader
def test_a_repeated_key_warns(read):
    write("segments", "u file 0 1\nu file 1 2\n")
    with pytest.warns(UserWarning, match="line 2, key 'u'.*repeated"):
        assert_same(read(), {"u": (8000, SAMPLES[8000:])})


@pytest.mark.parametrize("name", ["file", "pipe"])
def test_p_leaves_out_the_lines_that_kaldi_does(kaldi, name):
    spans = ["0 1", "1 1", "2.1 2.3", "3 -1", "1 2.499", "1 2.501", "1.5 1.2", "0 1 x", "0 1 1", ""]
    write("wav.scp", "file a.wav\npipe echo pipe >> runs; cat a.wav |\n")
    write("segments", "".join(f"u{n} {name} {span}\n" for n, span in enumerate(spans)) + "alone\n")
    with pytest.warns(UserWarning, match="skipping") as caught:
        table = kf.open("scp,p:wav.scp", segments="segments")
    assert (list(table), len(caught), runs()) == (["u0", "u4"], 9, ["pipe"])
    assert_same(table, dict(parse(kaldi("extract-segments", "scp:wav.scp", "segments", "ark:-"))))


def test_an_utterance_with_two_spans_is_refused():
    write("segments", "u file 0 1\nv file 0 1\nv file 0 1.0\nu file 1 2\n")
    with pytest.raises(kf.FormatError, match=r"line 4, key 'u'.*repeated"):
        kf.open("wav.scp", segments="segments")
    with pytest.warns(UserWarning, match="skipping.*key 'u'"):
        assert list(kf.open("scp,p:wav.scp", segments="segments")) == ["v"]


@pytest.mark.parametrize("switches", ["p", "p,bg"])
def test_permissive_reading_skips_what_cannot_be_had(switches):
    write("wav.scp", "good a.wav\nlost lost.wav\nfails echo fails >> runs; false |\n")
    lines = ["absent 0 1", "fails 0 1", "good 0 1 5", "lost 0 1", "fails 1 2", "good 1 2"]
    write("segments", "".join(f"u{n} {line}\n" for n, line in enumerate(lines)))
    with pytest.warns(UserWarning, match="skipping") as caught:
        found = dict(kf.ReadHelper(f"scp,{switches}:wav.scp", segments="segments"))
    assert_same(found, {"u5": (8000, SAMPLES[8000:])})
    assert (len(caught), runs()) == (5, ["fails"])


def test_lookups_decode_a_recording_once_and_share_nothing():
    names = ["pipe", "other"] * 8
    write("segments", "".join(f"{n} {names[n]} {n / 8} {(n + 1) / 8}\n" for n in range(16)))
    table = kf.load_scp("wav.scp", segments="segments")
    size = len(pickle.dumps(table))
    with ThreadPoolExecutor(4) as pool:
        for _ in range(2):
            cuts = [samples for _, samples in pool.map(table.__getitem__, table)]
            assert_same(np.concatenate(cuts), SAMPLES)
            cuts[3][:] = 0
    assert runs() == ["other", "pipe"] and len(pickle.dumps(table)) == size
    for twin in (copy.copy(table), copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        assert_same(twin["3"], (8000, SAMPLES[3000:4000]))


def test_lookups_hold_only_a_few_recordings():
    kf.save_mat("a.wav", (8000, np.zeros(500_000, np.int16)))
    write("wav.scp", "".join(f"{n} cat a.wav |\n" for n in range(20)))
    write("segments", "".join(f"{n} {n} 0 1\n" for n in range(20)))
    table = kf.load_scp("wav.scp", segments="segments")
    tracemalloc.start()
    try:
        assert {len(samples) for _, samples in table.values()} == {8000}
        assert tracemalloc.get_traced_memory()[0] < 6e6
    finally:
        tracemalloc.stop()


def test_reading_ahead_imports_on_the_callers_thread():
    write("segments", "u file 0 1\n")
    run_python("""
        import sys, threading
        from kaldiio_fast import ReadHelper

        threads = set()
        sys.addaudithook(lambda event, _: event == "import" and threads.add(threading.get_ident()))
        assert len(list(ReadHelper("scp,bg:wav.scp", segments="segments"))) == 1
        assert threads == {threading.get_ident()}
    """)


@pytest.mark.parametrize("ahead", ["", ",bg"])
@pytest.mark.parametrize("source", ["ark:many.ark", "scp:many.scp", "scp:wav.scp", "waiting"])
def test_another_thread_may_close_a_helper(source, ahead):
    keys = [f"u{n}" for n in range(3000)]
    kf.save_ark("many.ark", dict.fromkeys(keys, (8000, SAMPLES[:800])), "many.scp")
    write("segments", "".join(f"{key} file 0 0.1\n" for key in keys))
    source = source.replace("waiting", "ark:head -c 20000 many.ark; sleep 60 |")
    segments = "segments" if "wav" in source else None
    for delay in (0, 0.001, 0.003):
        helper, found = kf.ReadHelper(source.replace(":", f"{ahead}:", 1), segments), []
        threads = running_threads()
        with ThreadPoolExecutor(1) as pool:
            found.append(next(records := iter(helper)))
            reading = pool.submit(found.extend, records)
            time.sleep(delay)
            helper.close()
            reading.result(20)
        assert_same(found, [(key, (8000, SAMPLES[:800])) for key in keys[: len(found)]])
        assert running_threads() <= threads
