"""Small requests on one variable, while another client runs second-long ops on a different one."""

from __future__ import annotations

import time

import numpy as np
from common import UNIFORM, child, print_table

import tensord
import tensord.testing

SECONDS = 6


def long_op(client: tensord.Client) -> None:
    with client.batch() as batch:
        for _ in range(2):
            batch.ApplyFtrl(
                var="var",
                accum="accum",
                linear="linear",
                grad="grad",
                lr=0.1,
                l1=0.0,
                l2=0.0,
                lr_power=-0.3,
            )


def keep_busy(url: str) -> None:
    client = tensord.connect(url)
    while True:
        long_op(client)


def measure(threads: str, durability: str) -> list[str]:
    with tensord.testing.server("--threads", threads, "--durability", durability) as server:
        client = server.connect()
        for name in ("var", "accum", "linear", "grad"):
            client.create(name, shape=120_000_000, initializer=UNIFORM)
        small, ids = client.create("small", shape=(1000, 64)), np.arange(8)
        start = time.perf_counter()
        long_op(client)
        long_seconds = time.perf_counter() - start

        waits: list[float] = []
        with child(keep_busy, server.url):
            time.sleep(1)
            # Paced, so that a stall counts for every request that it would have held up.
            due = start = time.perf_counter()
            while (due := due + 0.001) < start + SECONDS:
                time.sleep(max(0, due - time.perf_counter()))
                if len(waits) % 2:
                    client.ops.Gather(params=small, indices=ids)
                else:
                    client.ops.ScatterAdd(ref=small, indices=ids, updates=1.0)
                waits.append(time.perf_counter() - due)
        server.kill()
    figures = (f"{1e3 * wait:.2f} ms" for wait in np.quantile(waits, [0.5, 0.99, 1]))
    return [f"--threads {threads} --durability {durability}", f"{long_seconds:.1f} s", *figures]


def report() -> None:
    rows = (measure(threads, mode) for mode in ("none", "sync") for threads in "12")
    print_table("Beside long ops", ["Server", "Long op", "Median", "p99", "Longest"], rows)


if __name__ == "__main__":
    report()
