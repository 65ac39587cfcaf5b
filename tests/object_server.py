"""A real S3 server on loopback, behind a proxy that counts requests and can delay or spoil them."""

import contextlib
import http.client
import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

KEY, SECRET, BUCKET = "testkey", "testsecret-4f1c", "corpus"
_FRAMING = "content-length", "transfer-encoding"
_GRPC_ABOVE = 10_000  # SeaweedFS binds each port plus this too


def find_weed():
    folders = [os.environ.get("SEAWEEDFS_BIN"), os.environ["PATH"]]
    return shutil.which("weed", path=os.pathsep.join(filter(None, folders)))


def _free_ports(count):
    """Below the range that the system hands out, so that no client takes one meanwhile."""
    ports, port = [], 11_000 + os.getpid() * 8 % 9_000
    while len(ports) < count:
        port += 1
        with contextlib.suppress(OSError), socket.socket() as one, socket.socket() as other:
            one.bind(("127.0.0.1", port))
            other.bind(("127.0.0.1", port + _GRPC_ABOVE))
            ports.append(port)
    return ports


def environment_for(endpoint):
    """With these, no client looks anywhere else for a server or for keys."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": endpoint,  # obstore heeds only this
        "NO_PROXY": "127.0.0.1",
    }


def _wait_until_writable(port, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            for path, body in ((f"/{BUCKET}", b""), (f"/{BUCKET}/ready", bytes(99_999))):
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 9)) as link:
                    link.request("PUT", path, body, _signed("PUT", path, body, port))
                    status = link.getresponse().status
            if status == 200:
                return
        time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


def _signed(method, path, body, port):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest(method, f"http://127.0.0.1:{port}{path}", data=body)
    S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(request)
    return dict(request.headers)


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields the S3 port. `BUCKET` exists, and anyone may read it."""
    folder, (master, volume, filer, s3) = Path(folder), _free_ports(4)
    owner = {"name": "owner", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    owner["actions"] = ["Admin", "Read", "Write", "List"]
    identities = [owner, {"name": "anonymous", "actions": ["Read"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    flags = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none "
        f"-master.port={master} -volume.port={volume} -filer.port={filer} -s3 -s3.port={s3} "
        "-s3.port.iceberg=0 -s3.config=s3.json -filer.localSocket=f.sock -s3.localSocket=s.sock "
        "-master.volumeSizeLimitMB=1024 -volume.max=40 -volume.preStopSeconds=0"
    )
    clean = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    with (folder / "log").open("wb") as log:
        command = [find_weed(), "server", *flags.split()]
        server = subprocess.Popen(command, cwd=folder, env=clean, stdout=log, stderr=log)
    try:
        _wait_until_writable(s3, server, folder / "log")
        yield s3
    finally:
        server.send_signal(signal.SIGKILL)
        server.wait()


def put(url, data):
    from kaldiio_fast import open_like_kaldi

    with open_like_kaldi(url, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return url


def web_address(proxy, url):
    """The same object over plain HTTP."""
    return url.replace("s3:/", proxy.endpoint)


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    status: int
    size: int  # of the body that was sent back


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.link = http.client.HTTPConnection("127.0.0.1", self.server.target)

    def finish(self):
        self.link.close()
        super().finish()

    def log_message(self, *_):
        pass

    def relay(self):
        proxy, headers = self.server, {name.lower(): value for name, value in self.headers.items()}
        body = proxy.read_body(self.rfile, int(headers.get("content-length", 0)))
        fault = proxy.fault(self.command, self.path)
        proxy.waiting.add(self)
        proxy.most_in_flight = max(proxy.most_in_flight, len(proxy.waiting))
        proxy.closing.wait(proxy.seconds)
        proxy.waiting.discard(self)
        if isinstance(fault, str) and fault.isdigit():
            status, fields, data = int(fault), [("Content-Length", "0")], b""
        elif isinstance(fault, tuple):
            status, given, data = fault
            fields = [*given.items(), ("Content-Length", str(len(data)))]
            data = b"" if self.command == "HEAD" else data
        elif fault and "://" in fault:
            status, fields, data = 302, [("Content-Length", "0"), ("Location", fault)], b""
        else:
            dropped = "range" if fault == "whole" else None
            passed = {name: value for name, value in headers.items() if name != dropped}
            path = self.path.removeprefix(proxy.endpoint)  # a proxy is asked for the whole URL
            self.link.request(self.command, path, body, passed)
            answer = self.link.getresponse()
            status, fields, data = answer.status, answer.getheaders(), answer.read()
            data = proxy.change(self.path, headers, data)
            if self.command != "HEAD":
                fields = [field for field in fields if field[0].lower() not in _FRAMING]
                fields.append(("Content-Length", str(len(data))))
        proxy.seen.append(Seen(self.command, self.path, headers, status, len(data)))
        self.send_response_only(status)
        for field in fields:
            self.send_header(*field)
        self.end_headers()
        self.close_connection = fault in ("cut", "stall")
        self.wfile.write(memoryview(data)[: len(data) // 2 if self.close_connection else None])
        if fault == "stall":
            proxy.closing.wait(300)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    """Each request waits `seconds`, and is listed in `seen`.

    `fault(method, path)` gives None, a status such as "503", a URL to redirect to, "cut" or
    "stall" in mid-body, or "whole" for no Range. A tuple is the status, headers and body to send.
    """

    request_queue_size = 256

    def __init__(self, target, tls=None):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.seconds, self.seen = target, 0.0, []
        self.fault, self.closing = lambda method, path: None, threading.Event()
        self.waiting, self.most_in_flight, self._relays = set(), 0, []
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def change(self, path, headers, data):
        """Return the body to pass on in place of the server's."""
        return data

    def read_body(self, file, size):
        return file.read(size)

    def process_request(self, request, address):
        relay = threading.Thread(target=self.process_request_thread, args=[request, address])
        relay.daemon = True
        self._relays.append((request, relay))
        relay.start()

    def handle_error(self, *_):
        """A client may hang up at any time."""

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        for request, relay in self._relays:  # clients keep idle connections for minutes
            with contextlib.suppress(OSError):
                socket.socket.shutdown(request, socket.SHUT_RDWR)
            relay.join(10)
