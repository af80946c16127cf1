"""One keep-alive HTTP connection, and the idempotency key that outlives its sockets."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy import empty, ndarray

from tensord._lookout import Lookout
from tensord._values import Array, DType, Shape, raw_bytes
from tensord.errors import ProtocolError, TlsError

if TYPE_CHECKING:
    from tensord._endpoint import Endpoint
    from tensord._framing import FramedBody

# One read of this size takes in a small reply whole. Larger arrays are read where they will stay.
READ_AHEAD = 32 * 1024
MAX_HEAD = 64 * 1024
MAX_BUFFERS = 1000  # below IOV_MAX
CONNECT_TIMEOUT = 10.0
TIMEOUTS = (BlockingIOError, TimeoutError)
# A host that vanished is noticed in about half a minute: by keepalive while the client waits for a
# reply, and by TCP_USER_TIMEOUT while a request is unacknowledged, when keepalive does not run.
KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
USER_TIMEOUT_MS = 30_000
# After this long unused, a connection is checked before a request. A busy loop saves that call.
IDLE_SECONDS = 1e-3

# glibc gives freed memory back to the kernel until it has seen a larger block freed (mallopt(3)),
# so each step's results would be faulted in afresh. This block is never touched, and costs nothing.
empty(30 << 20, "u1")


class ConnectionLost(Exception):
    """A failure that a retry may cure. Not an OSError, so a local file's is never taken for one."""


@dataclass(frozen=True, slots=True)
class Request:
    """All of a request but its arrays and what depends on the connection, so it can be cached."""

    method: bytes
    target: bytes
    tail: bytes  # the last headers, the blank line, and the body up to the arrays
    writes: bool
    data_size: int = 0


@dataclass(frozen=True, slots=True)
class Stream:
    """A body that is made while it is sent, and made again for a retry."""

    chunks: Callable[[], Iterable[Array | bytes]]


Body: TypeAlias = Sequence[Array] | Stream


class Connection:
    """Used by one thread at a time. Sending never fails: `read_head` reports what went wrong."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.sequence = 0
        self.has_sent = False  # the latest try left whole, so a server may have applied it
        self._endpoint = endpoint
        self._socket: socket.socket | None = None
        self._gathers = endpoint.tls is None and hasattr(socket.socket, "sendmsg")
        self._lookout: Lookout | None = None
        self._failure: OSError | TlsError | None = None
        self._retrying = False
        self._idle_since = 0.0
        self._framed: FramedBody | None = None  # None for a reply in tensord's own form
        self._head = self._data = b""
        self._head_may_repeat = False  # it is that of a plain success
        self._position = 0
        head_format = endpoint.head_format()
        key = b"Idempotency-Key: %b\r\n" % os.urandom(16).hex().encode()
        self._read_format = head_format + b"%b"
        self._write_format = head_format + key + b"Idempotency-Sequence: %d\r\n%b"

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = self._failure = self._framed = None

    __del__ = close

    def try_to_open(self) -> OSError | None:
        try:
            self._open()
        except OSError as error:
            return error
        return None

    def _open(self) -> socket.socket:
        endpoint = self._endpoint
        timeout = endpoint.settings.timeout
        opened = socket.create_connection(endpoint.address, min(timeout, CONNECT_TIMEOUT))
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in KEEPALIVE.keys() & vars(socket).keys():
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), KEEPALIVE[option])
        # Loopback has no congestion, and a default that paces packets, such as BBR, only slows it.
        if hasattr(socket, "TCP_CONGESTION") and ip_address(opened.getpeername()[0]).is_loopback:
            with contextlib.suppress(OSError):
                opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        if endpoint.tls is not None:
            opened = self._handshake(opened)
        if self._gathers:
            # Python's own timeout would poll before every send and receive.
            opened.settimeout(None)
            timeval = struct.pack("ll", *divmod(max(1, int(timeout * 1e6)), 1_000_000))
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        else:
            opened.settimeout(timeout)
        if hasattr(os, "sched_yield"):
            self._lookout = Lookout(opened)
        self._socket = opened
        self._set_user_timeout(0 if self._retrying else USER_TIMEOUT_MS)
        return opened

    def _set_user_timeout(self, milliseconds: int) -> None:
        if self._socket and hasattr(socket, "TCP_USER_TIMEOUT"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)

    def _handshake(self, plain: socket.socket) -> socket.socket:
        import ssl

        endpoint = self._endpoint
        assert endpoint.tls is not None
        try:
            return endpoint.tls.wrap_socket(plain, server_hostname=endpoint.address[0])
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError):
            raise
        except ssl.SSLError as error:
            raise TlsError(f"{endpoint.url}: {error}") from error

    def send(self, request: Request, body: Body) -> None:
        """Sends the request under the current `sequence`."""
        if isinstance(body, Stream):
            for _ in self.send_stream(request, body):
                pass
            return
        if request.writes:
            fields = (request.method, request.target, self.sequence, request.tail)
            head = self._write_format % fields
        else:
            head = self._read_format % (request.method, request.target, request.tail)
        buffers: list[Any] = [head, *body]
        self.has_sent = False
        if perf_counter() > self._idle_since + IDLE_SECONDS:
            self._close_if_peer_has()
        try:
            opened = self._socket or self._open()
            sent = opened.sendmsg(buffers) if self._gathers and len(body) < MAX_BUFFERS else 0
            if sent != len(head) + request.data_size:
                self._send_from(buffers, sent)
            self.has_sent = True
        except (OSError, TlsError) as error:
            self._failure = error

    def send_again(self, request: Request, body: Body) -> None:
        """Linux also applies TCP_USER_TIMEOUT to a live peer that is not reading, such as a server
        that waits for memory. A retry goes without it, since its new socket shows the peer alive.
        """
        self._retrying = True
        self.send(request, body)

    def _close_if_peer_has(self) -> None:
        """All that can arrive between requests is a close, perhaps after a proxy's 408."""
        if self._socket and self._lookout and self._lookout.has_data():
            self.close()

    def send_stream(self, request: Request, body: Stream) -> Iterator[None]:
        """Sends one chunk for each step of the iterator."""
        self.send(request, ())
        self.has_sent = False
        for chunk in body.chunks():
            if self._failure:
                return
            try:
                self._send_from([chunk], 0)
            except OSError as error:
                self._failure = error
            yield
        self.has_sent = not self._failure

    def _send_from(self, buffers: Iterable[Array | bytes], skip: int) -> None:
        """Sends all but the first `skip` bytes, joining small buffers into one write."""
        assert self._socket is not None
        small = bytearray()
        for view in map(raw_bytes, buffers):
            view, skip = view[skip:], max(0, skip - len(view))
            if len(small) + len(view) <= READ_AHEAD:
                small += view
                continue
            self._socket.sendall(small)
            small.clear()
            while view:  # unlike sendall, this lets the timeout apply to each step
                view = view[self._socket.send(view) :]
        if small:
            self._socket.sendall(small)

    @property
    def upload_was_cut(self) -> bool:
        """Whether the peer closed the connection while the request was being sent."""
        return isinstance(self._failure, BrokenPipeError | ConnectionResetError)

    def read_head(self) -> bool:
        """Waits for the reply, and says whether it is a success."""
        if self._failure:
            if isinstance(self._failure, TlsError):
                raise self._failure
            # After a broken pipe there may be a reply: some requests are refused before their end.
            if not self._socket or isinstance(self._failure, TIMEOUTS):
                raise _lost(self._failure)
        data = self._receive()
        if self._head_may_repeat and data.startswith(self._head):  # as in a training loop
            self._data, self._position = data, len(self._head)
            return True
        self._head_may_repeat = False
        while True:
            while (end := data.find(b"\r\n\r\n")) < 0:
                if len(data) > MAX_HEAD or not b"HTTP/1.".startswith(data[:7]):
                    raise self._not_http(data)
                data += self._receive()
            self._head = data[: end + 4]
            if data[9:10] != b"1":
                break
            self.status()  # an interim reply, such as 100 Continue, is checked and skipped
            data = data[end + 4 :]
        if _is_plain(self._head):
            self._data, self._position = data, end + 4
            self._head_may_repeat = data[9:10] == b"2"
        else:
            from tensord._framing import FramedBody  # slow to import, and seldom needed

            self._data, self._position = b"", 0
            self._framed = FramedBody(data, lambda: self._receive(end_ok=True))
        return data[9:10] == b"2"

    def _not_http(self, data: bytes) -> ProtocolError:
        return ProtocolError(f"{self._endpoint.url} sent {data[:40]!r}, expected HTTP")

    def status(self) -> int:
        code = self._head[9:12]
        if not (self._head.startswith(b"HTTP/1.") and code.isdigit()):
            raise self._not_http(self._head)
        return int(code)

    def header(self, name: str) -> str | None:
        """A header of the reply, by its lower-case name."""
        for line in self._head.decode("latin-1").split("\r\n"):
            key, _, value = line.partition(":")
            if key.lower() == name:
                return value.strip()
        return None

    def read_body(self) -> bytes:
        """The whole body of the reply."""
        if self._framed:
            return self._framed.read()
        length = self.header("content-length") or ""
        if not length.isdecimal():
            raise ProtocolError(f"{self._endpoint.url} sent a Content-Length of {length!r}")
        return self.read(int(length))

    @property
    def body_ends_at_close(self) -> bool:
        return self._framed is not None and self._framed.ends_at_close

    def end_reply(self) -> None:
        """Makes the connection ready for the next request, once a reply's content has been read."""
        if framed := self._framed:
            self._framed = None
            try:
                if not framed.keeps_alive or framed.read():  # this reads the last, empty chunk
                    self.close()
            except ConnectionLost:
                self.close()
        if self._failure:
            self.close()
        if self._retrying:
            self._retrying = False
            self._set_user_timeout(USER_TIMEOUT_MS)
        self._idle_since = perf_counter()

    def read(self, size: int) -> bytes:
        start = self._position
        end = start + size
        if end <= len(self._data):
            self._position = end
            return self._data[start:end]
        result = bytearray(size)
        self.read_into(memoryview(result))
        return bytes(result)

    def read_array(self, shape: Shape, dtype: DType, size: int) -> Array:
        """The next `size` bytes, as an array that owns its memory."""
        start = self._position
        if start + size <= len(self._data):
            self._position = start + size
            return ndarray(shape, dtype, self._data, start).copy()
        array = empty(shape, dtype)
        self.read_into(raw_bytes(array))
        return array

    def read_into(self, target: memoryview) -> None:
        assert self._socket is not None
        if self._framed:
            for start in range(0, len(target), READ_AHEAD):
                piece = target[start : start + READ_AHEAD]
                piece[:] = self._framed.read(len(piece))
            return
        while True:
            buffered = memoryview(self._data)[self._position : self._position + len(target)]
            target[: len(buffered)] = buffered
            self._position += len(buffered)
            target = target[len(buffered) :]
            if not 0 < len(target) < READ_AHEAD // 2:
                break
            self._data, self._position = self._receive(), 0
        lookout = self._lookout if self._gathers else None  # TLS comes in too many small pieces
        try:
            while target:
                if lookout:
                    lookout.wait()
                count = self._socket.recv_into(target)
                if not count:
                    raise ConnectionLost("the server closed the connection")
                target = target[count:]
        except OSError as error:
            raise _lost(error) from error

    def _receive(self, end_ok: bool = False) -> bytes:
        assert self._socket is not None
        if self._lookout:
            self._lookout.wait()
        try:
            data = self._socket.recv(READ_AHEAD)
        except OSError as error:
            raise _lost(error) from error
        if not (data or end_ok):
            raise ConnectionLost("the server closed the connection")
        return data


def _is_plain(head: bytes) -> bool:
    """Whether the body has a Content-Length and the connection stays open, as tensord's own do.

    Such a body is read straight from the socket. To answer False in doubt costs only time.
    """
    lower = head.lower()
    return (
        lower.startswith(b"http/1.1 ")
        and lower.find(b"\ncontent-length:") > 0
        and lower.find(b"chunked") < 0
        and lower.find(b"close") < 0
    )


def _lost(error: OSError) -> ConnectionLost:
    return ConnectionLost("timed out" if isinstance(error, TIMEOUTS) else str(error))
