"""Times the kernel benchmark's cells on each instruction set.

In a round, a fresh server for each set stores the operands, the servers take turns, and each keeps
its best time. Where memory sets the pace those times are equal but for noise, such as where the
pages lie. So a cell that looks slower than on the baseline gets more rounds, and is judged by the
median of their ratios.
"""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from common import print_table
from kernels_cells import Cell, Work, stored_call

import tensord.testing

BASELINE = "baseline"
WIDER = ("avx2", "avx512")
TURNS = 6
MOST_ROUNDS = 11
NOISE = 1.03


@dataclass
class Result:
    cell: Cell
    rounds: list[dict[str, float]]  # seconds, by instruction set

    def seconds(self, isa: str) -> float:
        return statistics.median(times[isa] for times in self.rounds)

    def ratio(self, isa: str) -> float:
        return statistics.median(times[isa] / times[BASELINE] for times in self.rounds)


def is_supported(isa: str, binary: str | None) -> bool:
    try:
        tensord.testing.server("--isa", isa, binary=binary).close()
    except RuntimeError as error:
        if "this processor lacks" not in str(error):
            raise
        return False
    return True


def time_round(op: str, work: Work, sets: Sequence[str], binary: str | None) -> dict[str, float]:
    best = dict.fromkeys(sets, math.inf)
    with contextlib.ExitStack() as stack:
        calls = {}
        for isa in sets:
            server = stack.enter_context(tensord.testing.server("--isa", isa, binary=binary))
            client = stack.enter_context(server.connect())
            calls[isa] = stack.enter_context(stored_call(client, op, work))
        for isa in TURNS * list(sets):
            start = time.perf_counter()
            calls[isa]()
            best[isa] = min(best[isa], time.perf_counter() - start)
    return best


def time_cell(cell: Cell, wider: Sequence[str], binary: str | None) -> Result:
    work, result, sets = cell.make(), Result(cell, []), [BASELINE, *wider]
    for _ in range(MOST_ROUNDS):
        result.rounds.append(time_round(cell.op, work, sets, binary))
        if all(result.ratio(isa) <= NOISE for isa in wider):
            break
        sets.reverse()  # so that none is always first
    return result


def compare_instruction_sets(cells: Sequence[Cell], binary: str | None) -> list[str]:
    """Prints every cell's times, and names those that are slower than on the baseline."""
    wider = [isa for isa in WIDER if is_supported(isa, binary)]
    results = [time_cell(cell, wider, binary) for cell in cells]
    results.sort(key=lambda result: -max(map(result.ratio, wider), default=1))
    print_table(
        "Milliseconds on each instruction set, worst first",
        ["Op", "Cell", BASELINE, *wider, *(f"{isa} / {BASELINE}" for isa in wider)],
        (
            [result.cell.op, result.cell.label]
            + [f"{1e3 * result.seconds(isa):.2f}" for isa in (BASELINE, *wider)]
            + [f"{result.ratio(isa):.2f}" for isa in wider]
            for result in results
        ),
    )
    slower = []
    for isa in wider:
        median = statistics.median(result.ratio(isa) for result in results)
        losers = [result.cell for result in results if result.ratio(isa) > NOISE]
        print(
            f"\n{isa}: the median cell takes {median:.2f} of the baseline's time. "
            f"{len(losers)} of {len(results)} are slower by more than {NOISE - 1:.0%}."
        )
        slower += [f"{cell.op} {cell.label} on {isa}" for cell in losers]
    return slower
