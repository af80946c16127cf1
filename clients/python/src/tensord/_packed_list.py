"""A list's elements as two flat arrays, `runs` and `data`, which is how a long list travels.

For each run of elements with one shape, `runs` has their count, their rank and their dimensions.
A rank of -1 means that they are unset.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensord._values import Array, DType

UNSET = -1
# A longer list is sent packed. Each element of a shorter one is sent from where it lies.
LONGEST_UNPACKED = 1000


def pack(elements: Sequence[Array | None], dtype: DType) -> dict[str, Array]:
    runs: list[int] = []
    shapes = (None if element is None else element.shape for element in elements)
    for shape, run in itertools.groupby(shapes):
        count = sum(1 for _ in run)
        runs += (count, UNSET) if shape is None else (count, len(shape), *shape)
    data = bytearray()
    for element in elements:
        if element is not None:
            data += element.tobytes()
    return {"runs": np.array(runs, np.int64), "data": np.frombuffer(data, dtype)}


def unpack(runs: Array, data: Array) -> list[Array | None]:
    """The elements, each of which owns its memory."""
    elements: list[Array | None] = []
    numbers, end = iter(runs.tolist()), 0
    for count, rank in zip(numbers, numbers, strict=True):
        if rank == UNSET:
            elements += itertools.repeat(None, count)
            continue
        shape = tuple(itertools.islice(numbers, rank))
        start, end = end, end + count * math.prod(shape)
        elements += map(np.array, data[start:end].reshape(count, *shape))
    return elements
