"""The cells of the interface matrix: a request of each kind, at a given size, dtype and width."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from kernels_cells import Work, values

TABLE_ELEMENTS = 1 << 23
# Elements that a request carries.
SIZES = {"tiny": 64, "usual": 1 << 16, "10x": 10 << 16}
FLOAT_ROWS = [("float32", 37), ("float16", 3), ("bfloat16", 1000), ("float64", 1)]
ALL_ROWS = [*FLOAT_ROWS, ("int64", 37)]


@dataclass
class Cell:
    """`stored` names the arguments that are variables. The others travel with each request."""

    op: str
    dtype: str
    label: str
    work: Work
    stored: tuple[str, ...]


@dataclass
class Operands:
    table: Any
    ids: Any
    rows: Any


def operands(dtype: str, width: int, elements: int) -> Operands:
    """Zipf-distributed ids, spread over the table as hashing would."""
    count, length = max(1, elements // width), TABLE_ELEMENTS // width
    ids = np.random.default_rng(1).zipf(1.1, count) % length * 2654435761 % length
    rows = np.random.default_rng(2).uniform(1, 1000, (count, width))
    return Operands(values(dtype, length, width), ids, rows.astype(values(dtype, 1).dtype))


def gather(given: Operands) -> Work:
    return Work(
        {"params": given.table, "indices": given.ids}, lambda a: a.params.take(a.indices, 0)
    )


def pool(given: Operands) -> Work:
    segments = np.arange(len(given.ids)) // 4
    starts = np.arange(0, len(given.ids), 4)
    return Work(
        {"data": given.table, "indices": given.ids, "segment_ids": segments},
        lambda a: np.add.reduceat(a.data.take(a.indices, 0), starts),
    )


def scatter(given: Operands) -> Work:
    return Work(
        {"ref": given.table, "indices": given.ids, "updates": given.rows},
        lambda a: a.ref.__setitem__(a.indices, a.updates),
    )


def assign(given: Operands) -> Work:
    return Work(
        {"ref": np.zeros_like(given.rows), "value": given.rows},
        lambda a: np.add(a.ref, a.value, out=a.ref),
    )


def backwards(given: Operands) -> dict[str, Any]:
    return {"begin": [3 * len(given.rows)], "end": [0], "strides": [-3]}


def read_slice(given: Operands) -> Work:
    return Work(
        {"input": given.table, **backwards(given)}, lambda a: a.input[a.begin[0] : 0 : -3].copy()
    )


def write_slice(given: Operands) -> Work:
    return Work(
        {"ref": given.table, **backwards(given), "value": given.rows},
        lambda a: np.copyto(a.ref[a.begin[0] : 0 : -3], a.value),
    )


def adagrad(given: Operands) -> Work:
    def step(a: Any) -> None:
        a.accum[a.indices] = accum = a.accum.take(a.indices, 0) + a.grad * a.grad
        a.var[a.indices] -= a.lr * a.grad / np.sqrt(accum)

    table, grad = given.table, given.rows / given.rows.dtype.type(1000)
    return Work({"var": table, "accum": table, "lr": 0.1, "grad": grad, "indices": given.ids}, step)


def diagonal(given: Operands) -> Work:
    def run(a: Any) -> None:
        matrices = np.zeros((*a.diagonal.shape, 8), a.diagonal.dtype)
        matrices.reshape(-1, 64)[:, ::9] = a.diagonal

    flat = given.rows.ravel()
    return Work({"diagonal": flat[: max(1, flat.size // 64) * 8].reshape(-1, 8)}, run)


def scatter_list(given: Operands) -> Work:
    rows = given.rows[:100_000]
    order = np.random.default_rng(3).permutation(len(rows)).astype(np.int32)
    arguments = {"tensor": rows, "indices": order, "element_shape": -1, "num_elements": -1}
    return Work(arguments, lambda a: dict(zip(a.indices.tolist(), a.tensor.copy(), strict=True)))


KINDS: list[tuple[str, Callable[[Operands], Work], tuple[str, ...]]] = [
    ("Gather", gather, ("params",)),
    ("SparseSegmentSum", pool, ("data",)),
    ("ScatterUpdate", scatter, ("ref",)),
    ("AssignAdd", assign, ("ref",)),
    ("StridedSlice", read_slice, ("input",)),
    ("StridedSliceAssign", write_slice, ("ref",)),
    ("SparseApplyAdagrad", adagrad, ("var", "accum")),
    ("MatrixDiag", diagonal, ()),
    ("TensorListScatterV2", scatter_list, ()),
]


def cells() -> Iterator[Cell]:
    for op, make, stored in KINDS:
        for dtype, width in FLOAT_ROWS if "Apply" in op else ALL_ROWS:
            for size, elements in SIZES.items():
                work = make(operands(dtype, width, elements))
                yield Cell(op, dtype, f"{dtype} x {width}, {size}", work, stored)
