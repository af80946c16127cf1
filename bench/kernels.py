"""Times each op on large stored operands: on each instruction set that the machine has, and then
beside NumPy and TensorFlow in process on one thread.

    python bench/kernels.py [--quick] [--binary PATH] [--match REGEX]
    python bench/kernels.py --url URL [--match REGEX]

It fails if a cell is slower on a wider instruction set than on the baseline. Beside the peers, a
cell's gap is its time over its target, so below 1 is good. The target is the faster peer's time;
for the five core ops it is half of that, or what memcpy takes for the same bytes at 80% of its
speed, whichever is longer. A strided write touches the cache lines that it lands in.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from common import print_table
from kernels_cells import DTYPES, WRITTEN, Cell, Work, cells, is_list, stored_call
from kernels_isa import compare_instruction_sets

import tensord
import tensord.testing

CORE_OPS = {
    "ScatterUpdate",
    "StridedSliceAssign",
    "SparseApplyAdagrad",
    "TensorListScatterV2",
    "MatrixDiag",
}
SECONDS_EACH = 0.12


@dataclass
class Result:
    """Best times in seconds. One is infinite where a peer lacks the op or the dtype."""

    op: str
    label: str
    tensord: float
    numpy: float
    tensorflow: float
    memcpy: float

    @property
    def speedup(self) -> float:
        return min(self.numpy, self.tensorflow) / self.tensord

    @property
    def gap(self) -> float:
        if self.op not in CORE_OPS:
            return 1 / self.speedup
        return min(2 / self.speedup, 0.8 * self.tensord / self.memcpy)

    def row(self) -> list[str]:
        times = (self.tensord, self.numpy, self.tensorflow, self.memcpy)
        shown = (f"{1e3 * t:.2f}" if t < math.inf else "-" for t in times)
        return [self.op, self.label, *shown, f"{self.speedup:.2f}", f"{self.gap:.2f}"]


def best_time(run: Callable[[], object]) -> float:
    """The first two runs may pay for fresh pages, so there is a third unless they took seconds."""
    times: list[float] = []
    first = time.perf_counter()
    while time.perf_counter() - first < (2 if len(times) < 3 else SECONDS_EACH):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def time_tensord(client: tensord.Client, op: str, work: Work) -> float:
    with stored_call(client, op, work) as call:
        return best_time(call)


def time_numpy(work: Work) -> float:
    written = {name: work.arguments[name].copy() for name in WRITTEN & work.arguments.keys()}
    arguments = SimpleNamespace(**{**work.arguments, **written})
    with np.errstate(all="ignore"):
        return best_time(lambda: work.numpy(arguments))


@functools.cache
def tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


def time_tensorflow(op: str, dtype: str, work: Work) -> float:
    """Ops that write a variable run as their eager twins, on resource variables."""
    tf = tensorflow()
    arguments, variables = {}, []
    for name, value in work.arguments.items():
        if name in WRITTEN:
            variables.append(tf.Variable(value))
            value = variables[-1].handle
        elif is_list(name):
            value = tf.raw_ops.TensorListFromTensor(tensor=np.stack(value), element_shape=-1)
        elif isinstance(value, np.ndarray | float):
            value = tf.constant(
                np.asarray(value, DTYPES[dtype] if isinstance(value, float) else None)
            )
        renamed = name == "ref" and "Nd" not in op and "Slice" not in op
        arguments["resource" if renamed else name] = value
    if variables:
        op = f"{op}VariableOp" if op.startswith("Assign") else f"Resource{op}"
    if not hasattr(tf.raw_ops, op):
        return math.inf
    if op == "AssignVariableOp":  # would share the value's buffer and copy nothing
        return math.inf
    try:
        return best_time(lambda: getattr(tf.raw_ops, op)(**arguments))
    except tf.errors.NotFoundError:  # no kernel for the dtype
        return math.inf


@functools.cache
def time_memcpy(touched: int) -> float:
    source, target = np.ones(touched // 2, np.uint8), np.ones(touched // 2, np.uint8)
    return best_time(lambda: np.copyto(target, source))


def measure(client: tensord.Client, chosen: Iterable[Cell]) -> Iterator[Result]:
    for cell in chosen:
        work = cell.make()
        yield Result(
            cell.op,
            cell.label,
            time_tensord(client, cell.op, work),
            time_numpy(work),
            time_tensorflow(cell.op, cell.dtype, work),
            time_memcpy(work.touched) if cell.op in CORE_OPS else math.inf,
        )


def report(results: Iterable[Result]) -> None:
    heads = ["Op", "Cell", "tensord", "NumPy", "TensorFlow", "memcpy", "Speedup", "Gap"]
    worst_first = sorted(results, key=lambda result: -result.gap)
    print_table("Milliseconds, worst first", heads, (result.row() for result in worst_first))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--quick", action="store_true", help="leave out the peers")
    which.add_argument("--url", help="only set this running server beside the peers")
    parser.add_argument("--binary", help="the server to start, in place of $TENSORD_BINARY")
    parser.add_argument("--match", default="", help='only cells like this, as in "Gather float16"')
    options = parser.parse_args()
    chosen = [cell for cell in cells() if re.search(options.match, f"{cell.op} {cell.label}")]
    if not chosen:
        parser.error(f"no cell matches {options.match!r}")
    slower = [] if options.url else compare_instruction_sets(chosen, options.binary)
    if not options.quick:
        with contextlib.ExitStack() as stack:
            start = functools.partial(tensord.testing.server, binary=options.binary)
            url = options.url or stack.enter_context(start()).url
            report(measure(stack.enter_context(tensord.connect(url)), chosen))
    if slower:
        sys.exit(f"Slower than the baseline: {'; '.join(slower)}")


if __name__ == "__main__":
    main()
