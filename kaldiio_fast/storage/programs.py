"""Hands this process over to another program."""

from __future__ import annotations

import errno
import os
import shutil
import signal
from typing import NoReturn


def put_on_python_path(folder: str) -> None:
    """Put a folder first, and once only, for the Pythons that start from here on."""
    if os.pathsep in folder:
        raise OSError(errno.EINVAL, f"PYTHONPATH cannot hold a path with {os.pathsep!r}", folder)
    before = os.environ.get("PYTHONPATH")
    others = [entry for entry in before.split(os.pathsep) if entry != folder] if before else []
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *others])


def become(program: str, arguments: list[str]) -> NoReturn:
    """A bare name is looked for on PATH, and then in the current folder."""
    path = shutil.which(program) or program
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(path, [program, *arguments])
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run too
            os.execv("/bin/sh", ["sh", "--", path, *arguments])
        raise OSError(error.errno, error.strerror, program) from None
