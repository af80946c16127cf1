"""Measures what snapshots cost a running job, and how fast a server comes back.

    python bench/durability.py [--gigabytes 4]

It starts the server that $TENSORD_BINARY names, on data under $TMPDIR.
"""

from __future__ import annotations

import argparse
import mmap
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import memory_of, print_table, reset_peak_memory
from numpy.typing import NDArray

import tensord
import tensord.testing

WIDTH = 64
ROW_BYTES = 2 * WIDTH * 4  # in the table and its accumulator
READ_BYTES = 4 << 20
NEVER = "1000000"


def start(data: Path, durability: str) -> tensord.testing.Server:
    flags = ["--durability", durability, "--snapshot-interval", NEVER]
    return tensord.testing.server("--data-dir", data, *flags)


def create_tables(client: tensord.Client, gigabytes: float) -> int:
    rows = int(gigabytes * 1e9) // ROW_BYTES
    for name in ("var", "accum"):
        initializer = {"type": "uniform", "min": 0.1, "max": 1, "seed": 1}
        client.create(name, shape=(rows, WIDTH), dtype="float32", initializer=initializer)
    return rows


def timed_step(client: tensord.Client, ids: NDArray[np.int64], grad: NDArray[np.float32]) -> float:
    """Pulls rows and pushes their gradient, and gives the longer request's time."""
    began = time.perf_counter()
    client.ops.Gather(params="var", indices=ids)
    pulled = time.perf_counter()
    client.ops.SparseApplyAdagrad(var="var", accum="accum", lr=0.05, grad=grad, indices=ids)
    return max(pulled - began, time.perf_counter() - pulled)


def snapshot_cost(durability: str, gigabytes: float, batch: int) -> list[str]:
    """Trains through a snapshot that replaces an earlier one."""
    rng = np.random.default_rng(batch)
    grad = rng.standard_normal((batch, WIDTH), np.float32)
    with (
        tempfile.TemporaryDirectory() as folder,
        start(Path(folder), durability) as server,
        server.connect() as client,
        ThreadPoolExecutor(1) as pool,
    ):
        rows = create_tables(client, gigabytes)
        client.snapshot()
        for _ in range(200):
            timed_step(client, rng.integers(rows, size=batch), grad)
        pid = server.process.pid
        reset_peak_memory(pid)
        before = memory_of(pid, "VmRSS")
        changed = np.full(rows, False)
        waits = []
        began = time.perf_counter()
        snapshot = pool.submit(client.snapshot)
        while not snapshot.done():
            ids = rng.integers(rows, size=batch)
            changed[ids] = True
            waits.append(timed_step(client, ids, grad))
        seconds = time.perf_counter() - began
        snapshot.result()
        extra = memory_of(pid, "VmHWM") - before
        server.kill()
    megabytes = (f"{size / 1e6:,.0f} MB" for size in (changed.sum() * ROW_BYTES, extra))
    return [durability, f"{batch:,}", f"{seconds:.1f} s", f"{max(waits) * 1e3:.1f} ms", *megabytes]


def read_seconds(path: Path, flags: int, keep: bool) -> float:
    """Reads a file that is not in the page cache, into one small buffer unless `keep`."""
    size = path.stat().st_size
    room = size + READ_BYTES if keep else READ_BYTES
    file = os.open(path, os.O_RDONLY | flags)
    with mmap.mmap(-1, room, mmap.MAP_PRIVATE) as memory, memoryview(memory) as view:
        memory.madvise(mmap.MADV_HUGEPAGE)
        began = time.perf_counter()
        for offset in range(0, size, READ_BYTES):
            os.preadv(file, [view[offset if keep else 0 :][:READ_BYTES]], offset)
        seconds = time.perf_counter() - began
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(file)
    return seconds


def start_seconds(data: Path) -> float:
    began = time.perf_counter()
    with start(data, "sync"):
        return time.perf_counter() - began


def recovery_speed(gigabytes: float, repeats: int = 3) -> list[str]:
    """The median of `repeats` turns at each way of getting the snapshot off the disk.

    Recovery is timed from starting the process until it listens.
    """
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        with start(data, "snapshot") as server, server.connect() as client:
            create_tables(client, gigabytes)
            client.snapshot()
        (part,) = data.glob("*.safetensors")
        turns = [
            (
                start_seconds(data),
                read_seconds(part, 0, keep=False),
                read_seconds(part, os.O_DIRECT, keep=False),
                read_seconds(part, os.O_DIRECT, keep=True),
            )
            for _ in range(repeats)
        ]
        size = part.stat().st_size / 1e9
    return [f"{size / statistics.median(way):.1f}" for way in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gigabytes", type=float, default=4, help="of variables")
    parser.add_argument("--batches", default="32,4096", help="rows in a step")
    args = parser.parse_args()
    print_table(
        "Training through a snapshot",
        ["Durability", "Rows in a step", "Snapshot", "Longest request", "Changed", "Extra memory"],
        (
            snapshot_cost(durability, args.gigabytes, batch)
            for durability in ("snapshot", "sync")
            for batch in map(int, args.batches.split(","))
        ),
    )
    ways = ["Recovery", "Plain read", "Direct read", "Direct read into new memory"]
    print_table("Loading it, in GB/s", ways, [recovery_speed(args.gigabytes)])


if __name__ == "__main__":
    main()
