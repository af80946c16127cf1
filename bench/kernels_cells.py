"""The cells of the kernel benchmark: each is an op, large arguments, and the same work in NumPy."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import tensord

Array = NDArray[Any]
Arguments = SimpleNamespace

TABLE_BYTES = 128 << 20
DENSE_BYTES = 32 << 20
MOST_PICKS = 1 << 20
LIST_LENGTH = 100_000
CACHE_LINE = 64
DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name) for name in ("float16", "float32", "float64", "int64")},
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}
WRITTEN = {"ref", "var", "accum", "ms", "mom", "m", "v", "linear"}
PREFIX = "bench.kernels."
WIDTHS = (1, 3, 37, 64, 1000)
# Every width in float32, and every dtype in a narrow and a wide row.
ALL_ROWS = [("float32", width) for width in WIDTHS] + [
    *(("float16", 3), ("float16", 37), ("bfloat16", 1), ("bfloat16", 1000)),
    *(("float64", 3), ("float64", 1000), ("int64", 1), ("int64", 37)),
]
FEW_ROWS = [("float32", 1), ("float16", 37), ("float64", 1000)]


@dataclass
class Work:
    """Arrays among the arguments get stored, and a list of arrays becomes a stored list."""

    arguments: dict[str, Any]
    numpy: Callable[[Arguments], object]
    touched: int = 0  # bytes read plus bytes written, for the comparison with memcpy


@dataclass
class Cell:
    op: str
    dtype: str
    label: str
    make: Callable[[], Work]


def is_list(name: str) -> bool:
    return name == "input_handle"


@contextlib.contextmanager
def stored_call(client: tensord.Client, op: str, work: Work) -> Iterator[Callable[[], object]]:
    """Keeps the operands on the server for the length of the block, and gives the call to time."""
    arguments = dict(work.arguments)
    try:
        for name, value in work.arguments.items():
            if is_list(name):
                client.ops.TensorListFromTensor(tensor=np.stack(value), store_as=PREFIX + name)
            elif isinstance(value, np.ndarray):
                client.create(PREFIX + name, value)
            else:
                continue
            arguments[name] = PREFIX + name
        if not WRITTEN & arguments.keys() and "IntoExisting" not in op:
            arguments |= {"store_as": PREFIX + "output", "if_exists": "replace"}
        # The reply may come before the arithmetic. Asking for the ETag waits for that too.
        yield lambda: getattr(client.ops, op)(**arguments).etag
    finally:
        for variable in client.variables(PREFIX):
            variable.delete()


@functools.cache
def _pool(dtype: str) -> Array:
    block = np.random.default_rng(0).uniform(1, 1.25, 1 << 16).astype(DTYPES[dtype])
    return np.tile(block, TABLE_BYTES // block.nbytes)


def values(dtype: str, *shape: int) -> Array:
    return _pool(dtype)[: math.prod(shape)].reshape(shape)


def rows_in(size: int, dtype: str, width: int) -> int:
    return size // (DTYPES[dtype].itemsize * width)


def table_and_ids(dtype: str, width: int, zipf: bool = False) -> tuple[Array, Array, Array]:
    """A table, row numbers in it, and a row of updates for each."""
    rows = rows_in(TABLE_BYTES, dtype, width)
    count = min(rows_in(DENSE_BYTES, dtype, width), MOST_PICKS)
    random = np.random.default_rng(1)
    # The multiplier spreads the popular ids over the table, as hashing would.
    ids = random.zipf(1.1, count) % rows * 2654435761 % rows if zipf else None
    ids = random.integers(rows, size=count) if ids is None else ids
    return values(dtype, rows, width), ids, values(dtype, count, width)


def assign(op: str, dtype: str, _: int) -> Work:
    value = values(dtype, rows_in(TABLE_BYTES, dtype, 1))
    ufunc = {"AssignAdd": np.add, "AssignSub": np.subtract}.get(op)
    return Work(
        {"ref": value, "value": value},
        lambda a: ufunc(a.ref, a.value, out=a.ref) if ufunc else np.copyto(a.ref, a.value),
    )


def scatter(op: str, dtype: str, width: int, zipf: bool = False) -> Work:
    table, ids, updates = table_and_ids(dtype, width, zipf)
    rule = op.removeprefix("Scatter").removeprefix("Nd")
    ufunc = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}.get(rule)
    ufunc = {"Min": np.minimum, "Max": np.maximum}.get(rule, ufunc)

    def run(a: Arguments) -> None:
        # Faster than `ufunc.at`, though it drops all but the last of repeated ids.
        a.ref[ids] = ufunc(a.ref.take(ids, 0), a.updates) if ufunc else a.updates

    return Work(
        {"ref": table, "indices": ids[:, None] if "Nd" in op else ids, "updates": updates},
        run,
        2 * updates.nbytes + ids.nbytes,
    )


def gather(op: str, dtype: str, width: int, zipf: bool = False) -> Work:
    table, ids, _ = table_and_ids(dtype, width, zipf)
    if op == "GatherV2":
        columns = np.random.default_rng(2).integers(width, size=(width + 3) // 4)
        return Work(
            {"params": table, "indices": columns, "axis": 1}, lambda a: a.params.take(columns, 1)
        )
    if op == "GatherNd":
        pairs = np.random.default_rng(2).integers(table.shape, size=(MOST_PICKS, 2))
        return Work({"params": table, "indices": pairs}, lambda a: a.params[tuple(pairs.T)])
    return Work({"params": table, "indices": ids}, lambda a: a.params.take(ids, 0))


def pool(_: str, dtype: str, width: int) -> Work:
    table, ids, _updates = table_and_ids(dtype, width)
    starts = np.arange(0, len(ids), 10)
    return Work(
        {"data": table, "indices": ids, "segment_ids": np.arange(len(ids)) // 10},
        lambda a: np.add.reduceat(a.data.take(ids, 0), starts),
    )


def _descent(a: Arguments, var: Array) -> None:
    var -= a.alpha * a.delta


def _momentum(a: Arguments, var: Array, accum: Array) -> None:
    accum *= a.momentum
    accum += a.grad
    var -= a.lr * accum


def _adagrad(a: Arguments, var: Array, accum: Array) -> None:
    accum += a.grad * a.grad
    root = np.sqrt(accum)
    var -= a.lr * a.grad / (root + a.epsilon if hasattr(a, "epsilon") else root)


def _rms_prop(a: Arguments, var: Array, ms: Array, mom: Array) -> None:
    ms += (a.grad * a.grad - ms) * (1 - a.rho)
    mom *= a.momentum
    mom += a.lr * a.grad / np.sqrt(ms + a.epsilon)
    var -= mom


def _adam(a: Arguments, var: Array, m: Array, v: Array) -> None:
    m += (a.grad - m) * (1 - a.beta1)
    v += (a.grad * a.grad - v) * (1 - a.beta2)
    var -= a.lr * (1 - a.beta2_power) ** 0.5 / (1 - a.beta1_power) * m / (np.sqrt(v) + a.epsilon)


def _ftrl(a: Arguments, var: Array, accum: Array, linear: Array) -> None:
    before = accum**-a.lr_power
    accum += a.grad * a.grad
    after = accum**-a.lr_power
    linear += a.grad - (after - before) / a.lr * var
    var[...] = (linear.clip(-a.l1, a.l1) - linear) / (after / a.lr + 2 * a.l2)


OPTIMIZERS: dict[str, tuple[Callable[..., None], str, str]] = {
    "GradientDescent": (_descent, "var", "alpha"),
    "Momentum": (_momentum, "var accum", "lr momentum"),
    "Adagrad": (_adagrad, "var accum", "lr"),
    "AdagradV2": (_adagrad, "var accum", "lr epsilon"),
    "RMSProp": (_rms_prop, "var ms mom", "lr rho momentum epsilon"),
    "Adam": (_adam, "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon"),
    "Ftrl": (_ftrl, "var accum linear", "lr l1 l2 lr_power"),
}


def optimize(op: str, dtype: str, width: int, zipf: bool = False, lr_power: float = -0.5) -> Work:
    step, variables, scalars = OPTIMIZERS[op.partition("Apply")[2]]
    table, ids, gradient = table_and_ids(dtype, width, zipf)
    arguments: dict[str, Any] = {
        **{name: lr_power if name == "lr_power" else 0.125 for name in scalars.split()},
        **dict.fromkeys(variables.split(), table if "Sparse" in op else gradient),
        "delta" if step is _descent else "grad": gradient,
    }

    def run(a: Arguments) -> None:
        tables = [getattr(a, name) for name in variables.split()]
        if "Sparse" not in op:
            return step(a, *tables)
        picked = [whole.take(ids, 0) for whole in tables]
        step(a, *picked)
        for whole, rows in zip(tables, picked, strict=True):
            whole[ids] = rows

    touched = gradient.nbytes * (1 + 2 * len(variables.split())) + ids.nbytes
    return Work({**arguments, "indices": ids} if "Sparse" in op else arguments, run, touched)


def lines_under(view: Array) -> int:
    """The bytes in the cache lines that a matrix's elements lie in, to within a line a row."""
    span = view.shape[1] * min(abs(view.strides[1]), CACHE_LINE)
    return len(view) * min(max(span, CACHE_LINE), abs(view.strides[0]))


def strided(op: str, dtype: str, width: int, steps: tuple[int, int]) -> Work:
    table = values(dtype, rows_in(TABLE_BYTES, dtype, width), width)
    index = tuple(slice(None, None, step) for step in steps)
    terms = {"begin": [0, 0], "end": [0, 0], "strides": list(steps), "begin_mask": 3, "end_mask": 3}
    if op == "StridedSlice":
        return Work({"input": table, **terms}, lambda a: a.input[index].copy())
    value = values(dtype, *table[index].shape)
    return Work(
        {"ref": table, "value": value, **terms},
        lambda a: np.copyto(a.ref[index], a.value),
        value.nbytes + lines_under(table[index]),
    )


def diagonals(op: str, dtype: str, width: int) -> Work:
    matrices = values(dtype, rows_in(2 * DENSE_BYTES, dtype, width * width), width, width)
    offsets = [1, 0, -1] if "V3" in op else [0]
    band = values(dtype, len(matrices), len(offsets), width)
    arguments: dict[str, Any] = {"k": [-1, 1]} if "V3" in op else {}
    if op in ("MatrixDiagV3", "MatrixDiagPartV3"):
        arguments["padding_value"] = 0.0
    if op == "MatrixDiagV3":
        arguments |= {"num_rows": -1, "num_cols": -1}
    if "Part" not in op:
        arguments["diagonal"] = band if "V3" in op else band[:, 0]
    if "Part" in op or "Set" in op:
        arguments["input"] = matrices

    def run(a: Arguments) -> Array:
        if "Part" in op:
            return np.concatenate([a.input.diagonal(k, 1, 2) for k in offsets], 1)
        output = a.input.copy() if "Set" in op else np.zeros(matrices.shape, matrices.dtype)
        flat = output.reshape(len(output), -1)
        for row, k in enumerate(offsets):
            flat[:, k if k >= 0 else width :: width + 1] = band[:, row, abs(k) :]
        return output

    return Work(arguments, run, matrices.nbytes + band.nbytes)


def lists(op: str, dtype: str, width: int) -> Work:
    rows = values(dtype, min(LIST_LENGTH, rows_in(TABLE_BYTES, dtype, width)), width)
    order = np.random.default_rng(3).permutation(len(rows)).astype(np.int32)
    positions = order.tolist()
    shape = {"element_shape": [width]}
    stored = {"input_handle": list(rows), "element_dtype": dtype, **shape}

    def place(elements: list[Any]) -> list[Any]:
        for at, row in zip(positions, rows.copy(), strict=True):
            elements[at] = row
        return elements

    return {
        "TensorListScatterV2": Work(
            {"tensor": rows, "indices": order, "num_elements": -1, **shape},
            lambda _: place([None] * len(rows)),
            2 * rows.nbytes + order.nbytes,
        ),
        "TensorListScatterIntoExistingList": Work(
            {"input_handle": stored["input_handle"], "tensor": rows, "indices": order},
            lambda a: place(a.input_handle),
        ),
        "TensorListFromTensor": Work({"tensor": rows, **shape}, lambda _: list(rows.copy())),
        "TensorListStack": Work(stored, lambda a: np.concatenate(a.input_handle)),
        "TensorListGather": Work(
            {**stored, "indices": order},
            lambda a: np.concatenate([a.input_handle[at] for at in positions]),
        ),
    }[op]


def _cells(
    make: Callable[..., Work], ops: str, rows: list[tuple[str, int]], **options: Any
) -> Iterator[Cell]:
    notes = "".join(f" {key}={value}" for key, value in options.items())
    for op in ops.split():
        for dtype, width in rows:
            work = functools.partial(make, op, dtype, width, **options)
            yield Cell(op, dtype, f"{dtype} x {width}{notes}", work)


def cells() -> Iterator[Cell]:
    """List ops that take constant time are left out: there is nothing large about them."""
    floats = [row for row in ALL_ROWS if row[0] != "int64"]
    skewed = [("float32", 1), ("float32", 37)]
    matrices = [("float16", 3), ("float32", 37), ("int64", 1000)]
    yield from _cells(assign, "Assign AssignAdd AssignSub", [("float32", 1), ("bfloat16", 1)])
    yield from _cells(gather, "Gather", ALL_ROWS)
    yield from _cells(gather, "Gather", skewed, zipf=True)
    yield from _cells(gather, "GatherV2 GatherNd", [("float32", 3), *FEW_ROWS[1:]])
    yield from _cells(pool, "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", FEW_ROWS)
    yield from _cells(scatter, "ScatterUpdate", ALL_ROWS)
    yield from _cells(scatter, "ScatterUpdate ScatterAdd", skewed, zipf=True)
    yield from _cells(scatter, "ScatterAdd ScatterDiv ScatterNdUpdate ScatterNdAdd", FEW_ROWS)
    yield from _cells(scatter, "ScatterSub ScatterMul ScatterMin ScatterMax", [("int64", 3)])
    yield from _cells(scatter, "ScatterNdSub", [("bfloat16", 3)])
    for name in OPTIMIZERS:
        yield from _cells(optimize, f"Apply{name}", [("float32", 64), ("bfloat16", 64)])
        yield from _cells(optimize, f"SparseApply{name}", floats if name == "Adagrad" else FEW_ROWS)
    yield from _cells(optimize, "SparseApplyAdagrad", skewed, zipf=True)
    yield from _cells(optimize, "ApplyFtrl SparseApplyFtrl", skewed, lr_power=-0.3)
    for steps in ((1, -1), (-1, 1), (2, 1), (-3, 2)):
        rows = [("float16", 3), ("float32", 37), ("int64", 1000)]
        yield from _cells(strided, "StridedSlice StridedSliceAssign", rows, steps=steps)
    yield from _cells(
        strided, "StridedSliceAssign", [("bfloat16", 1), ("float64", 1)], steps=(2, 1)
    )
    yield from _cells(diagonals, "MatrixDiag", ALL_ROWS)
    yield from _cells(diagonals, "MatrixSetDiag MatrixDiagV3 MatrixSetDiagV3", matrices)
    # The diagonals of a few wide matrices are so short that only the round trip would show.
    yield from _cells(diagonals, "MatrixDiagPart MatrixDiagPartV3", matrices[:2])
    yield from _cells(lists, "TensorListScatterV2", [*FEW_ROWS, ("int64", 3), ("float32", 64)])
    yield from _cells(lists, "TensorListScatterIntoExistingList TensorListFromTensor", FEW_ROWS)
    yield from _cells(lists, "TensorListStack TensorListGather", FEW_ROWS)
