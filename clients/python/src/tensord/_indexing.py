"""NumPy's indexing on a stored tensor. Each read or write is one op.

An index without arrays becomes one slice for each axis. Any other becomes the coordinates of what
it selects, along the axes up to the last that it does not take whole.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensord._layout import Layout
from tensord._values import Array, Shape
from tensord.errors import InvalidArgument

if TYPE_CHECKING:
    from tensord._backend import Backend
    from tensord._handles import Variable

WHOLE = slice(None)


@dataclass
class Slices:
    shape: Shape  # of the result, which drops integers' axes and has one for each None
    slices: list[slice]
    sliced_shape: Shape


@dataclass
class Points:
    shape: Shape  # of the result
    coordinates: list[Array]  # one for each leading axis, all of one shape


def read(backend: Backend, variable: Variable, index: Any) -> Any:
    return backend.refreshing(lambda: _prepare_read(backend, variable, index), [variable.name])


def write(backend: Backend, variable: Variable, index: Any, value: Any) -> None:
    backend.refreshing(lambda: _prepare_write(backend, variable, index, value), [variable.name])


def _layout(backend: Backend, variable: Variable) -> Layout:
    layout = backend.layout(variable)
    if layout is None:
        raise InvalidArgument(f"{variable.name} is now a list, expected a tensor")
    return layout


def _prepare_read(backend: Backend, variable: Variable, index: Any) -> Callable[[], Any]:
    layout = _layout(backend, variable)
    if not layout.shape:
        return lambda: variable.read()[index].copy()
    items = _items(index)
    selection = _select(layout.shape, items)

    def send() -> Any:
        if isinstance(selection, Slices):
            result = backend.read_slices(layout, selection.slices)
            result.resize(selection.shape, refcheck=False)  # unlike a view, this keeps ownership
        elif len(selection.coordinates) == 1:
            result = backend.call_with_layout(
                "Gather", params=layout, indices=selection.coordinates[0]
            )
        else:
            indices = np.stack(selection.coordinates, -1)
            result = backend.call_with_layout("GatherNd", params=layout, indices=indices)
        return result if result.shape or any(item is ... for item in items) else result[()]

    return send


def _prepare_write(
    backend: Backend, variable: Variable, index: Any, value: Any
) -> Callable[[], object]:
    layout = _layout(backend, variable)
    if not layout.shape:
        scalar = np.empty((), layout.dtype)
        scalar[index] = value
        if not scalar[index].size:
            return lambda: None
        return partial(backend.call_with_layout, "Assign", ref=layout, value=scalar)
    selection = _select(layout.shape, _items(index))
    value = np.asarray(value, layout.dtype)
    while value.ndim > len(selection.shape) and len(value) == 1:
        value = value[0, ...]
    try:
        full = np.broadcast_to(value, selection.shape)
    except ValueError:
        shapes = f"{value.shape} into shape {selection.shape}"
        raise ValueError(f"could not broadcast value from shape {shapes}") from None
    if isinstance(selection, Slices):
        sliced = full.reshape(selection.sliced_shape)
        return partial(backend.write_slices, layout, selection.slices, sliced)
    if len(selection.coordinates) == 1:
        op, indices, updates = (
            "ScatterUpdate",
            selection.coordinates[0],
            full if value.ndim else value,
        )
    else:
        # The op takes a list of positions, never a bare one.
        op, indices, updates = (
            "ScatterNdUpdate",
            np.stack(selection.coordinates, -1)[None],
            full[None],
        )
    return partial(backend.call_with_layout, op, ref=layout, indices=indices, updates=updates)


def slice_arguments(slices: list[slice]) -> dict[str, Any]:
    """Slices as StridedSlice takes them."""
    return {
        "begin": [part.start or 0 for part in slices],
        "end": [part.stop or 0 for part in slices],
        "strides": [part.step or 1 for part in slices],
        "begin_mask": sum(1 << axis for axis, part in enumerate(slices) if part.start is None),
        "end_mask": sum(1 << axis for axis, part in enumerate(slices) if part.stop is None),
    }


def as_slice(steps: range) -> slice:
    """The slice that takes these positions, with no bound that counts from the end."""
    if len(steps) <= 1:
        return slice(steps[0], steps[0] + 1) if steps else slice(0, 0)
    stop = steps[-1] + (1 if steps.step > 0 else -1)
    return slice(steps[0], stop if stop >= 0 else None, steps.step)


def unbroadcast(value: Array) -> Array:
    """`value` with every repeated axis cut to length one, so that the server repeats it."""
    return value[tuple(slice(0, 1) if stride == 0 else WHOLE for stride in value.strides)]


def _items(index: Any) -> list[Any]:
    return [_item(item) for item in (index if isinstance(index, tuple) else (index,))]


def _item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    array = np.asarray(item)
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "iub":
        expected = "integers, slices, ..., None, and arrays of integers or booleans"
        raise IndexError(f"an index of {array.dtype} is not valid, expected {expected}")
    return array


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "b"


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _select(shape: Shape, items: list[Any]) -> Slices | Points:
    taken = sum(map(_axes_taken, items))
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if taken > len(shape):
        raise IndexError(f"too many indices: {taken} for a variable of {len(shape)} dimensions")
    gap = ellipses[0] if ellipses else len(items)
    filled = [*items[:gap], *[WHOLE] * (len(shape) - taken), *items[gap + 1 :]]
    if not any(isinstance(item, np.ndarray) for item in items):
        return _select_slices(shape, filled)
    # Even an ellipsis that stands for no axis separates arrays.
    arrays = [position for position, item in enumerate(items) if isinstance(item, int | np.ndarray)]
    return _select_points(shape, filled, adjacent=arrays[-1] - arrays[0] < len(arrays))


def _select_slices(shape: Shape, items: list[Any]) -> Slices:
    result: list[int] = []
    slices: list[slice] = []
    sliced: list[int] = []
    for item in items:
        if item is None:
            result.append(1)
            continue
        axis = len(slices)
        if isinstance(item, slice):
            steps = range(shape[axis])[item]
            result.append(len(steps))
        else:
            _check_bounds(item, item, axis, shape[axis])
            steps = range(item % shape[axis], item % shape[axis] + 1)
        slices.append(WHOLE if item == WHOLE else as_slice(steps))
        sliced.append(len(steps))
    return Slices(tuple(result), slices, tuple(sliced))


def _select_points(shape: Shape, items: list[Any], adjacent: bool) -> Points:
    depth = len(shape)
    while depth > 1 and isinstance(items[-1], slice) and items[-1] == WHOLE:
        items.pop()
        depth -= 1

    # Slices and None each give the result an axis. Arrays and integers share one group of axes.
    lengths: list[int] = []
    sources: list[tuple[Array, int | None]] = []  # by axis: positions, and their place in `lengths`
    group_shapes, group_start = [], 0
    for item in items:
        axis = len(sources)
        if item is None:
            lengths.append(1)
        elif isinstance(item, slice):
            steps = range(shape[axis])[item]
            sources.append((np.arange(*as_slice(steps).indices(shape[axis])), len(lengths)))
            lengths.append(len(steps))
        else:
            positions = _positions(item, shape, axis)
            sources += [(array, None) for array in positions]
            group_shapes.append(positions[0].shape if positions else (int(item),))
            group_start = len(lengths) if adjacent else 0
    try:
        group = np.broadcast_shapes(*group_shapes) if len(group_shapes) > 1 else group_shapes[0]
    except ValueError:
        raise IndexError(f"index arrays of shapes {group_shapes} do not broadcast") from None

    leading = (*lengths[:group_start], *group, *lengths[group_start:])
    coordinates = []
    for axis, (array, place) in enumerate(sources):
        if place is None:
            # As in NumPy, positions that are broadcast away to nothing are not checked.
            if all(group) or not array.ndim:
                array = _from_start(array, axis, shape[axis])
            axes_after = len(lengths) - group_start
        else:
            axes_after = len(lengths) - place - 1 + (len(group) if place < group_start else 0)
        array = array.astype(np.int64, copy=False).reshape(array.shape + (1,) * axes_after)
        coordinates.append(array if array.shape == leading else np.broadcast_to(array, leading))
    return Points(leading + shape[depth:], coordinates)


def _positions(item: Array | int, shape: Shape, axis: int) -> list[Array]:
    """What an integer, an array or a mask selects on each axis that it takes."""
    array = np.asarray(item)
    if not _is_mask(array):
        return [array]
    expected = shape[axis : axis + array.ndim]
    if array.shape != expected:
        raise IndexError(f"the mask at axis {axis} has shape {array.shape}, not {expected}")
    return list(array.nonzero()) if array.ndim else []


def _from_start(positions: Array, axis: int, size: int) -> Array:
    """Checked positions, none of which counts from the end."""
    lowest = int(positions.min())
    _check_bounds(lowest, int(positions.max()), axis, size)
    positions = positions.astype(np.int64, copy=False)
    return np.asarray(positions % size) if lowest < 0 else positions


def _check_bounds(lowest: int, highest: int, axis: int, size: int) -> None:
    if lowest < -size or highest >= size:
        wrong = lowest if lowest < -size else highest
        raise IndexError(f"index {wrong} is out of bounds for axis {axis} with size {size}")
