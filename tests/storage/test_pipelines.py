"""A pipeline fails if any of its programs does, unless a later one merely stopped reading."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import read_until_error, run_python

import kaldiio_fast as kf
from kaldiio_fast.storage.pipelines import with_checked_pipelines

BAD = "sh -c 'echo a; exit 3'"
# Like ffmpeg, this ignores SIGPIPE, and exits with 1 when its reader has gone.
ENDLESS = """sh -c 'trap "" PIPE; while echo a; do :; done 2>&-; exit 1'"""

# No reader here stops early, so bash's pipefail gives the right output and status.
COMMANDS = [
    "echo a | cat",
    "echo a|cat|tr a b",
    f"{BAD} | cat",
    f"{BAD} | cat | cat",
    "echo a | (cat; exit 4) | cat",
    "exit 5 | cat",
    "no-such-program 2>/dev/null | cat",
    "sh -c 'kill -9 $$' | cat",
    f"cd . && {BAD} | cat",
    f"x=b; echo $x; {BAD} | cat",
    f"{BAD} | cat && echo more",
    f"{BAD} | cat || echo instead",
    f"{BAD} | cat || exit 7",
    f"{BAD} | cat; echo $?",
    f"({BAD} || true) | cat",
    f"({BAD} | cat)",
    f"(({BAD} | cat) | cat; exit $?) | cat",
    f"{{ {BAD} | cat; }} 2>&1 | cat",
    f"{{ ({BAD}) | (cat) }}",
    f"! {BAD} | cat",
    f"if {BAD} | cat; then echo yes | cat; else echo no | cat; fi | cat",
    f"for f in a done; do echo $f | cat; {BAD} | cat; done",
    "set -- a; for f do echo $f | cat; done",
    f'{BAD} | while read -r x; do echo "$x" | cat; done',
    f"case a in b|a) {BAD} | cat;; (c|d) ;; esac | cat",
    f"f() {{ {BAD} | cat; }}; f | cat",
    f'x="$({BAD} | tr a ")")" && echo "$x"',
    f"set -eu; IFS=0; {BAD} | cat; echo more",
    f"{BAD} | # it's a comment | false\n cat # another",
    f"{BAD} \\\n | cat",
    "cat <<'END' | (cat; exit 2) | cat\nit's | text\nEND",
    "echo a >| out | cat; cat out",
    "exec 9>&1 8>&1; echo a >&9 | cat; echo b >&8 | cat",
    r"""echo 'a | b' "c | d" e\|f ${x:-g|h} $((1|2)) `echo i | cat` a#b '$(touch ran)' | cat""",
    "echo bash -c 'a | b' { if done | cat",
    f'x=b; bash -c "{BAD} | tr a $x | sed \\"s/|/\\$0/\\""',
]


def outcome(*words):
    done = subprocess.run(words, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, timeout=60)
    return done.returncode, done.stdout


@pytest.mark.parametrize("text", COMMANDS)
def test_a_command_acts_as_under_pipefail(text):
    wanted = outcome("env", "SHELLOPTS=pipefail", "bash", "-c", text)
    for shell in ("sh", "bash"):
        assert outcome(shell, "-c", with_checked_pipelines(text)) == wanted
        inner = with_checked_pipelines(f"{shell} -c {shlex.quote(text)}")
        assert outcome("sh", "-c", inner) == wanted
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        f"cat <(echo b | cat) && {BAD} |& cat",
        "[[ a =~ (a|b) ]] && ((1|2)) && x=(a b) && echo ${x[1]} | cat",
        r"echo a &> /dev/null | cat; echo $'b\' | c\'' | cat",
        "shopt -s extglob\necho @(a|b) | cat",
        f"function f {{ {BAD} | cat; }}; f",
    ],
)
def test_an_inner_bash_keeps_its_own_syntax(text):
    checked = with_checked_pipelines(f"bash -c {shlex.quote(text)}")
    assert outcome("sh", "-c", checked) == outcome("bash", "-o", "pipefail", "-c", text)


@pytest.mark.parametrize("writer", ["yes a", ENDLESS, f"{ENDLESS} | cat"])
@pytest.mark.parametrize("form", ["{}", "true && ({}) | cat", "set -e; {}", "bash -c {quoted}"])
def test_a_reader_may_stop_early(writer, form):
    text = f"{writer} | head -n 2"
    with kf.open_like_kaldi(form.format(text, quoted=shlex.quote(text)) + " |") as stream:
        assert stream.read() == "a\na\n"


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_ffmpeg_fails_only_for_its_own_reasons():
    text = "ffmpeg -nostdin -v quiet {} -f s16le - | head -c 100 |"
    with kf.open_like_kaldi(text.format("-f lavfi -i sine"), "rb") as stream:
        assert len(stream.read()) == 100
    with pytest.raises(kf.CommandError), kf.open_like_kaldi(text.format("-i gone.wav")) as stream:
        stream.read()


@pytest.mark.parametrize("text", ["a | | b", "a | 'b", "(a | b", "a | b)", "case a | b", "a | fi"])
def test_bad_syntax_is_left_to_the_shell(text):
    assert with_checked_pipelines(text) == text


def test_a_failure_comes_after_the_good_records():
    source = "ark:(echo a 1; exit 3) | cat |"
    good, error = read_until_error(kf.ReadHelper(source), kf.CommandError)
    assert len(good) == 1 and error.returncode == 3 and "'(echo a 1; exit 3) | cat'" in str(error)
    with pytest.raises(kf.CommandError):
        kf.convert(source, "all.arkz")
    assert not Path("all.arkz").exists()


def test_a_written_pipeline_fails_too():
    target = "ark:| (cat; exit 3) | gzip > a.gz"
    with pytest.raises(kf.CommandError, match="exited with 3"), kf.WriteHelper(target) as out:
        out["a"] = np.int32([1])


def test_only_the_command_of_a_specifier_gets_standard_input():
    Path("a.scp").write_text("a cat > swallowed; echo 1 |\n")
    code = """
        import kaldiio_fast as kf
        print(kf.open("a.scp")["a"], list(kf.open("ark:cat | cat |")))
    """
    assert run_python(code, stdin=b"b 2\n").stdout == b"[1] ['b']\n"
