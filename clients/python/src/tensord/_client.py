"""`connect`, and the client that it returns."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, get_args, overload

from numpy.typing import ArrayLike, DTypeLike

from tensord import _shard_checks, _tokens, _transfer
from tensord._backend import Backend
from tensord._batch import Batch
from tensord._encode import plain_request
from tensord._endpoint import Settings
from tensord._environment import token_or_default
from tensord._handles import Handle, StoredList, Variable
from tensord._lone_shard import LoneShard
from tensord._op import Arguments, IfExists
from tensord._progress import Progress
from tensord._shards import Shards
from tensord._values import TensorList, as_array, as_dtype, as_tied, is_literal
from tensord.errors import InvalidArgument, NotFound


def connect(
    url: str | Sequence[str] = "http://127.0.0.1:8470",
    *,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    timeout: float = 300.0,
    retry_timeout: float = 120.0,
    wait: float = 5.0,
    check_shards: bool = True,
) -> Client:
    """Connects to a server, or to a list of them over which each table is sharded by row.

    Args:
        url: With N of them, row r of a table lives on server r mod N. One string may hold several,
            separated by commas.
        token: The servers' bearer token. Defaults to $TENSORD_TOKEN.
        ca_file: The certificates to trust for https, in place of the system's.
        timeout: Seconds of silence after which a connection counts as lost.
        retry_timeout: Seconds for which a lost connection or a 503 is retried.
        wait: Seconds to wait for servers that are not listening yet, and for a table that another
            client is creating to reach all of its shards.
        check_shards: Whether to refuse URLs that disagree with any table on the servers. Turn it
            off to repair them, or to see one shard as a table of its own.
    """
    urls = [part.strip() for part in url.split(",")] if isinstance(url, str) else list(url)
    if not urls:
        raise InvalidArgument("url is an empty list, expected at least one server")
    settings = Settings(token_or_default(token), ca_file, timeout, retry_timeout, wait)
    kind = Shards if len(urls) > 1 else Backend if check_shards else LoneShard
    backend = kind(urls, settings)
    for server in backend.servers:
        if settings.token:
            _tokens.remember(server.url, settings.token, overrides=True)
        server.await_listening(min(wait, retry_timeout))
    if check_shards:
        _shard_checks.check_servers(backend)
    return Client(backend)


class Client:
    """Made by `connect`. It can be shared by threads, inherited through fork, and pickled."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.ops = backend.ops

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._backend,)

    @property
    def urls(self) -> list[str]:
        return [server.url for server in self._backend.servers]

    def batch(self) -> Batch:
        """Starts a batch: several ops in one round trip, applied all or not at all."""
        return Batch(self._backend)

    @overload
    def create(
        self,
        name: str,
        data: TensorList,
        *,
        if_exists: IfExists = "fail",
        if_match: str | None = None,
    ) -> StoredList: ...

    @overload
    def create(
        self,
        name: str,
        data: ArrayLike | None = None,
        *,
        shape: Sequence[int] | int | None = None,
        dtype: DTypeLike | None = None,
        initializer: Mapping[str, Any] | str | None = None,
        if_exists: IfExists = "fail",
        if_match: str | None = None,
        replicated: bool = False,
    ) -> Variable: ...

    def create(
        self,
        name: str,
        data: TensorList | ArrayLike | None = None,
        *,
        shape: Sequence[int] | int | None = None,
        dtype: DTypeLike | None = None,
        initializer: Mapping[str, Any] | str | None = None,
        if_exists: IfExists = "fail",
        if_match: str | None = None,
        replicated: bool = False,
    ) -> Variable | StoredList:
        """Stores `data`, or has the server fill a tensor of `shape`.

        Args:
            dtype: Converts `data`. Defaults to that of `data` in NumPy, or else to float32.
            initializer: Such as {"type": "normal", "stddev": 0.1, "seed": 1}, or just the type.
                Defaults to zeros.
            if_exists: "keep" attaches to a variable of the same dtype and shape, and "replace"
                overwrites any.
            if_match: Replaces the variable only if it still has this ETag.
            replicated: On several servers, keeps it whole on each, as scalars and lists are.
        """
        _check_if_exists(if_exists)
        if if_match is not None and if_exists == "fail":
            if_exists = "replace"  # what matches must exist
        if data is None:
            fields = _initializer_fields(shape, dtype, initializer)
        elif initializer is not None:
            raise InvalidArgument("give either data or an initializer, not both")
        else:
            fields = {"data": _converted(data, shape, dtype)}
        return self._backend.create(name, fields, if_exists, if_match, not replicated)

    def variable(self, name: str) -> Variable:
        """A handle to a stored tensor."""
        return self._backend.variable(name)

    def stored_list(self, name: str) -> StoredList:
        """A handle to a stored list."""
        handle = self[name]
        if not isinstance(handle, StoredList):
            raise InvalidArgument(f"{name} is a tensor, expected a list")
        return handle

    def __getitem__(self, name: str) -> Variable | StoredList:
        return self._backend.attach(name)

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except NotFound:
            return False
        return True

    __iter__ = None  # or Python would iterate by indexing with integers

    def variables(self, prefix: str = "") -> list[Variable | StoredList]:
        """Handles to everything whose name starts with `prefix`, sorted by name."""
        return self._backend.handles(prefix)

    def delete(
        self, name: str | Handle[Any], *, missing_ok: bool = False, if_match: str | None = None
    ) -> None:
        try:
            self._backend.delete(name if isinstance(name, str) else name.name, if_match)
        except NotFound:
            if not missing_ok:
                raise

    def export(
        self, path: str | os.PathLike[str], *, prefix: str = "", progress: Progress = False
    ) -> None:
        """Streams everything whose name starts with `prefix` into a safetensors file.

        Tables are written whole, however they are sharded. `path` is replaced only by a complete
        file, and a `prefix` that matches nothing raises NotFound. `progress` is True for a bar, or
        a function of the bytes done and their total.
        """
        _transfer.export(self._backend, path, prefix, progress)

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        if_exists: IfExists = "fail",
        progress: Progress = False,
    ) -> list[Variable | StoredList]:
        """Streams a safetensors file to the servers, and returns handles to what it held."""
        _check_if_exists(if_exists)
        return _transfer.load(self._backend, path, if_exists, progress)

    def snapshot(self) -> None:
        """Returns once every server has a snapshot on disk."""
        self._backend.ask_all(plain_request("POST", "/v1/snapshot"))

    def close(self) -> None:
        """Closes the idle connections. A later call would open new ones."""
        for server in self._backend.servers:
            server.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensord.Client {', '.join(self.urls)}>"


def _check_if_exists(if_exists: IfExists) -> None:
    """The server would refuse it too, but only after the upload."""
    if if_exists not in get_args(IfExists):
        raise InvalidArgument(f"if_exists is {if_exists!r}, expected fail, keep or replace")


def _sizes(shape: Any) -> list[int]:
    try:
        sizes = [operator.index(size) for size in (shape if hasattr(shape, "__len__") else [shape])]
        if all(size >= 0 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise InvalidArgument(f"shape is {shape!r}, expected integers of 0 or more")


def _initializer_fields(
    shape: Any, dtype: DTypeLike | None, initializer: Mapping[str, Any] | str | None
) -> Arguments:
    if shape is None:
        raise InvalidArgument("give either data or a shape")
    if initializer is None or isinstance(initializer, str):
        initializer = {"type": initializer or "zeros"}
    return {
        "dtype": as_dtype("float32" if dtype is None else dtype),
        "shape": _sizes(shape),
        "initializer": dict(initializer),
    }


def _converted(data: Any, shape: Any, dtype: DTypeLike | None) -> Any:
    if isinstance(data, TensorList):
        if shape is not None or dtype is not None:
            raise InvalidArgument("a list has its own element_shape and element_dtype")
        return data
    if dtype is None:
        array = as_array(data, "data")
    elif is_literal(data):
        array = as_tied(data, as_dtype(dtype), "data")
    else:
        array = as_array(data, "data").astype(as_dtype(dtype), copy=False)
    if shape is not None and list(array.shape) != _sizes(shape):
        raise InvalidArgument(f"data has shape {list(array.shape)}, expected {_sizes(shape)}")
    return array
