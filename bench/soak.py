"""2,000 connections, many of them misbehaving, beside healthy clients that must see no error."""

from __future__ import annotations

import argparse
import os
import random
import resource
import socket
import struct
import time

from common import SAFETENSORS, RawClient, http_head, http_request, memory_of, port_of, print_table

import tensord.testing

HEALTHY, UNRULY = 1400, 600
ROUND_SECONDS, TIMEOUT = 2.0, 30
ADD = http_request("POST", "/v1/ops/ScatterAdd", {"ref": "counts", "indices": [0], "updates": 1})
MISDEEDS = [
    http_head("POST", "/v1/batch", 1_000_000) + b'{"ops": [',  # a stalled upload
    http_head("PUT", "/v1/variables/x", 1_000_000, SAFETENSORS) + bytes(4),
    http_request("GET", "/v1/variables/big", b"", SAFETENSORS),  # a reader that never reads
    http_request("GET", "/v1/export"),
    http_request("GET", "/v1/variables/big?slice=:2000"),
    b"POST /v1/ops/Gath",
]


def misbehave(port: int, draw: random.Random) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    if draw.random() < 0.5:  # closing it will send a reset
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.connect(("127.0.0.1", port))
    connection.sendall(draw.choice(MISDEEDS))
    return connection


def state(server: tensord.testing.Server) -> list[str]:
    """Resident memory, the memory that the server counts as in use, and descriptors."""
    pid = server.process.pid
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    raw = RawClient(port_of(server))
    with raw.socket:
        raw.send(http_request("GET", "/metrics"))
    used = bytes(raw.body).partition(b"\ntensord_memory_used_bytes ")[2].split()[0]
    return [*(f"{size / 1e6:.1f} MB" for size in (memory_of(pid), float(used))), str(descriptors)]


def crowd(server: tensord.testing.Server, seconds: float) -> list[str]:
    """Gives a row for the moment before the connections close."""
    port, draw = port_of(server), random.Random(1)
    with server.connect() as client:
        counts = client.create("counts", shape=1, dtype="int64", if_exists="replace")
        big = client.variable("big")
        healthy = [RawClient(port) for _ in range(HEALTHY)]
        unruly = [misbehave(port, draw) for _ in range(UNRULY)]
        sent, end = 0, time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            for connection in healthy:
                connection.send(ADD)
            sent += HEALTHY
            big[draw.randrange(len(big))] = 1
            for i in draw.sample(range(UNRULY), UNRULY // 10):
                unruly[i].close()
                unruly[i] = misbehave(port, draw)
            time.sleep(max(0, start + ROUND_SECONDS - time.monotonic()))
        assert counts[0] == sent
        row = [f"After {seconds:.0f} s: {sent:,} healthy requests", *state(server)]
    for opened in [*unruly, *(connection.socket for connection in healthy)]:
        opened.close()
    time.sleep(TIMEOUT + 15)  # a close in the middle of an upload can take that long to notice
    return row


def report(seconds: float) -> None:
    """Short crowds before and after tell a leak from threads and buffers that start once."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tensord.testing.server("--durability", "sync", "--timeout", str(TIMEOUT)) as server:
        with server.connect() as client:
            client.create("big", shape=(100_000, 64), initializer="uniform")
        rows = [["At the start", *state(server)]]
        for length in (10, seconds, 10):
            rows.append(crowd(server, length))
            rows.append(["Once they closed", *state(server)])
    print_table("2,000 connections", ["When", "Resident", "In use", "Descriptors"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    report(parser.parse_args().seconds)
