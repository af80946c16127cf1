"""Variables as NumPy would keep them. A write gives the new version, and a read gives a digest.

Each kind has `contents`, which is what `digest_of_export` gives for it.
"""

import zlib

import numpy as np

WIDTH = 64
RATE = np.float32(0.05)
_WEIGHTS = np.random.default_rng(0).integers(1 << 63, size=WIDTH // 2, dtype=np.uint64) * 2 + 1


def digest(array):
    """Short arrays stay readable in a failure's message."""
    return array.tolist() if array.size <= 4 else f"crc {zlib.crc32(array):08x}"


def hash_rows(rows):
    """One number for each row, so that a read can be compared with many states cheaply."""
    return np.einsum("ij,j", rows.view(np.uint64), _WEIGHTS)


class Versioned:
    version = 1

    def next_version(self):
        self.version += 1
        return self.version

    @staticmethod
    def digest_of_export(name, tensors):
        return digest(tensors[name]) if name in tensors else None


class Table(Versioned):
    """A table of float32 rows, and its Adagrad state in NAME/accum."""

    def __init__(self, rows, accum):
        self.rows, self.accum = rows, accum
        self.row_hashes, self.accum_hashes = hash_rows(rows), hash_rows(accum)

    def push(self, ids, grad):
        """The ids are distinct."""
        accum = self.accum[ids] = self.accum[ids] + grad * grad
        rows = self.rows[ids] = self.rows[ids] - grad * RATE / np.sqrt(accum)
        self.row_hashes[ids], self.accum_hashes[ids] = hash_rows(rows), hash_rows(accum)
        return self.next_version()

    def pull(self, ids):
        return digest(self.row_hashes[ids])

    def pull_accum(self, ids):
        return digest(self.accum_hashes[ids])

    def contents(self):
        return digest(self.row_hashes), digest(self.accum_hashes)

    @staticmethod
    def digest_of_export(name, tensors):
        return tuple(digest(hash_rows(tensors[key])) for key in (name, f"{name}/accum"))


class Counters(Versioned):
    """A vector of int64."""

    def __init__(self, size):
        self.values = np.zeros(size, np.int64)

    def add(self, ids, amount):
        np.add.at(self.values, ids, amount)
        return self.next_version()

    def reset(self):
        self.values[:] = 0
        return self.next_version()

    def contents(self):
        return digest(self.values)


class Stack(Versioned):
    """A list of int64 vectors."""

    def __init__(self):
        self.elements = []

    def append(self, value, size):
        self.elements.append(np.full(size, value, np.int64))
        return self.next_version()

    def pop(self):
        return (self.next_version(), digest(self.elements.pop())) if self.elements else "empty"

    def length(self):
        return len(self.elements)

    def contents(self):
        return digest(np.concatenate([np.empty(0, np.int64), *self.elements]))


class Name(Versioned):
    """A name under which an int64 vector comes and goes."""

    value = None

    def create(self, value, size):
        if self.exists():
            return "taken"
        self.version = 0
        return self.replace(value, size)

    def replace(self, value, size):
        self.value = digest(np.full(size, value, np.int64))
        return self.next_version()

    def delete(self):
        self.value = None

    def exists(self):
        return self.value is not None

    def contents(self):
        return self.value
