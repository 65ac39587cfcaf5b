"""Runs shell commands as sources and targets, checks them, and leaves none behind."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import subprocess
import weakref
from typing import Any

from .._core import PipeSource
from ..errors import CommandError
from ..importing import load
from ..threads import current_token
from .store import commands_allowed

_GRACE_SECONDS = 0.3


class Command:
    """A running command, with a pipe from its output or to its input.

    One that is read shares this program's standard input, unless it is `listed` in an scp. There
    it would swallow the rest of a piped list, as ffmpeg does.
    """

    def __init__(
        self, text: str, *, reading: bool, folder: str | None = None, listed: bool = False
    ) -> None:
        self.text = text
        if not commands_allowed():
            raise CommandError(
                f"not running {text!r}, since KALDIIO_FAST_ALLOW_COMMANDS forbids it"
            )
        if "|" in text:
            text = load(".storage.pipelines").with_checked_pipelines(text)
        input_of_reader = subprocess.DEVNULL if listed else None
        # A reader gets a process group, so that stopping early reaches its whole pipeline.
        self._process = subprocess.Popen(
            text,
            shell=True,
            bufsize=0,
            cwd=folder,
            stdin=input_of_reader if reading else subprocess.PIPE,
            stdout=subprocess.PIPE if reading else None,
            start_new_session=reading,
        )
        pipe = self._process.stdout if reading else self._process.stdin
        assert isinstance(pipe, io.FileIO)
        self.pipe = pipe
        self._owner = os.getpid()

    def check(self) -> None:
        """Wait for the command, and raise if it failed."""
        if status := self._process.wait():
            raise self._failure(status)

    def _failure(self, status: int) -> CommandError:
        # It is made apart, since a frame that holds the error that it raises is a reference cycle.
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        error = CommandError(f"the command {self.text!r} {ending}")
        error.returncode = status
        return error

    def interrupt(self, number: int = signal.SIGKILL) -> None:
        """Send a signal to all the command's programs. Any thread may call this."""
        if self._process.returncode is None and self._owner == os.getpid():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def stop(self) -> None:
        """End a command whose output is no longer wanted. That is no failure."""
        self.pipe.close()
        if self._owner != os.getpid():
            self._process.returncode = 0  # a forked child must leave its parent's command alone
        if self._process.returncode is None:
            self.interrupt(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class CommandSource(PipeSource):
    """A command's output. Its end is an error if the command failed."""

    _command: Command | None = None

    def __init__(self, text: str, folder: str | None, listed: bool) -> None:
        self._token = current_token()
        self._command = Command(text, reading=True, folder=folder, listed=listed)
        self._token.on_cancel(self._command.interrupt)
        super().__init__(self._command.pipe)

    def reached_end(self) -> None:
        if self._command:
            self._command.check()

    def drain(self) -> None:
        while self.stream.read(1 << 16):
            pass
        self.reached_end()

    def cancel(self) -> None:
        super().cancel()
        if command := self._command:
            command.interrupt()

    def close(self) -> None:
        command, self._command = self._command, None
        if command:
            self._token.forget(command.interrupt)
            command.stop()

    __del__ = close


class CommandPipe(io.RawIOBase):
    """A command's output or input as a file object.

    If the command fails, CommandError is raised at the output's end, or on closing the input.
    """

    def __init__(self, text: str, *, reading: bool) -> None:
        self.name = f"{text} |" if reading else f"| {text}"
        self._reading, self._reported = reading, False
        try:
            self._command = Command(text, reading=reading)
        except BaseException:
            super().close()
            raise
        if not reading:
            _inputs.add(self)

    def readable(self) -> bool:
        return self._reading

    def writable(self) -> bool:
        return not self._reading

    def fileno(self) -> int:
        return self._command.pipe.fileno()

    def _check(self) -> None:
        self._reported = True
        self._command.check()

    def readinto(self, buffer: Any) -> int:
        count = self._command.pipe.readinto(buffer) or 0
        if not count and len(buffer):
            self._check()
        return count

    def write(self, data: Any) -> int:
        if self._reported:
            return len(data)  # the buffer's last flush, after the failure was raised
        try:
            return self._command.pipe.write(data)
        except BrokenPipeError:
            self._check()
            raise CommandError(f"the command {self._command.text!r} stopped reading") from None

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        if not self._reading:
            self._command.pipe.close()
            if not self._reported:
                self._check()
            return
        try:
            os.set_blocking(self.fileno(), False)
            if not self._reported and self._command.pipe.read(1) == b"":
                self._check()
        finally:
            self._command.stop()


_inputs: weakref.WeakSet[CommandPipe] = weakref.WeakSet()


def _let_go_of_inputs() -> None:
    """Close the commands' inputs in a forked child, which would keep them from ending."""
    for pipe in _inputs:
        if not pipe.closed:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)
    _inputs.clear()


os.register_at_fork(after_in_child=_let_go_of_inputs)


def command_stream(text: str, mode: str) -> Any:
    """Return a buffered file object for a command, as `open` does for a file."""
    if mode not in ("r", "rb", "rt", "w", "wb", "wt"):
        raise ValueError(f"a command is opened with r, rb, w or wb, not {mode!r}")
    buffered = io.BufferedReader if "r" in mode else io.BufferedWriter
    pipe: Any = buffered(CommandPipe(text, reading="r" in mode), 1 << 16)
    return pipe if "b" in mode else io.TextIOWrapper(pipe, "utf-8")
