"""Start-up time, resident memory, and a table of more than 2^31 elements."""

from __future__ import annotations

import statistics
import time
from pathlib import Path

import numpy as np
from common import UNIFORM, memory_of, print_table

import tensord.testing

TABLE_BYTES = 2 << 30


def ready_milliseconds(durability: str) -> str:
    times = []
    for _ in range(21):
        start = time.perf_counter()
        with tensord.testing.server("--durability", durability):
            times.append(time.perf_counter() - start)
    return f"{1e3 * statistics.median(times):.1f} ms"


def idle_megabytes() -> str:
    with tensord.testing.server("--durability", "sync") as server:
        time.sleep(1)
        return f"{memory_of(server.process.pid) / 1e6:.1f} MB"


def overhead(tables: int) -> str:
    rows = TABLE_BYTES // tables // 256
    with tensord.testing.server() as server, server.connect() as client:
        for i in range(tables):
            client.create(f"t{i}", shape=(rows, 64), initializer=UNIFORM)
        return f"{memory_of(server.process.pid) / (tables * rows * 256) - 1:.1%}"


def check_huge_table() -> str:
    count = 2**31 + 1000
    with tensord.testing.server() as server, server.connect() as client:
        flat = client.create("flat", shape=count, dtype="int8")
        client.ops.ScatterUpdate(ref=flat, indices=[count - 1, 2**31], updates=[7, 9])
        flat[count - 3 : 2**30 : -(2**29)] = 5
        assert flat[[count - 1, count - 3, 2**31, count - 3 - 2**29, 0]].tolist() == [7, 5, 9, 5, 0]
        shape = (count // 4, 4)
        var, accum = (client.create(name, shape=shape, dtype="float16") for name in "va")
        last, grad = [shape[0] - 1], np.ones((1, 4), np.float16)
        client.ops.SparseApplyAdagrad(var=var, accum=accum, lr=0.5, grad=grad, indices=last)
        assert var[-2:].tolist() == [[0] * 4, [-0.5] * 4]
    return "right"


def report() -> None:
    binary = Path(tensord.testing.find_binary())
    rows = [
        ["Ready, in memory", ready_milliseconds("none")],
        ["Ready, on a new data directory", ready_milliseconds("sync")],
        ["Resident when idle", idle_megabytes()],
        *([f"Resident beyond 2 GB in {n:,} tables", overhead(n)] for n in (2, 500, 10_000)),
        ["Ops past element 2^31", check_huge_table()],
        ["The binary, with symbols", f"{binary.stat().st_size / 1e6:.1f} MB"],
    ]
    print_table("Footprint", ["What", "Figure"], rows)


if __name__ == "__main__":
    report()
