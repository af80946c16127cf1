"""Random shapes, values and indices, leaning to the ones that go wrong."""

import math
import random

import ml_dtypes
import numpy as np
from support import FLOATS, INTEGERS

NUMBERS = FLOATS + INTEGERS

# One either side of the 4, 8, 16, 32 and 64 lanes of a vector register.
TAIL_WIDTHS = [5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65]
# Enough for work that is done in strips or batches to take several.
LONG = 2101


class Draw(random.Random):
    def __init__(self, seed, number):
        super().__init__(f"{seed}/{number}")
        self.arrays = np.random.default_rng([seed, number])

    def chance(self, probability):
        return self.random() < probability

    def flags(self, *names):
        """Each is true, false or left to its default."""
        return {name: self.chance(0.6) for name in names if self.chance(0.6)}

    def shape(self, lowest_rank, highest_rank, empty=0.0):
        rank = self.randint(lowest_rank, highest_rank)
        largest = 4 if rank < 3 else 3 if rank < 5 else 2
        return tuple(0 if self.chance(empty) else self.randint(1, largest) for _ in range(rank))

    def row_shape(self):
        if self.chance(0.01):
            return (LONG,)
        return (self.choice(TAIL_WIDTHS),) if self.chance(0.2) else self.shape(0, 2)

    def index_shape(self, lowest_rank, row):
        """Smaller for rows of higher rank, and long only for narrow ones."""
        if math.prod(row) < 4 and self.chance(0.04):
            return (LONG,)
        return self.shape(lowest_rank, max(3 - len(row), lowest_rank), empty=0.08)

    def data(self, dtype, shape):
        """For ops that only move values: anything the dtype can hold."""
        if dtype not in FLOATS or self.chance(0.7):
            return self.operands(dtype, shape)
        limits = ml_dtypes.finfo(dtype)
        extremes = [limits.max, limits.min, limits.tiny, limits.smallest_subnormal, 0.1, -1 / 3]
        return self.sprinkle(self.operands(dtype, shape), extremes)

    def operands(self, dtype, shape):
        """For arithmetic: nothing that leads to subnormals, which TensorFlow flushes to zero."""
        if dtype in FLOATS:
            values = self.reals(dtype, shape, -8, 8)
            extremes = [math.nan, math.inf, -math.inf, 0.0, -0.0]
        elif dtype in INTEGERS:
            limits = np.iinfo(dtype)
            values = self.arrays.integers(max(limits.min, -20), 21, shape, dtype)
            extremes = [limits.min, limits.max, limits.max - 1, limits.max // 2 + 1]
            extremes += [-1] if limits.min else []
        else:
            return self.arrays.integers(0, 2, shape).astype(bool)
        return self.sprinkle(values, extremes) if self.chance(0.3) else values

    def reals(self, dtype, shape, low, high):
        """Mostly short binary fractions, which keep case files small."""
        values = self.arrays.uniform(low, high, shape)
        if values.size > 12 or self.chance(0.8):
            values = np.ceil(values * 8) / 8
        return np.array(values).astype(dtype)

    def sprinkle(self, array, values, share=0.3):
        array = np.array(array)
        for position in range(array.size):
            if self.chance(share):
                array.flat[position] = self.choice(values)
        return array

    def integers(self, values):
        """The given integers, in any dtype that holds them."""
        values = np.array(values, np.int64)
        fitting = [dtype for dtype in INTEGERS if np.all(values.astype(dtype) == values)]
        usual = [dtype for dtype in fitting if dtype.name in ("int32", "int64")]
        return values.astype(self.choice(usual if self.chance(0.6) else fitting))

    def indices(self, shape, limit):
        """Indices in [0, limit), which may repeat."""
        return self.integers(self.arrays.integers(0, max(limit, 1), shape))

    def nd_indices(self, shape, limits, stray=False):
        """Coordinates in the last dimension. Some lie outside `limits` if `stray`."""
        limits = np.array(limits, np.int64)
        values = self.arrays.integers(0, limits, (*shape, len(limits)))
        return self.integers(self.sprinkle(values, [-1, 4, 100], 0.2) if stray else values)
