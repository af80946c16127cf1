"""Several servers. Row r of a table is on server r mod N; anything replicated is whole on each."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensord import _routing, _shard_checks
from tensord._backend import VARIABLES, Backend, assign_arguments, describe_request, put_target
from tensord._connection import Request
from tensord._decode import Converters, Document, convert, handle_maker, read_json
from tensord._encode import encode_batch, encode_call, encode_put, plain_request, target_of
from tensord._endpoint import Settings
from tensord._handles import Handle, StoredList, Variable
from tensord._indexing import WHOLE, as_slice, slice_arguments
from tensord._op import OPS, Arguments, Call, IfExists, Op
from tensord._routing import Plan, first
from tensord._server import exchange_all
from tensord._values import Array, TensorList
from tensord.errors import (
    AlreadyExists,
    InvalidArgument,
    NotFound,
    ShardMismatch,
    UnsupportedOnShards,
)

# The kinds of argument in which a string names a variable.
NAMING_KINDS = frozenset({"tensor", "scalar", "variable", "indices", "integer", "list"})
MAX_KNOWN = 100_000


class Shards(Backend):
    def __init__(self, urls: Sequence[str], settings: Settings) -> None:
        super().__init__(urls, settings)
        if len({server.url for server in self.servers}) < len(urls):
            raise ShardMismatch(f"a server is listed twice in {', '.join(urls)}")
        # For ops that are given names, not handles.
        self._known: dict[str, Variable | StoredList] = {}

    def call(self, op: Op, arguments: Arguments) -> Any:
        calls, join = self._plan(op, arguments)
        if join is first and not op.writes and arguments.get("store_as") is None:
            return super().call(op, arguments)
        return join(self._run([encode_call(*call) for call in calls]))

    def call_batch(self, calls: Sequence[Call], converters: Converters) -> list[Any]:
        plans = []
        stored: set[str] = set()
        for position, (op, arguments) in enumerate(calls):
            try:
                plans.append(self._plan(op, arguments, stored))
            except (InvalidArgument, NotFound) as error:
                raise type(error)(f"ops[{position}]: {error}") from None
            if arguments.get("store_as"):
                stored.add(arguments["store_as"])
        by_server = zip(*(plan.calls for plan in plans), strict=True)
        by_op = zip(*self._run([encode_batch(own) for own in by_server]), strict=True)
        joined = (plan.join(results) for plan, results in zip(plans, by_op, strict=True))
        return list(convert(enumerate(joined), converters))

    def _run(self, requests: Sequence[tuple[Request, list[Array]]]) -> list[Any]:
        pairs = zip(self.servers, requests, strict=True)
        return exchange_all([(server, *request) for server, request in pairs], self.read_results)

    def _plan(self, op: Op, arguments: Arguments, stored: Any = ()) -> Plan:
        """`stored` names what earlier ops of the batch will have made, which is replicated."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        _refuse_etags(arguments.get("if_match") is not None)
        sharded = {}
        for name, value in arguments.items():
            if isinstance(value, Handle) and value._backend is not self:
                value = value.name  # its client may have another list of servers
            if (
                isinstance(value, str)
                and op.kinds.get(name) in NAMING_KINDS
                and value not in stored
            ):
                value = self._known[value] if value in self._known else self.attach(value)
            if isinstance(value, Variable) and value.sharded:
                sharded[name] = value
        if sharded:
            return _routing.plan(op, arguments, sharded, len(self.servers))
        if "store_as" in arguments:
            self._known.pop(arguments["store_as"], None)
        return Plan([(op, arguments)] * len(self.servers), first)

    def handle(self, description: Document) -> Variable | StoredList:
        if len(self._known) > MAX_KNOWN:
            self._known.clear()
        handle = handle_maker(description)(self, description["version"])
        self._known[handle.name] = handle
        return handle

    def _newest(self, parts: list[Document]) -> Variable | StoredList:
        return self.handle(max(parts, key=lambda part: part["version"]))

    def handles(self, prefix: str) -> list[Variable | StoredList]:
        return [self._newest(parts) for parts in _shard_checks.survey(self, prefix).values()]

    def attach(self, name: str) -> Variable | StoredList:
        parts = self._parts(name)
        if not parts:
            raise NotFound(f"there is no variable named {name!r} on any of the servers")
        return self._newest(parts)

    def _parts(self, name: str) -> list[Document]:
        """What every server says of `name`, checked; or nothing, if none has it."""
        return _shard_checks.settle(self, lambda: {name: self._ask_each(describe_request(name))})[
            name
        ]

    def _ask_each(self, request: Request) -> list[Document | None]:
        exchanges = [(server, request, ()) for server in self.servers]
        return exchange_all(exchanges, read_json, missing_ok=True)

    def create(
        self, name: str, fields: Arguments, if_exists: IfExists, if_match: str | None, split: bool
    ) -> Variable | StoredList:
        _refuse_etags(if_match is not None)
        # "keep" looks too: given a wrong list of servers, it would add stray shards to a table.
        existing = [] if if_exists == "replace" else self._parts(name)
        if existing and if_exists == "fail":
            raise AlreadyExists(f"{name} already exists; if_exists can keep or replace it")
        initializer = fields.get("initializer", {})
        is_random = initializer.get("type") not in (None, "zeros", "constant")
        if is_random and initializer.get("seed") is None:
            seed = int.from_bytes(os.urandom(6), "little")  # replicas must agree
            fields = fields | {"initializer": initializer | {"seed": seed}}
        target = put_target(name, if_exists)
        exchanges = [
            (server, *encode_put(target, self._own_fields(fields, index) if split else fields))
            for index, server in enumerate(self.servers)
        ]
        exchange_all(exchanges, read_json)
        return self.attach(name)

    def _own_fields(self, fields: Arguments, index: int) -> Arguments:
        data, count = fields.get("data"), len(self.servers)
        shape = fields["shape"] if data is None else getattr(data, "shape", ())
        if not shape:
            return fields
        shard = {"shard": {"index": index, "count": count, "shape": shape}}
        if data is not None:
            return shard | {"data": data[index::count]}
        return fields | shard | {"shape": [len(range(index, shape[0], count)), *shape[1:]]}

    def delete(self, name: str, if_match: str | None) -> None:
        _refuse_etags(if_match is not None)
        self._known.pop(name, None)
        if not any(self._ask_each(plain_request("DELETE", target_of(VARIABLES, name)))):
            raise NotFound(f"there is no variable named {name!r} on any of the servers")

    def etag(self, name: str) -> str:
        raise _no_etags()

    def read_with_etag(self, name: str) -> tuple[Array | TensorList, str]:
        raise _no_etags()

    def read(self, name: str) -> Array | TensorList:
        handle = self.attach(name)
        if isinstance(handle, Variable) and handle.sharded:
            return self.read_slices(handle, [WHOLE] * handle.ndim)
        return super().read(name)

    def read_slices(self, variable: Variable, slices: list[slice]) -> Array:
        if not variable.sharded:
            return super().read_slices(variable, slices)
        shape = [len(range(size)[part]) for size, part in zip(variable.shape, slices, strict=True)]
        parts = list(self._deal_slices(variable, slices))
        op = OPS["StridedSlice"]
        exchanges = [
            (self.servers[index], *encode_call(op, {"input": variable, **slice_arguments(own)}))
            for index, own, _ in parts
        ]
        output = np.empty(shape, variable.dtype)
        results: list[Any] = exchange_all(exchanges, self.read_results)
        for _, _, place in reversed(parts):
            output[place] = results.pop()
        return output

    def write_slices(self, variable: Variable, slices: list[slice], value: Array) -> None:
        if not variable.sharded:
            return super().write_slices(variable, slices, value)
        op = OPS["StridedSliceAssign"]
        exchanges = [
            (self.servers[index], *encode_call(op, assign_arguments(variable, own, value[place])))
            for index, own, place in self._deal_slices(variable, slices)
        ]
        exchange_all(exchanges, self.read_results)
        return None

    def _deal_slices(
        self, variable: Variable, slices: list[slice]
    ) -> Iterator[tuple[int, list[slice], slice]]:
        """For each server with rows in the slices: its index, its slices, and those rows' place."""
        count = len(self.servers)
        rows = range(variable.shape[0])[slices[0]]
        period = count // math.gcd(rows.step, count)
        for start in range(min(period, len(rows))):
            own = rows[start::period]
            begin, step = own[0] // count, own.step // count
            local = as_slice(range(begin, begin + step * len(own), step))
            yield own[0] % count, [local, *slices[1:]], slice(start, None, period)


def _no_etags() -> UnsupportedOnShards:
    return UnsupportedOnShards("ETags and if_match belong to one server, and do not work on shards")


def _refuse_etags(given: bool) -> None:
    if given:
        raise _no_etags()
