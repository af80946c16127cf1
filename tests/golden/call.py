from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from . import oracle


@dataclass
class Call:
    """What a family draws for one op."""

    args: dict
    # Gives the results for (op, args) from TensorFlow, under the contract's rules.
    rule: Callable = oracle.run
    # Arguments that TensorFlow requires and the contract does not, with their defaults.
    defaults: dict = field(default_factory=dict)
    # Arguments whose last dimension the op only carries through to its results.
    columns: list = field(default_factory=list)
    # How many times each result may be rounded otherwise than TensorFlow rounds it.
    roundings: int = 0


def distinct_runs(keys):
    """Cuts a sequence into slices within which no key repeats."""
    start = 0
    for position, key in enumerate(keys):
        if key in keys[start:position]:
            yield slice(start, position)
            start = position
    yield slice(start, len(keys))


def in_order(run, op, args, rows_name, nd=False):
    """Applies repeated indices one after another, where TensorFlow leaves the order open."""
    at_once = run(op, args)
    indices, rows = args["indices"], args[rows_name]
    if indices.size == 0:
        return at_once
    outer = indices.shape[:-1] if nd else indices.shape
    indices = indices.reshape(-1, *indices.shape[len(outer) :])
    parts = list(distinct_runs(indices.tolist()))
    if len(parts) == 1:
        return at_once
    if rows.ndim:
        rows = rows.reshape(len(indices), *rows.shape[len(outer) :])
    state = {}
    for part in parts:
        piece = {"indices": indices[part], rows_name: np.array(rows[part] if rows.ndim else rows)}
        state = run(op, args | state | piece)
    return state
