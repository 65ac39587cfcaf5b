"""Rewrites a shell command so that each of its pipelines fails if any of its programs does.

`set -o pipefail` will not do. dash lacks it, and it blames a program whose reader has merely
stopped reading. Nor can a status tell the two apart, since ffmpeg then exits with 1.

So each program runs in a subshell that reports its status, and keeps the program's pipes open until
it has. A writer cannot lose its reader before the reader has reported, and a reader cannot see the
end of the data before the writer has. The order of the two reports thus tells which ended first.

Text is only put between the user's words, and none of those is evaluated twice. Inside a command,
`&&`, `||`, `if` and `;` treat a pipeline's status as they do any other.
"""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

# Reports go by one spare descriptor to a loop that reads them, and the data past it by another.
_BEFORE_PIPELINE = "{{ {{ {{ "
_BEFORE_PROGRAM = """( trap 'echo {number} "$?" >&{reports}' EXIT; ( """
_AFTER_PROGRAM = " ) {reports}>&- {data}>&- )"
# This has no line end, at which a here-document would start.
_AFTER_PIPELINE = (
    "; }} {reports}>&1 >&{data} | ( "
    "ended=' ' failure=0 left={count}; "
    "while IFS=' ' read -r number code; do "
    'ended="$ended$number " left=$((left - 1)); '
    'case $code$ended in (0* | *" $((number + 1)) "*) ;; (*) failure=$code ;; esac; '
    "done; "
    'exit "$((left ? 1 : failure))" '
    "); }} {data}>&1; }}"
)

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#.*)?")
_ARITHMETIC = r"\(\((?:[^()]|\([^()]*\))*\)\)"
_OPERATOR = re.compile(r"&&|&>|\|\||\|&|;;&?|;&|<<<|<<-?|[<>]&|>\||[<>](?!\()|[|&;()\n]")
_OPAQUE = rf"\\.|`(?:\\.|[^`\\])*`|\${_ARITHMETIC}|\$\{{(?:\$\{{[^}}]*\}}|[^}}])*\}}|\$(?!\()"
_SINGLE_QUOTED = r"'[^']*'|\$'(?:\\.|[^'\\])*'"
_UNQUOTED = re.compile(rf"""(?:[^ \t\n|&;()<>'"`$\\]+|{_SINGLE_QUOTED}|{_OPAQUE})*""", re.DOTALL)
_QUOTED = re.compile(rf'(?:[^"`$\\]+|{_OPAQUE})*', re.DOTALL)
_ARITHMETIC_COMMAND = re.compile(r"\(\([^()]*\)\)")
_SHELL_CALL = re.compile(
    r"(?:\w+=\S* |env |exec |nice |timeout \S+ )*(?:\S*/)?(?:ba|da)?sh (?:-\S+ (?:\w+ )?)*-\w*c"
)

_PIPES = ("|", "|&")
_CASE_ENDS = (";;", ";&", ";;&")
_SEPARATORS = (";", "&", "&&", "||", "\n")
_COMMAND_ENDS = (*_PIPES, *_CASE_ENDS, *_SEPARATORS, ")", "")
_LEAD_INS = ("then", "elif", "else", "do", "!")
_CLOSERS = {"(": ")", "{": "}", "if": "fi", "while": "done", "until": "done", "for": "done"}


class _BadSyntax(Exception):
    """The text is no shell command."""


class _Token(NamedTuple):
    text: str  # as it is written, or "" at the end
    start: int
    end: int
    runs_commands: bool = False  # it is a word with $(...) in it


class _Parser:
    """Finds the pipelines in shell text, at any depth, and notes what to insert where."""

    def __init__(self, text: str, descriptors: dict[str, str]) -> None:
        self._text, self._descriptors = text, descriptors
        self._token = self._previous = _Token("", 0, 0)
        self._here_documents: list[str] = []  # the last lines of those that are about to start
        self._insertions: list[tuple[int, str]] = []

    def insertions(self) -> list[tuple[int, str]]:
        """Return each offset with the text to put there, in order."""
        self._advance()
        self._list("")
        return sorted(self._insertions, key=lambda insertion: insertion[0])

    # Tokens

    def _advance(self) -> None:
        previous, start = self._token, self._token.end
        if previous.text == "\n":
            start = self._skip_here_documents(start)
        start = self._skip(_BLANKS, start)
        found = _ARITHMETIC_COMMAND.match(self._text, start) or _OPERATOR.match(self._text, start)
        token = _Token(found[0], start, found.end()) if found else self._word(start)
        if previous.text in ("<<", "<<-"):
            self._here_documents.append(re.sub(r"""['"\\]""", "", token.text))
        self._previous, self._token = previous, token

    def _skip(self, pattern: re.Pattern[str], start: int) -> int:
        found = pattern.match(self._text, start)
        return found.end() if found else start

    def _skip_here_documents(self, start: int) -> int:
        while self._here_documents:
            last_line = re.escape(self._here_documents.pop(0))
            start = self._skip(re.compile(rf"(?ms).*?^\t*{last_line}$\n?|.*"), start)
        return start

    def _word(self, start: int) -> _Token:
        text, end, quoted, runs_commands = self._text, start, False, False
        while True:
            end = self._skip(_QUOTED if quoted else _UNQUOTED, end)
            if text.startswith('"', end):
                end, quoted = end + 1, not quoted
            elif text.startswith(("$(", "<(", ">("), end):
                self._token = _Token("(", end, end + 2)
                self._advance()
                self._list(")")
                end, runs_commands = self._token.end, True
            elif quoted or start == end < len(text):
                raise _BadSyntax
            else:
                return _Token(text[start:end], start, end, runs_commands)

    def _pass_beyond(self, wanted: str) -> None:
        while self._token.text not in (wanted, ""):
            self._advance()
        self._advance()

    def _pass_line_ends(self) -> None:
        while self._token.text == "\n":
            self._advance()

    # The grammar

    def _list(self, *closers: str) -> None:
        """Go through commands, and stop at one of the `closers`."""
        while self._token.text not in closers:
            if self._token.text in _SEPARATORS or self._token.text in _LEAD_INS:
                self._advance()
            else:
                self._pipeline()

    def _pipeline(self) -> None:
        first_inside, programs = len(self._insertions), [self._command()]
        while self._token.text in _PIPES:
            self._advance()
            self._pass_line_ends()
            programs.append(self._command())
        if len(programs) == 1:
            return
        fields = {"count": len(programs), **self._descriptors}
        before = [(programs[0][0], _BEFORE_PIPELINE.format(**fields))]
        for number, (start, end) in enumerate(programs):
            before.append((start, _BEFORE_PROGRAM.format(number=number, **fields)))
            self._insertions.append((end, _AFTER_PROGRAM.format(**fields)))
        self._insertions.append((programs[-1][1], _AFTER_PIPELINE.format(**fields)))
        self._insertions[first_inside:first_inside] = before

    def _command(self) -> tuple[int, int]:
        """Go through one command, simple or compound, and return where it starts and ends."""
        start, words = self._token.start, list[str]()
        if self._token.text in _COMMAND_ENDS:
            raise _BadSyntax
        while (text := self._token.text) not in _COMMAND_ENDS:
            if words and text == "(":  # after a function's name, or in an array or a pattern
                self._pass_beyond(")")
                words = []
            elif not words and text in (*_CLOSERS, "case", "[[", "function"):
                self._compound()
            elif not words and text in (*_CLOSERS.values(), "esac", *_LEAD_INS):
                break  # these need no semicolon after a compound command
            else:
                if "|" in text and _SHELL_CALL.fullmatch(" ".join(words)):
                    self._inner_script(self._token)
                words.append(text)
                self._advance()
        if self._token.start == start:
            raise _BadSyntax
        return start, self._previous.end

    def _compound(self) -> None:
        opener = self._token.text
        self._advance()
        if opener in ("for", "function"):
            self._advance()  # its name
        if opener in _CLOSERS:
            self._list(_CLOSERS[opener])
            self._advance()
        elif opener == "[[":
            self._pass_beyond("]]")
        elif opener == "case":
            self._case()

    def _case(self) -> None:
        self._pass_beyond("in")
        self._pass_line_ends()
        while self._token.text != "esac":
            self._pass_beyond(")")  # the bars of a pattern are no pipes
            self._list("esac", *_CASE_ENDS)
            if self._token.text != "esac":
                self._advance()
                self._pass_line_ends()
        self._advance()

    def _inner_script(self, word: _Token) -> None:
        """Note the pipelines in the argument of `sh -c` or `bash -c`."""
        if word.runs_commands:
            return
        characters = list(_unquoted(word.text))
        script = "".join(character.text for character in characters)
        for at, text in _insertions_for(script, self._descriptors):
            beside = characters[min(at, len(script) - 1)]
            offset = beside.start if at < len(script) else beside.end
            quoted = beside.quote + shlex.quote(text) + beside.quote
            self._insertions.append((word.start + offset, quoted))


class _Character(NamedTuple):
    text: str
    start: int
    end: int
    quote: str  # the quotation mark that is open there, if any


def _unquoted(word: str) -> Iterator[_Character]:
    """Yield the characters that are left of a word when the shell has removed its quoting."""
    at, quote = 0, ""
    while at < len(word):
        size = 1
        if word[at] == quote or (not quote and word[at] in "'\""):
            quote = "" if quote else word[at]
        else:
            if word[at] == "\\" and (not quote or (quote == '"' and word[at + 1] in '"\\$`')):
                size = 2
            yield _Character(word[at + size - 1], at, at + size, quote)
        at += size


def _insertions_for(text: str, descriptors: dict[str, str]) -> list[tuple[int, str]]:
    if "PIPESTATUS" in text:  # the command looks at its programs' statuses by itself
        return []
    try:
        return _Parser(text, descriptors).insertions()
    except _BadSyntax:
        return []  # the shell will say what is wrong


def with_checked_pipelines(text: str) -> str:
    """Return a command that does the same, but whose pipelines hide no program's failure."""
    used = re.findall(r"(?:[<>]&|/dev/fd/)(\d)|\b(\d)[<>]", text)
    spare = sorted("9876543", key=set(itertools.chain(*used)).__contains__)
    pieces, done = list[str](), 0
    for at, insertion in _insertions_for(text, {"reports": spare[0], "data": spare[1]}):
        pieces += text[done:at], insertion
        done = at
    return "".join([*pieces, text[done:]])
