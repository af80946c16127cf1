"""How quickly input past each limit is refused, on a server with --max-memory 256M."""

from __future__ import annotations

import select
import time
from collections.abc import Callable

from common import SAFETENSORS, ZEROS, RawClient, http_head, http_request, port_of, print_table

import tensord.testing

CONNECTIONS = 50


def op(name: str, **arguments: object) -> bytes:
    return http_request("POST", f"/v1/ops/{name}", arguments)


def batch(text: str) -> bytes:
    return http_request("POST", "/v1/batch", text.encode())


def zeros(name: str, *shape: int) -> bytes:
    body = {"dtype": "float32", "shape": shape, "initializer": ZEROS}
    return http_request("PUT", f"/v1/variables/{name}", body)


CASES: dict[str, Callable[[], bytes]] = {
    "A body of 3 GB": lambda: http_head("POST", "/v1/batch", 3 << 30) + bytes(1 << 16),
    "An import of 1 TB": lambda: http_head("POST", "/v1/import", 1 << 40) + bytes(1 << 16),
    "A binary header of 200 MB": lambda: (
        http_head("POST", "/v1/import", 201_000_000, SAFETENSORS)
        + (200_000_000).to_bytes(8, "little")
        + bytes(1 << 16)
    ),
    "Objects nested 1,000,000 deep": lambda: batch('{"a":' * 1_000_000),
    "Arrays nested 1,000,000 deep": lambda: http_request(
        "POST", "/v1/ops/MatrixDiag", b'{"diagonal":' + b"[" * 10**6 + b"]" * 10**6 + b"}"
    ),
    "An envelope of 50 MB": lambda: batch(
        '{"elements":[' + '{"data":[1, 2, 3]},' * 3_000_000 + "{}]}"
    ),
    "A batch of 10,001 ops": lambda: batch('{"ops":[' + '{"op":"Gather"},' * 10_000 + "{}]}"),
    "A batch of 1,000,000 ops": lambda: batch('{"ops":[' + '{"op":"Gather"},' * 10**6 + "{}]}"),
    "A list of 2^40 elements": lambda: op(
        "TensorListReserve", element_dtype="bool", num_elements=1 << 40
    ),
    "A result of 400 TB": lambda: op("MatrixDiag", diagonal="long"),
    "A variable of 4 PB": lambda: zeros("huge", 1 << 50),
    "A variable of 300 MB": lambda: zeros("large", 75_000_000),
}


def timed(port: int, name: str, request: bytes) -> list[object]:
    """Like curl, the client stops sending once there is a reply."""
    client, unsent = RawClient(port), memoryview(request)
    start = time.perf_counter()
    while unsent and not select.select([client.socket], [], [], 0)[0]:
        unsent = unsent[client.socket.send(unsent[: 1 << 20]) :]
    status = client.status_of(b"")
    return [name, status, f"{1e3 * (time.perf_counter() - start):.1f} ms"]


def report() -> None:
    flags = ["--max-memory", "256M", "--max-connections", str(CONNECTIONS)]
    with tensord.testing.server(*flags) as server:
        port = port_of(server)
        RawClient(port).send(zeros("long", 10_000_000))
        rows = [timed(port, name, make()) for name, make in CASES.items()]
        held = [RawClient(port) for _ in range(CONNECTIONS)]
        rows.append(timed(port, f"Connection {len(held) + 1}", http_request("GET", "/")))
    print_table("Refusals, from the first byte sent", ["Input", "Status", "Time"], rows)


if __name__ == "__main__":
    report()
