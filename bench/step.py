"""The training step, on tensord and its peers in turn.

A step pulls distinct random rows of a float32 table of 1,000,000 x 64, then pushes their Adagrad
gradient: two round trips over loopback from Python. Rates are medians over the rounds.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path

import chart
import numpy as np
import step_systems as systems
from common import Result, in_fresh_process, print_table
from step_systems import ROWS, WIDTH, Array, System

SIZES = (32, 512, 4096)
SLICES, SLICE_SECONDS = 5, 0.4
SYSTEMS: dict[str, Callable[[], AbstractContextManager[System]]] = {
    "TensorFlow": systems.tensorflow,
    "tensord none": systems.tensord_server,
    "tensord none, one batch": partial(systems.tensord_server, batched=True),
    "tensord snapshot": partial(systems.tensord_server, "--durability", "snapshot"),
    "tensord sync": partial(systems.tensord_server, "--durability", "sync"),
    "PyTorch RPC": systems.torch_rpc,
    "Ray": systems.ray_actor,
    "Redis": systems.redis_rows,
}


def draw(size: int, worker: int = 0, workers: int = 1) -> tuple[list[Array], Array]:
    """A worker's ids for many steps, and a gradient. All together cover more than the cache."""
    random = np.random.default_rng([size, worker])
    count = max(min(4096, ROWS // size) // workers, 4)
    draws = [random.choice(ROWS, size, replace=False) for _ in range(count)]
    return draws, random.standard_normal((size, WIDTH), np.float32)


def rates_at(system: System, size: int, seconds: float) -> Iterator[float]:
    """Steps per second, over one slice of time after another."""
    draws, grad = draw(size)

    before = np.array(np.asarray(system.pull(draws[0]))).reshape(grad.shape)
    system.push(draws[0], grad)
    moved = np.asarray(system.pull(draws[0])).reshape(grad.shape) - before
    assert (moved * grad <= 0).all() and moved.any(), "the push did not descend the gradient"

    step = 0
    while True:
        first, start = step, time.perf_counter()
        while time.perf_counter() - start < seconds:
            ids = draws[step % len(draws)]
            step += 1
            if system.both:
                system.both(ids, grad, draws[step % len(draws)])
            else:
                system.pull(ids)
                system.push(ids, grad)
        yield (step - first) / (time.perf_counter() - start)


def measure(name: str) -> list[list[float]]:
    """The first slice at each size warms up."""
    with SYSTEMS[name]() as system:
        return [[*islice(rates_at(system, n, SLICE_SECONDS), 1, 1 + SLICES)] for n in SIZES]


def measure_afresh(measure: Callable[..., Result], name: str, *arguments: object) -> Result:
    """TensorFlow's server now and then aborts a step as a repeat, so a peer gets a second try."""
    try:
        return in_fresh_process(measure, name, *arguments)
    except Exception:
        if name.startswith("tensord"):
            raise
        return in_fresh_process(measure, name, *arguments)


def report(names: Sequence[str] = tuple(SYSTEMS), rounds: int = 3, svg: Path | None = None) -> None:
    runs = [{name: measure_afresh(measure, name) for name in names} for _ in range(rounds)]
    rates = {
        name: [
            statistics.median(r for run in runs for r in run[name][i]) for i in range(len(SIZES))
        ]
        for name in names
    }
    peers = [rates[name] for name in names if not name.startswith("tensord")]
    baselines = {"TensorFlow": rates["TensorFlow"]} if "TensorFlow" in rates else {}
    if len(peers) > 1:
        baselines["the best peer"] = [max(column) for column in zip(*peers, strict=True)]
    heads = [f"{size:,} rows" for size in SIZES]
    if svg:
        svg.write_text(chart.draw(rates, heads))
    print_table(
        "Steps per second",
        ["System", *heads],
        ([name, *(f"{rate:,.0f}" for rate in rates[name])] for name in names),
    )
    for title, baseline in baselines.items():
        print_table(
            f"Against {title}",
            ["System", *heads],
            (
                [name, *(f"{a / b:.1f}x" for a, b in zip(rates[name], baseline, strict=True))]
                for name in names
                if name.startswith("tensord")
            ),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this SVG file")
    options = parser.parse_args()
    report(options.only, options.rounds, options.chart)
