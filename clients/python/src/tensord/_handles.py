"""Handles: names on the server, with what is needed to use them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from numpy.typing import ArrayLike, DTypeLike

from tensord import _indexing
from tensord._values import Array, DType, Shape, TensorList

if TYPE_CHECKING:
    from tensord._backend import Backend

Value = TypeVar("Value")


class Handle(Generic[Value]):
    """Holds no data. It can be shared by threads, and pickled along with its client.

    `version_seen` is the version in the reply that this handle came from.
    """

    __slots__ = ("_backend", "name", "version_seen")
    _backend: Backend
    name: str
    version_seen: int

    @property
    def version(self) -> int:
        """The version now, asked of the server. Of shards, the highest."""
        return self._backend.attach(self.name).version_seen

    @property
    def etag(self) -> str:
        """The ETag now, asked of the server, for `if_match`."""
        return self._backend.etag(self.name)

    def read(self) -> Value:
        """The whole value."""
        return cast(Value, self._backend.read(self.name))

    def read_with_etag(self) -> tuple[Value, str]:
        """The whole value, and the ETag that it had."""
        return cast(tuple[Value, str], self._backend.read_with_etag(self.name))

    def delete(self, *, if_match: str | None = None) -> None:
        self._backend.delete(self.name, if_match)


class Variable(Handle[Array]):
    """A stored tensor. Index it as a NumPy array to read or write a part of it.

    `dtype` and `shape` are as of when the handle was made; `shape` is that of the whole table,
    however it is sharded.
    """

    __slots__ = ("dtype", "shape", "sharded")

    def __init__(
        self, backend: Backend, name: str, version: int, dtype: DType, shape: Shape, sharded: bool
    ) -> None:
        self._backend = backend
        self.name = name
        self.version_seen = version
        self.dtype = dtype
        self.shape = shape
        self.sharded = sharded

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, index: Any) -> Any:
        return _indexing.read(self._backend, self, index)

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        _indexing.write(self._backend, self, index, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar and has no len()")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        yield from self.read()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"{self.name} is on a server, so reading it is a copy")
        return self.read() if dtype is None else self.read().astype(dtype, copy=False)

    def __repr__(self) -> str:
        where = ", sharded" if self.sharded else ""
        return f"<tensord.Variable {self.name!r}: {self.dtype}{list(self.shape)}{where}>"


class StoredList(Handle[TensorList]):
    """A stored list. The list ops change it in place."""

    __slots__ = ("element_dtype", "element_shape")

    def __init__(
        self, backend: Backend, name: str, version: int, dtype: DType, shape: Shape | int
    ) -> None:
        self._backend = backend
        self.name = name
        self.version_seen = version
        self.element_dtype = dtype
        self.element_shape = shape

    def __len__(self) -> int:
        return int(self._backend.ops.TensorListLength(input_handle=self))

    def __iter__(self) -> Iterator[Array | None]:
        return iter(self.read().elements)

    def __repr__(self) -> str:
        return f"<tensord.StoredList {self.name!r}: {self.element_dtype}, {self.element_shape}>"
