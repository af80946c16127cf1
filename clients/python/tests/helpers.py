"""Arrays to test with, and a proxy that misbehaves on request."""

import contextlib
import re
import socket
import threading
from collections import deque
from urllib.parse import urlsplit

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, "bool"]


def random_bits(shape, dtype, seed=0):
    """Any bit pattern of the dtype, NaNs included."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    count = int(np.prod(shape)) * dtype.itemsize
    return (
        rng.integers(2 if dtype == np.bool_ else 256, size=count, dtype="u1")
        .view(dtype)
        .reshape(shape)
    )


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() != expected.tobytes():
        raise AssertionError(f"got\n{actual}\nexpected\n{expected}")


def read_message(file):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        line = file.readline()
        if not line:
            raise ConnectionResetError
        head += line
    length = re.search(rb"Content-Length: (\d+)", head)
    return head + file.read(int(length[1]) if length else 0)


class Proxy:
    """Forwards to a server. Each request takes the next of `faults`, which is one of:

    None; "drop request"; "drop reply"; "cut reply"; "stall" (hold the reply back); "trickle" (send
    it in pieces); "lower case"; bytes to answer with; or a function to call, and then stall.
    """

    def __init__(self, url):
        self.faults = deque()
        self.requests = []
        self.connections = 0
        self._upstream = (urlsplit(url).hostname, urlsplit(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with peer, peer.makefile("rb") as file, contextlib.suppress(OSError):
            while self._answer(peer, read_message(file)):
                pass

    def _answer(self, peer, request):
        self.requests.append(request)
        fault = self.faults.popleft() if self.faults else None
        if fault == "drop request":
            return False
        reply = fault if isinstance(fault, bytes) else self._forward(request)
        if callable(fault):
            fault()
        if fault == "stall" or callable(fault):
            peer.recv(1)
            return False
        if fault in ("drop reply", "cut reply"):
            peer.sendall(reply[:-3] if fault == "cut reply" else b"")
            return False
        if fault == "lower case":
            reply = re.sub(rb"\r\n(Content-\w+|ETag):", lambda name: name[0].lower(), reply)
        step = 7 if fault == "trickle" else len(reply)
        for start in range(0, len(reply), step):
            peer.sendall(reply[start : start + step])
            threading.Event().wait(0.0002 if fault == "trickle" else 0)
        return not reply.startswith(b"HTTP/1.0")  # whose body may end only with the close

    def _forward(self, request):
        host = b"Host: %b:%d" % (self._upstream[0].encode(), self._upstream[1])
        with socket.create_connection(self._upstream) as server, server.makefile("rb") as file:
            server.sendall(re.sub(rb"Host: [^\r]*", host, request, count=1))
            return read_message(file)
