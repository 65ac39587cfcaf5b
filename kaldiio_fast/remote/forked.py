"""A client whose calls a small new process makes, where obstore cannot make them in this one.

obstore hangs after a fork, and it puts one of the environment's variables before our options.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import socket
import struct
import subprocess
import sys
import weakref
from typing import Any

from ..errors import StorageError, TransientError
from ..threads import Lock, Task
from .client import Settings, bucket_client

_SIZES = struct.Struct("<QQ")  # of a pickle, and of the plain bytes after it
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def _send(link: socket.socket, message: object, data: Any = b"") -> None:
    pickled = pickle.dumps(message)
    link.sendall(_SIZES.pack(len(pickled), len(data)) + pickled)
    if len(data):
        link.sendall(data)


def _take(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:  # one call as a rule, so the GIL is taken once
        if not (more := link.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += more
    return data


def _receive(link: socket.socket) -> tuple[Any, memoryview]:
    pickled, plain = _SIZES.unpack(_take(link, _SIZES.size))
    both = memoryview(_take(link, pickled + plain))
    return pickle.loads(both[:pickled]), both[pickled:]


def _close_all(links: list[socket.socket]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            links.pop().close()


def _end_helper(control: socket.socket, helper: subprocess.Popen[bytes]) -> None:
    """Tell the helper to end, which it does once it has aborted any upload, and reap it."""
    control.close()
    with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
        Task(helper.wait)


class ForkedClient:
    """A `Client`. Each call in flight has a socket to the helper, which ends when we do.

    The helper gets this process's environment, `without` one variable.
    """

    def __init__(self, origin: str, settings: Settings, without: str | None) -> None:
        self._environment = {name: value for name, value in os.environ.items() if name != without}
        self._settings, self._lock = pickle.dumps((origin, settings)), Lock()
        self._helper: subprocess.Popen[bytes] | None = None
        self._idle: list[socket.socket] = []
        weakref.finalize(self, _close_all, self._idle)

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            for end in (self._control, theirs):  # the program may have set a default
                end.settimeout(None)
            self._helper = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,  # Ctrl-C is for us to act on
            )
        weakref.finalize(self, _end_helper, self._control, self._helper).atexit = False
        _send(self._control, self._settings)

    def _link(self) -> socket.socket:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        ours, theirs = socket.socketpair()
        with self._lock.held, theirs:
            ours.settimeout(None)
            if self._helper is None or self._helper.poll() is not None:
                self._start()
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def _call(self, name: str, *arguments: Any, data: Any = b"") -> tuple[Any, memoryview]:
        try:
            link = self._link()
            _send(link, (name, arguments), data)
            result, data = _receive(link)
        except ConnectionError:
            _close_all(self._idle)
            raise TransientError("the process that makes this one's requests ended") from None
        self._idle.append(link)
        if isinstance(result, Exception):
            raise result
        return result, data

    def get(self, *arguments: Any) -> tuple[Any, memoryview]:
        return self._call("get", *arguments)

    def add_to_upload(self, number: int, data: Any) -> None:
        self._call("add_to_upload", number, data=data)

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: self._call(name, *arguments)[0]


def _answer(link: socket.socket, client: Any) -> None:
    link.settimeout(None)
    with link, contextlib.suppress(ConnectionError):
        while True:
            (name, arguments), data = _receive(link)
            if name == "add_to_upload":
                arguments += (data,)
            try:
                result = getattr(client(), name)(*arguments)
                reply = result if name == "get" else (result,)
            except Exception as error:
                reply = (error,)
            _send(link, *reply)


def serve() -> None:
    """Answer calls until the caller ends. Standard input is the socket that brings the others."""
    with socket.socket(fileno=0) as control, contextlib.suppress(ConnectionError):
        settings, _ = _receive(control)
        client = functools.cache(lambda: bucket_client(*pickle.loads(settings)))
        uploads = {}
        with contextlib.suppress(Exception):  # each call will report it
            uploads = client().uploads
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            link = socket.socket(fileno=descriptors[0])
            Task(functools.partial(_answer, link, client))
        for number in list(uploads):
            with contextlib.suppress(StorageError):
                client().end_upload(number, publish=False)
