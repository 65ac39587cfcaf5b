"""Files that take their names, or their additions, only once complete and on the disk."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator

from ._inputs import Target
from ._outputs import Output, is_path, open_output


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def is_regular(target: Target) -> bool:
    """Whether the target is, or will be, an ordinary file: no pipe, device or stream."""
    if not is_path(target) or os.path.abspath(str(target)).startswith(("/dev/std", "/dev/fd/")):
        return False
    return os.path.isfile(str(target)) or not os.path.exists(str(target))


def _lock(path: str) -> int:
    """Return a descriptor that keeps other appenders away until `_unlock`."""
    fd = os.open(path, os.O_WRONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(fd)
        raise OSError(error.errno, "another writer is appending to it", path) from None
    except OSError:
        pass  # this file system has no locks
    return fd


def _unlock(fd: int | None) -> None:
    if fd is not None:
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_UN)  # closing is not enough while a forked child lives
        os.close(fd)


class Staged:
    """A target that can only be written directly. `written` is the file to read back, if any."""

    written: str | None = None
    output: Output

    def sync(self) -> None:
        """Called once the output is closed."""

    def withdraw_old(self) -> None:
        """Move aside what is about to be replaced. `discard` brings it back."""

    def check_unclaimed(self) -> None:
        """Raise if publishing would wipe out what another appender has written meanwhile."""

    def publish(self) -> None:
        """Called once every file is synced."""

    def discard(self) -> None:
        """Leave what the user had. Harmless after `publish`."""


class _Direct(Staged):
    def __init__(self, target: Target, append: bool) -> None:
        self.output = open_output(target, append=append)


class _Replacement(Staged):
    written: str

    def __init__(self, path: str, keep_contents: bool) -> None:
        import shutil

        self._final = os.path.realpath(path)
        folder, name = os.path.split(self._final)
        self.written = os.path.join(folder, f".partial-{os.urandom(4).hex()}-{name[-200:]}")
        self._adding, self._withdrawn = keep_contents, False
        self._lock: int | None = None
        try:
            stream = open(self.written, "xb", 1 << 16)  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        try:
            if os.path.exists(self._final):
                shutil.copymode(self._final, self.written)
                if keep_contents:
                    self._lock = _lock(self._final)
                    with open(self._final, "rb") as old:
                        shutil.copyfileobj(old, stream)
                    stream.flush()
            self.output = Output(stream, path, owned=True, path=self.written)
            self.output.compress()
        except BaseException:
            self.discard()
            with contextlib.suppress(OSError):
                stream.close()
            raise

    def sync(self) -> None:
        _sync(self.written)

    def withdraw_old(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.rename(self._final, self.written + ".old")
            self._withdrawn = True

    def check_unclaimed(self) -> None:
        if not self._adding or not os.path.exists(self._final):
            return
        if self._lock is None or not os.path.samestat(os.fstat(self._lock), os.stat(self._final)):
            raise FileExistsError(f"{self._final}: another writer has written it meanwhile")

    def publish(self) -> None:
        os.replace(self.written, self._final)
        if self._withdrawn:
            self._withdrawn = False
            os.unlink(self.written + ".old")
        with contextlib.suppress(OSError):  # not every file system can sync a folder
            _sync(os.path.dirname(self._final))

    def discard(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.written)
        if self._withdrawn:
            os.rename(self.written + ".old", self._final)
        _unlock(self._lock)
        self._lock, self._withdrawn = None, False


class _Addition(Staged):
    written: str

    def __init__(self, path: str) -> None:
        self.written = os.path.abspath(path)
        self._lock: int | None = _lock(path)
        try:
            self._size = os.path.getsize(path)
            self.output = open_output(path, append=True)
        except BaseException:
            _unlock(self._lock)
            raise

    def sync(self) -> None:
        _sync(self.written)

    def publish(self) -> None:
        _unlock(self._lock)
        self._lock = None

    def discard(self) -> None:
        """After a failed write the file stays as it is, for `repair` to get its records from."""
        if self._lock is not None and not self.output.failed:
            os.ftruncate(self._lock, self._size)
        self.publish()


def stage(target: Target, *, append: bool = False, in_place: bool = False) -> Staged:
    """With `append`, a file is added to `in_place`, or else copied and then replaced."""
    if not is_regular(target):
        return _Direct(target, append)
    if append and in_place and os.path.exists(str(target)):
        return _Addition(str(target))
    return _Replacement(str(target), append)


@contextlib.contextmanager
def staged_output(target: str) -> Iterator[Output]:
    """Yield an output whose file appears only if the block succeeds."""
    staged = stage(target)
    try:
        with contextlib.closing(staged.output) as output:
            yield output
        staged.sync()
        staged.publish()
    finally:
        staged.discard()
