"""Splits an op on a sharded table into one op for each server, and joins their results.

Whatever could make only some of the servers refuse is checked here first. An op goes even to
servers that hold none of its rows, so that a fault in any other argument is refused by all alike.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensord._handles import Variable
from tensord._layout import Layout
from tensord._op import OPS, Arguments, Call, Op
from tensord._values import Array, Shape, as_array, as_tied, is_literal
from tensord.errors import InvalidArgument, UnsupportedOnShards


class Plan(NamedTuple):
    calls: list[Call]  # by server
    join: Callable[[Sequence[Any]], Any]


def first(results: Sequence[Any]) -> Any:
    return results[0]


def plan(op: Op, arguments: Arguments, sharded: Mapping[str, Layout], count: int) -> Plan:
    """`sharded` holds those of the arguments that are sharded tables."""
    some = next(iter(sharded.values()))
    planner = _planner(op.name)
    if planner is None:
        raise UnsupportedOnShards(
            f"{op.name} does not work on a sharded table, and {some.name} is one. Gather, the "
            "scatters, assignments, optimizers, pooled lookups and indexing do"
        )
    if "store_as" in arguments:
        raise UnsupportedOnShards(f"store_as does not work on {some.name}, a sharded table")
    return planner(_Split(op, arguments, sharded, count))


def _planner(name: str) -> "Callable[[_Split], Plan] | None":
    if name.startswith("Gather"):
        return _gather
    if name.startswith("SparseSegment"):
        return _pool
    if name.startswith(("Scatter", "SparseApply")):
        return _scatter
    return _dense if name.startswith(("Assign", "Apply")) else None


@functools.cache
def _roles(op: Op) -> tuple[list[str], str]:
    """The arguments that hold a table or its optimizer's state, and the one with its rows' values.

    The tables are the variables that the op writes, or else the first tensor that it reads.
    """
    tensors = [name for name, kind in op.kinds.items() if kind == "tensor"]
    variables = [name for name, kind in op.kinds.items() if kind == "variable"]
    return (variables, tensors[0]) if variables else (tensors[:1], "")


class _Rows(NamedTuple):
    """Indices, flattened and dealt out in their order, so that duplicates still apply in order."""

    shape: Shape  # of the indices
    item_shape: Shape  # of what one index selects
    positions: list[Array]  # by server: where its indices stood
    local: list[Array]  # by server: its indices, as rows of its shard


class _Split:
    """One op's arguments, with checked access to them."""

    def __init__(
        self, op: Op, arguments: Arguments, sharded: Mapping[str, Layout], count: int
    ) -> None:
        self.op, self.arguments, self.sharded, self.count = op, arguments, sharded, count
        table_names, self.values_name = _roles(op)
        tables = [name for name in table_names if name in arguments]
        for name in tables or [next(iter(sharded))]:
            if name not in tables or name not in sharded:
                raise UnsupportedOnShards(
                    f"{op.name}: {', '.join(sharded)} is sharded, so its table and all of the "
                    "table's optimizer state must be"
                )
        self.table = table = sharded[tables[0]]
        for name, other in sharded.items():
            if name not in tables and (name != self.values_name or "indices" in op.kinds):
                raise UnsupportedOnShards(f"{name} is {other.name}, which must not be sharded")
            if (other.dtype, other.shape) != (table.dtype, table.shape):
                raise InvalidArgument(
                    f"{name} is {other.dtype}{list(other.shape)}, "
                    f"expected {table.dtype}{list(table.shape)} as in {tables[0]}"
                )

    def local(self, name: str) -> Any:
        """An argument that the client has to split, and so must hold."""
        if name not in self.arguments:
            raise InvalidArgument(f"{self.op.name} needs the argument {name}")
        if isinstance(self.arguments[name], str | Variable):
            raise UnsupportedOnShards(f"on a sharded table, {name} cannot be a stored variable")
        return self.arguments[name]

    def integers(self, name: str) -> Array:
        value = self.local(name)
        if is_literal(value):
            return as_tied(value, np.dtype(np.int64), name)
        array = as_array(value, name)
        if array.dtype.kind not in "iu":
            raise InvalidArgument(f"{name} has dtype {array.dtype}, expected integers")
        return array

    def values(self, shape: Shape, scalar_ok: bool = False) -> Array:
        name = self.values_name
        values = as_tied(self.local(name), self.table.dtype, name)
        if values.shape != shape and not (scalar_ok and values.ndim == 0):
            raise InvalidArgument(f"{name} has shape {list(values.shape)}, expected {list(shape)}")
        return values

    def rows(self, vector: bool = False) -> _Rows:
        indices, shape = self.integers("indices"), self.table.shape
        if vector and indices.ndim != 1:
            raise InvalidArgument(f"indices has shape {list(indices.shape)}, expected a vector")
        nd = "Nd" in self.op.name
        points = indices if nd else indices[..., None]
        depth = points.shape[-1] if points.ndim else 0
        if not 1 <= depth <= len(shape):
            expected = f"a last dimension in [1, {len(shape)}]"
            raise InvalidArgument(f"indices has shape {list(indices.shape)}, expected {expected}")
        flat = points.reshape(-1, depth).astype(np.int64)
        wrong = flat.view(np.uint64) >= np.array(shape[:depth], np.uint64)  # negatives wrap
        if wrong.any():
            self._refuse_index(indices, int(wrong.argmax()), depth)
        local_rows = flat[:, 0] // self.count
        owners = flat[:, 0] - local_rows * self.count
        flat[:, 0] = local_rows
        positions = [(owners == server).nonzero()[0] for server in range(self.count)]
        local = [flat.take(chosen, 0) if nd else local_rows.take(chosen) for chosen in positions]
        return _Rows(points.shape[:-1], shape[depth:], positions, local)

    def _refuse_index(self, indices: Array, position: int, depth: int) -> None:
        if self.arguments.get("bad_indices_policy") == "IGNORE":
            raise UnsupportedOnShards("bad_indices_policy IGNORE does not work on a sharded table")
        where = [int(axis) for axis in np.unravel_index(position, indices.shape)]
        size = self.table.shape[position % depth]
        raise InvalidArgument(
            f"indices{where or ''} = {indices.flat[position]} is not in [0, {size})"
        )

    def calls(self, **parts: Sequence[Any]) -> list[Call]:
        """The op for each server, with its own shards, and its own part of some arguments."""
        calls = []
        for server in range(self.count):
            own = self.arguments.copy()
            for name, layout in self.sharded.items():
                own[name] = layout.references[server]
            for name, part in parts.items():
                own[name] = part[server]
            calls.append((self.op, own))
        return calls


def _assemble(split: _Split, rows: _Rows, results: Sequence[Array]) -> Array:
    output = np.empty(rows.shape + rows.item_shape, split.table.dtype)
    if output.size:
        # Seen as one opaque item, a row is moved by a single copy.
        item = np.dtype((np.void, output.nbytes // sum(map(len, results))))
        items = output.reshape(-1).view(item)
        for chosen, result in zip(rows.positions, results, strict=True):
            items.put(chosen, result.reshape(-1).view(item))
    return output


def _gather(split: _Split) -> Plan:
    if split.op.name == "GatherV2":
        axis = split.integers("axis").tolist() if "axis" in split.arguments else 0
        if axis not in (0, -len(split.table.shape)) or split.arguments.get("batch_dims"):
            raise UnsupportedOnShards("on a sharded table, axis and batch_dims must be 0")
    rows = split.rows()
    return Plan(split.calls(indices=rows.local), lambda results: _assemble(split, rows, results))


def _scatter(split: _Split) -> Plan:
    name = split.op.name
    if "Nd" in name and split.integers("indices").ndim < 2:
        return Plan(split.calls(), first)  # each server refuses it, or it is empty
    rows = split.rows(vector=name.startswith("SparseApply"))
    scalar_ok = name.startswith("Scatter") and "Nd" not in name
    values = split.values(rows.shape + rows.item_shape, scalar_ok)
    if name == "ScatterDiv" and values.dtype.kind in "iu" and not values.all():
        raise InvalidArgument("updates holds 0, and integers cannot be divided by zero")
    if scalar_ok and values.ndim == 0:
        parts = [values] * split.count
    else:
        flat = values.reshape(sum(map(len, rows.positions)), *rows.item_shape)
        parts = [flat.take(chosen, 0) for chosen in rows.positions]
    return Plan(split.calls(indices=rows.local, **{split.values_name: parts}), first)


def _dense(split: _Split) -> Plan:
    if not split.arguments.get("validate_shape", True):
        raise UnsupportedOnShards("Assign cannot reshape a sharded table: create it again")
    if split.values_name in split.sharded:
        return Plan(split.calls(), first)
    values = split.values(split.table.shape)
    parts = [values[server :: split.count] for server in range(split.count)]
    return Plan(split.calls(**{split.values_name: parts}), first)


def _pool(split: _Split) -> Plan:
    """Each server sums its own rows, and the client adds the sums and scales them."""
    name, dtype = split.op.name, split.table.dtype
    if dtype.kind == "b" or (dtype.kind in "iu" and name != "SparseSegmentSum"):
        raise InvalidArgument(f"data has dtype {dtype}, which {name} does not take")
    rows = split.rows(vector=True)
    segments = split.integers("segment_ids").astype(np.int64)
    if segments.shape != rows.shape:
        shapes = f"{list(segments.shape)}, expected {list(rows.shape)} as in indices"
        raise InvalidArgument(f"segment_ids has shape {shapes}")
    falls = np.flatnonzero(np.diff(segments, prepend=0) < 0)
    if falls.size:
        found = f"segment_ids[{falls[0]}] = {segments[falls[0]]}"
        raise InvalidArgument(f"{found}, expected sorted values of 0 or more")

    # Partial sums would be rounded to 16 bits, so those rows travel one by one.
    narrow = dtype.kind not in "iu" and dtype.itemsize == 2
    own_segments = [
        np.arange(len(chosen)) if narrow else segments.take(chosen) for chosen in rows.positions
    ]

    def join(results: Sequence[Array]) -> Array:
        length = int(segments[-1]) + 1 if segments.size else 0
        total = np.zeros((length, *rows.item_shape), np.float32 if narrow else dtype)
        if narrow:
            np.add.at(total, segments, _assemble(split, rows, results).astype(np.float32))
        else:
            for result in results:
                total[: len(result)] += result
        if name != "SparseSegmentSum":
            sizes = np.maximum(np.bincount(segments), 1).astype(total.dtype)
            divisors = sizes if name == "SparseSegmentMean" else np.sqrt(sizes)
            total /= divisors.reshape(length, *[1] * len(rows.item_shape))
        return total.astype(dtype, copy=False)

    split.op = OPS["SparseSegmentSum"]
    return Plan(split.calls(indices=rows.local, segment_ids=own_segments), join)
