"""The training step from many worker processes at once, on tensord and on TensorFlow's server.

All workers follow one timetable. At each size they warm up, and then their steps are counted. Then
each also reads one row between its pull and its push, and that read and the push are timed.

Workers are forked after the imports, so 128 of TensorFlow's fit in memory. Each has its own
connection or session.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import step_systems as systems
from common import print_table
from step import draw, measure_afresh
from step_systems import Array, Connect, System

FORK = multiprocessing.get_context("fork")
WARM_UP_SECONDS = 1.0
PATIENCE_SECONDS = 120.0
LEAST_SHARE = 0.8


@contextlib.contextmanager
def tensord_server(*flags: str) -> Iterator[Connect]:
    """A client that is inherited through fork opens its own connection."""
    with systems.tensord_server(*flags) as system:
        yield lambda _: contextlib.nullcontext(system)


SYSTEMS: dict[str, Callable[[], contextlib.AbstractContextManager[Connect]]] = {
    "TensorFlow": systems.tensorflow_server,
    "tensord none": tensord_server,
    "tensord sync": partial(tensord_server, "--durability", "sync"),
}


@dataclass
class Timetable:
    sizes: Sequence[int]
    counting: float  # seconds
    timing: float

    @property
    def seconds_for_each_size(self) -> float:
        return WARM_UP_SECONDS + self.counting + self.timing


@dataclass
class Cell:
    """What workers did at one size: each one's steps per second, and all waits in seconds."""

    rates: list[float]
    reads: list[float]
    pushes: list[float]

    @property
    def total(self) -> float:
        return sum(self.rates)

    @property
    def slowest_share(self) -> float:
        return min(self.rates) * len(self.rates) / self.total if self.total else 0


def percentiles(waits: list[float]) -> Array:
    """The median and the 99th percentile."""
    return np.percentile(waits, [50, 99])


def follow(system: System, draws: list[Array], grad: Array, start: float, plan: Timetable) -> Cell:
    """One worker at one size. A step counts if it ends in the window."""
    counting_from = start + WARM_UP_SECONDS
    timing_from = counting_from + plan.counting
    steps, upcoming = 0, itertools.cycle(draws)
    for ids in upcoming:
        system.pull(ids)
        system.push(ids, grad)
        if (now := time.monotonic()) >= timing_from:
            break
        steps += now >= counting_from

    cell = Cell([steps / plan.counting], [], [])
    for ids in upcoming:
        system.pull(ids)
        before = time.monotonic()
        system.pull(ids[:1])
        between = time.monotonic()
        system.push(ids, grad)
        now = time.monotonic()
        cell.reads.append(between - before)
        cell.pushes.append(now - between)
        if now >= timing_from + plan.timing:
            break
    return cell


def work(connect: Connect, worker: int, count: int, plan: Timetable, parent: Connection) -> None:
    inputs = [draw(size, worker, count) for size in plan.sizes]
    with connect(worker == 0) as system:
        for draws, grad in inputs:
            system.pull(draws[0])
            system.push(draws[0], grad)
        parent.send("ready")
        for draws, grad in inputs:
            start = parent.recv()
            time.sleep(max(0, start - time.monotonic()))
            cell = follow(system, draws, grad, start, plan)
            # Sending its figures at once would take CPU time from those that are still measuring.
            parent.send("done")
            parent.recv()
            parent.send(cell)
        parent.recv()


def receive(workers: Sequence[Connection], seconds: float = 0) -> list[Any]:
    deadline = time.monotonic() + seconds + PATIENCE_SECONDS
    for number, worker in enumerate(workers):
        if not worker.poll(max(0, deadline - time.monotonic())):
            raise TimeoutError(f"worker {number} is stalled")
    return [worker.recv() for worker in workers]


def ask(workers: Sequence[Connection], message: object, seconds: float = 0) -> list[Any]:
    for worker in workers:
        worker.send(message)
    return receive(workers, seconds)


def measure(name: str, count: int, plan: Timetable) -> list[Cell]:
    """A cell for each size, from a new server."""
    with SYSTEMS[name]() as connect, contextlib.ExitStack() as stack:
        workers = []
        for number in range(count):
            ours, theirs = FORK.Pipe()
            process = FORK.Process(target=work, args=(connect, number, count, plan, theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            workers.append(ours)
            if number == 0:
                receive(workers)  # it fills the table
        receive(workers[1:])

        cells = []
        for _ in plan.sizes:
            ask(workers, time.monotonic() + 0.2, plan.seconds_for_each_size)
            cell = Cell([], [], [])
            for part in ask(workers, "report"):
                cell.rates += part.rates
                cell.reads += part.reads
                cell.pushes += part.pushes
            cells.append(cell)
        return cells


def row(cell: Cell, alone: Cell | None, peer: Cell | None) -> list[str]:
    return [
        f"{cell.total:,.0f}",
        *(f"{cell.total / base.total:.2f}x" if base else "" for base in (alone, peer)),
        f"{cell.slowest_share:.0%}",
        *(
            " / ".join(f"{1e3 * wait:.3f}" for wait in percentiles(waits))
            for waits in (cell.reads, cell.pushes)
        ),
    ]


def verdicts(cells: dict[int, Cell]) -> list[str]:
    """For each target, whether it is met, or with how many workers it is missed."""

    def verdict(holds: Callable[[Cell], bool]) -> str:
        missed = [str(count) for count, cell in cells.items() if not holds(cell)]
        return f"missed with {', '.join(missed)}" if missed else "met"

    return [
        verdict(lambda cell: cell.total >= cells[1].total) if 1 in cells else "not measured",
        verdict(lambda cell: cell.slowest_share >= LEAST_SHARE),
        verdict(lambda cell: all(percentiles(cell.reads) <= percentiles(cell.pushes))),
    ]


def report(names: Sequence[str], counts: Sequence[int], plan: Timetable) -> None:
    found: dict[int, dict[str, dict[int, Cell]]] = {
        size: {name: {} for name in names} for size in plan.sizes
    }
    for name, count in itertools.product(names, counts):
        print(f"{name}, {count} at once", file=sys.stderr)
        for size, cell in zip(plan.sizes, measure_afresh(measure, name, count, plan), strict=True):
            found[size][name][count] = cell

    for size, by_name in found.items():
        peer = by_name.get("TensorFlow", {})
        print_table(
            f"{size:,} rows a step",
            [
                *("System", "Workers", "Steps per second", "Against one worker"),
                *("Against TensorFlow", "Slowest worker"),
                *("One-row read, ms (median / p99)", "Push, ms (median / p99)"),
            ],
            (
                [name, count, *row(cell, cells.get(1), peer.get(count))]
                for name, cells in by_name.items()
                for count, cell in cells.items()
            ),
        )
    print_table(
        "Targets",
        [
            *("System", "Rows", "Total is at least one worker's"),
            f"Slowest gets {LEAST_SHARE:.0%} of the mean",
            "A read waits no longer than a push (median and p99)",
        ],
        ([name, f"{size:,}", *verdicts(found[size][name])] for name in names for size in found),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    add("--workers", nargs="+", type=int, default=[1, 8, 32, 128])
    add("--sizes", nargs="+", type=int, default=[32, 4096], help="rows a step")
    add(
        "--seconds", type=float, default=5, help="for counting steps; waits are timed for 2/5 of it"
    )
    options = parser.parse_args()
    if min(*options.workers, *options.sizes, options.seconds) <= 0:
        parser.error("--workers, --sizes and --seconds must be above 0")
    report(
        options.only,
        options.workers,
        Timetable(options.sizes, options.seconds, 0.4 * options.seconds),
    )
