"""Prints messages on standard error."""

from __future__ import annotations

import sys

from ..errors import without_secrets


def say(message: str) -> None:
    """Print a message on one line of standard error."""
    print("kaldiio-fast:", " ".join(without_secrets(message).splitlines()), file=sys.stderr)


def reason_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__
