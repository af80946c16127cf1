"""Several ops in one request."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from tensord._backend import Backend
from tensord._handles import Variable
from tensord._op import Arguments, Call, Op
from tensord._ops import Ops
from tensord._values import Array

Result = TypeVar("Result")
Converted = TypeVar("Converted")


class Pending(Generic[Result]):
    """The result of an op in a batch."""

    __slots__ = ("_batch", "_position")

    def __init__(self, batch: Batch, position: int) -> None:
        self._batch = batch
        self._position = position

    def result(self) -> Result:
        """What the op would have returned alone. It is there once the batch has run."""
        return cast(Result, self._batch.results[self._position])


def on_arrival(
    pending: Pending[Array], convert: Callable[[Array], Converted]
) -> Pending[Converted]:
    """Converts the array while it is still in the cache, and the server is sending later ones.

    If the request is sent again, `convert` is called again.
    """
    pending._batch._converters[pending._position] = convert
    return cast(Pending[Converted], pending)


class Batch(Ops[Pending[Array], Pending[Variable], Pending[Any]]):
    """Collects ops, and runs them in order as one isolated, all-or-nothing request to each server.

    It runs at the end of its `with` block, unless that raises, or on `run()`. Arrays are not
    copied, so leave them unchanged until then.
    """

    __slots__ = ("_backend", "_calls", "_converters", "_results")

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._calls: list[Call] | None = []
        self._converters: dict[int, Callable[[Array], Any]] = {}
        self._results: list[Any] | None = None

    @property
    def ops(self) -> Batch:
        """The batch itself, so that code can take either a client or a batch."""
        return self

    @property
    def results(self) -> list[Any]:
        """The result of each op, in order."""
        if self._results is None:
            raise RuntimeError("the batch has no results: it has not run yet, or it failed")
        return self._results

    def _run(self, op: Op, arguments: Arguments) -> Pending[Any]:
        calls = self._calls
        if calls is None:
            raise RuntimeError("the batch has already been sent: start another")
        calls.append((op, arguments))
        return Pending(self, len(calls) - 1)

    def run(self) -> list[Any]:
        """Sends the batch, unless that has been done, and returns `results`."""
        calls, self._calls = self._calls, None
        if calls is None:
            return self.results
        results = self._results = self._backend.call_batch(calls, self._converters) if calls else []
        return results

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is None and self._calls is not None:
            self.run()
