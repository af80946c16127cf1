"""What the benchmarks share: timing, child processes, raw requests and tables."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import re
import socket
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from tensord.testing import Server

Result = TypeVar("Result")
SPAWN = multiprocessing.get_context("spawn")
JSON, SAFETENSORS = "application/json", "application/x-safetensors"
ZEROS = {"type": "zeros"}
UNIFORM = {"type": "uniform", "min": 0, "max": 1, "seed": 1}


def median_seconds(run: Callable[[], object], seconds: float = 0.3, least: int = 3) -> float:
    """The median time of a call, after one to warm up."""
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def connect_when_open(port: int) -> socket.socket:
    for _ in range(600):
        with contextlib.suppress(ConnectionRefusedError):
            connection = socket.create_connection(("127.0.0.1", port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


@contextlib.contextmanager
def child(target: Callable[..., object], *arguments: object) -> Iterator[int]:
    """Runs `target` in another process for the length of the block, and gives its id."""
    process = SPAWN.Process(target=target, args=arguments)
    process.start()
    try:
        yield process.pid or 0
    finally:
        process.kill()
        process.join()


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    """So that one system's threads and imports cannot slow another's."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def memory_of(pid: int, field: str = "VmRSS") -> int:
    """Bytes: VmRSS now, or VmHWM at the peak."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return 1024 * int(found[1])


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def port_of(server: Server) -> int:
    return urlsplit(server.url).port or 0


def receive_exactly(connection: socket.socket, room: memoryview) -> None:
    while room:
        count = connection.recv_into(room)
        if not count:
            raise ConnectionError("the peer closed the connection")
        room = room[count:]


def http_head(method: str, target: str, length: int, wire: str = JSON) -> bytes:
    return (
        f"{method} {target} HTTP/1.1\r\nHost: localhost\r\nAccept: {wire}\r\n"
        f"Content-Type: {wire}\r\nContent-Length: {length}\r\n\r\n"
    ).encode()


def http_request(method: str, target: str, body: Any = b"", wire: str = JSON) -> bytes:
    """A whole request, made once and sent many times, so that the server is what is measured."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return http_head(method, target, len(data), wire) + data


class RawClient:
    """Sends ready-made requests, and reads each reply into the same memory without decoding it."""

    def __init__(self, port: int) -> None:
        self.socket = connect_when_open(port)
        self._room = memoryview(bytearray(1 << 16))
        self.body = self._room[:0]

    def status_of(self, request: bytes) -> int:
        self.socket.sendall(request)
        start = self.socket.recv(4096)
        head, _, first = start.partition(b"\r\n\r\n")
        length = int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0)
        if length > len(self._room):
            self._room = memoryview(bytearray(length))
        self.body = self._room[:length]
        self.body[: len(first)] = first
        receive_exactly(self.socket, self.body[len(first) :])
        return int(head[9:12])

    def send(self, request: bytes) -> None:
        if self.status_of(request) >= 300:
            raise RuntimeError(bytes(self.body).decode())


def _answer_with_bytes(port: int) -> None:
    connection, _ = socket.create_server(("127.0.0.1", port)).accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    room = memoryview(b"")
    while sizes := connection.recv(16, socket.MSG_WAITALL):
        incoming, outgoing = (int.from_bytes(sizes[i : i + 8], "little") for i in (0, 8))
        if len(room) < max(incoming, outgoing):
            room = memoryview(bytearray(b"x") * max(incoming, outgoing))
        receive_exactly(connection, room[:incoming])
        connection.sendall(room[:outgoing])


@contextlib.contextmanager
def bare_socket() -> Iterator[Callable[[int, int], float]]:
    """Gives the seconds that it takes to send and get so many bytes, with no protocol or work."""
    port = free_port()
    with child(_answer_with_bytes, port), connect_when_open(port) as connection:

        def seconds(sent: int, received: int) -> float:
            received = max(received, 1)
            request = sent.to_bytes(8, "little") + received.to_bytes(8, "little") + b"x" * sent
            room = memoryview(bytearray(received))

            def exchange() -> None:
                connection.sendall(request)
                receive_exactly(connection, room)

            return median_seconds(exchange, 0.1, least=5)

        yield seconds


def print_table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown."""
    print(f"\n### {title}\n\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
