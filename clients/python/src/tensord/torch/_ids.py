"""The ids and offsets of a lookup: checked, and deduplicated."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tensord._handles import Variable
from tensord._values import Array
from tensord.errors import InvalidArgument


class IdOutOfRange(InvalidArgument, IndexError):
    """An id is negative, or past the end of its table."""


def integers(tensor: Tensor, argument: str) -> Array:
    """The elements, flat, as int64 on the CPU."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{argument} is a {type(tensor).__name__}, expected a tensor")
    if tensor.dtype not in (torch.int64, torch.int32):
        raise InvalidArgument(f"{argument} has dtype {tensor.dtype}, expected int64 or int32")
    if tensor.is_nested:
        raise InvalidArgument(f"{argument} is a nested tensor, expected a plain one")
    return np.ascontiguousarray(tensor.numpy(force=True), np.int64).reshape(-1)


def checked_ids(input: Tensor, table: Variable) -> Array:
    ids = integers(input, "input")
    unsigned = ids.view(np.uint64)  # negatives wrap
    if ids.size and unsigned.max() >= len(table):
        position = int((unsigned >= len(table)).argmax())
        where = [int(axis) for axis in np.unravel_index(position, input.shape)]
        raise IdOutOfRange(
            f"input{where or ''} = {ids[position]} is not in [0, {len(table)}), "
            f"the rows of {table.name}"
        )
    return ids


def bag_bounds(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Array:
    """Where each bag starts among the flattened ids, and then where the last one ends."""
    if input.ndim == 2 and offsets is None:
        return np.arange(len(input) + 1) * input.shape[1]
    if input.ndim != 1 or offsets is None:
        given = "without" if offsets is None else "with"
        raise InvalidArgument(
            f"input has shape {list(input.shape)} and comes {given} offsets, "
            "expected a vector with offsets or a matrix without"
        )
    bounds, count = integers(offsets, "offsets"), len(input)
    if offsets.ndim != 1 or (include_last_offset and not bounds.size):
        expected = "a vector" + " that ends with the number of ids" * include_last_offset
        raise InvalidArgument(f"offsets has shape {list(offsets.shape)}, expected {expected}")
    if bounds.size and bounds[0]:
        raise InvalidArgument(f"offsets[0] = {bounds[0]}, expected 0")
    ended = np.append(bounds, count if bounds.size else 0)
    falls = ended[1:] < ended[:-1]
    if falls.any():
        position = min(int(falls.argmax()) + 1, len(bounds) - 1)
        raise InvalidArgument(
            f"offsets[{position}] = {bounds[position]}, expected sorted offsets of at most {count}"
        )
    return ended[:-1] if include_last_offset else ended


class Distinct(NamedTuple):
    """Ids, grouped by value."""

    ids: Array  # each one once, ascending
    order: Array  # the positions of the original ids, group by group
    bounds: Array  # where each group starts in `order`, and then where the last one ends

    def inverse(self) -> Array:
        """For each original id, its position in `ids`."""
        groups = np.zeros(len(self.order), np.int64)
        groups[self.bounds[1:-1]] = 1
        inverse = np.empty_like(groups)
        inverse[self.order] = groups.cumsum()
        return inverse


def deduplicate(ids: Array, rows: int) -> Distinct:
    """`ids` are in [0, rows)."""
    count = len(ids)
    bits = count.bit_length()
    if rows.bit_length() + bits < 64:
        # Sorting ids with their positions in the low bits is several times faster than argsort.
        keys = ids << bits
        keys |= np.arange(count)
        keys.sort()
        order, ascending = keys & ((1 << bits) - 1), keys >> bits
    else:
        order = ids.argsort(kind="stable")
        ascending = ids[order]
    edges = np.ones(count + 1, bool)
    np.not_equal(ascending[1:], ascending[:-1], out=edges[1:-1])
    bounds = edges.nonzero()[0]
    return Distinct(ascending[bounds[:-1]], order, bounds)
