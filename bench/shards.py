"""Measures the servers' CPU time for each row, on one shard and on several.

    python bench/shards.py [--shards 4] [--rows 4096] [--durability snapshot]

A step pulls distinct random rows of width 64 and pushes an Adagrad gradient for them. Each shard
gets `--rows` of them a step. The sharded table is the one server's, and then one that has grown
with the cluster. It starts the server that $TENSORD_BINARY names, on data under $TMPDIR.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import time
from collections.abc import Sequence

import numpy as np
from common import print_table

import tensord
import tensord.testing

WIDTH, TABLE_ROWS = 64, 1_000_000
ROUNDS, STEPS_A_ROUND = 12, 50


def cpu_nanoseconds(pid: int) -> int:
    """Of all the threads of a process, in user and kernel mode."""
    return time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid gives on Linux


class Cluster:
    def __init__(
        self, servers: Sequence[tensord.testing.Server], table_rows: int, rows_a_shard: int
    ) -> None:
        self.pids = [server.process.pid for server in servers]
        self.client = client = tensord.connect([server.url for server in servers])
        shape = (table_rows, WIDTH)
        self.var = client.create("var", shape=shape, initializer="uniform")
        filled = {"type": "constant", "value": 0.1}
        self.accum = client.create("accum", shape=shape, initializer=filled)
        self.rng = np.random.default_rng(0)
        self.grad = self.rng.standard_normal((rows_a_shard * len(servers), WIDTH), np.float32)

    def nanoseconds_a_row(self) -> float:
        """Over one round."""
        ops, count = self.client.ops, len(self.grad)
        draws = [self.rng.choice(len(self.var), count, replace=False) for _ in range(STEPS_A_ROUND)]
        before = sum(map(cpu_nanoseconds, self.pids))
        for ids in draws:
            ops.Gather(params=self.var, indices=ids)
            ops.SparseApplyAdagrad(
                var=self.var, accum=self.accum, lr=0.05, grad=self.grad, indices=ids
            )
        return (sum(map(cpu_nanoseconds, self.pids)) - before) / (STEPS_A_ROUND * count)


def measure(shards: int, rows_a_shard: int, durability: str) -> dict[tuple[int, int], float]:
    """The median nanoseconds a row, by shards and table rows. Clusters take turns."""
    flags = ("--durability", durability, "--snapshot-interval", "3600")
    with contextlib.ExitStack() as stack:
        clusters = {}
        for count, rows in [(1, TABLE_ROWS), (shards, TABLE_ROWS), (shards, shards * TABLE_ROWS)]:
            servers = stack.enter_context(tensord.testing.servers(count, *flags))
            for server in servers:
                stack.callback(server.kill)  # its last snapshot is of no use
            clusters[count, rows] = Cluster(servers, rows, rows_a_shard)
        rounds = [
            {key: clusters[key].nanoseconds_a_row() for key in clusters} for _ in range(ROUNDS)
        ]
    return {key: statistics.median(each[key] for each in rounds[1:]) for key in clusters}


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--rows", type=int, default=4096, help="for each shard and step")
    parser.add_argument("--durability", default="snapshot")
    options = parser.parse_args()
    costs = measure(options.shards, options.rows, options.durability)
    single = costs[1, TABLE_ROWS]
    print_table(
        "The servers' CPU time",
        ["Shards", "Table rows", "ns a row", "Against one shard", "Rows/s a core"],
        (
            [count, f"{rows:,}", f"{cost:.0f}", f"{cost / single - 1:+.0%}", f"{1e9 / cost:,.0f}"]
            for (count, rows), cost in costs.items()
        ),
    )


if __name__ == "__main__":
    main()
