"""Several servers. Row r of a table is on server r mod N; anything replicated is whole on each."""

import math
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensord import _routing, _shard_checks
from tensord._backend import (
    Backend,
    assign_arguments,
    describe_request,
    names_in,
    put_target,
    variable_name,
)
from tensord._connection import Connection, Request
from tensord._decode import Converters, Document, convert, handle_maker, read_json, read_results
from tensord._encode import encode_batch, encode_call, encode_put, plain_request, variable_target
from tensord._endpoint import Settings
from tensord._handles import StoredList, Variable
from tensord._indexing import WHOLE, as_slice, slice_arguments
from tensord._layout import Layout, PartlyApplied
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


class Shards(Backend):
    def __init__(self, urls: Sequence[str], settings: Settings) -> None:
        super().__init__(urls, settings)
        if len({server.url for server in self.servers}) < len(urls):
            raise ShardMismatch(f"a server is listed twice in {', '.join(urls)}")

    def call(self, op: Op, arguments: Arguments) -> Any:
        return self.refreshing(lambda: self._prepare(op, arguments), names_in([(op, arguments)]))

    def call_with_layout(self, op: str, **arguments: Any) -> Any:
        return self._prepare(OPS[op], arguments)()

    def _prepare(self, op: Op, arguments: Arguments) -> Callable[[], Any]:
        calls, join = self._plan(op, arguments)
        if join is first and not op.writes and arguments.get("store_as") is None:
            return lambda: Backend.call(self, op, arguments)
        return lambda: join(self._run(enumerate([encode_call(*call) for call in calls])))

    def call_batch(self, calls: Sequence[Call], converters: Converters) -> list[Any]:
        return self.refreshing(lambda: self._prepare_batch(calls, converters), names_in(calls))

    def _prepare_batch(
        self, calls: Sequence[Call], converters: Converters
    ) -> Callable[[], list[Any]]:
        plans = []
        stored: set[str] = set()
        for position, (op, arguments) in enumerate(calls):
            try:
                plans.append(self._plan(op, arguments, stored))
            except (InvalidArgument, NotFound) as error:
                raise type(error)(f"ops[{position}]: {error}") from None
            if arguments.get("store_as"):
                stored.add(arguments["store_as"])

        def send() -> list[Any]:
            by_server = zip(*(plan.calls for plan in plans), strict=True)
            by_op = zip(*self._run(enumerate(map(encode_batch, by_server))), strict=True)
            joined = (plan.join(results) for plan, results in zip(plans, by_op, strict=True))
            return list(convert(enumerate(joined), converters))

        return send

    def _run(self, requests: Iterable[tuple[int, tuple[Request, list[Array]]]]) -> list[Any]:
        """Takes each request with the index of its server."""
        exchanges = [(self.servers[index], *request) for index, request in requests]
        accepted = False

        def read(connection: Connection) -> Any:
            nonlocal accepted
            accepted = True
            return read_results(self, connection)

        try:
            return exchange_all(exchanges, read)
        except ShardMismatch as error:
            if not (accepted and exchanges[0][1].writes):
                raise
            raise PartlyApplied(
                f"{error}. A table was replaced on only some servers, so this write was not sent "
                "again. Once the replacement has finished, repeat the write if the new table "
                'needs it; if it never finishes, create the table again with if_exists="replace"'
            ) from None

    def _plan(self, op: Op, arguments: Arguments, stored: Container[str] = ()) -> Plan:
        """`stored` names what earlier ops of the batch will have made, which is replicated."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        _refuse_etags(arguments.get("if_match") is not None)
        sharded = {}
        for argument, value in arguments.items():
            if isinstance(value, Layout):
                layout: Layout | None = value
            elif (name := variable_name(op, argument, value)) is None or name in stored:
                continue
            else:
                layout = self.layout(value)
            if layout and layout.servers:
                sharded[argument] = layout
        if sharded:
            return _routing.plan(op, arguments, sharded, len(self.servers))
        if "store_as" in arguments:
            self._layouts.pop(arguments["store_as"], None)
        return Plan([(op, arguments)] * len(self.servers), first)

    def handle(self, description: Document) -> Variable | StoredList:
        handle = handle_maker(description)(self, description["version"])
        self._remember(handle)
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
        self._layouts.pop(name, None)
        if not any(self._ask_each(plain_request("DELETE", variable_target(name)))):
            raise NotFound(f"there is no variable named {name!r} on any of the servers")

    def etag(self, name: str) -> str:
        raise _no_etags()

    def read_with_etag(self, name: str) -> tuple[Array | TensorList, str]:
        raise _no_etags()

    def read(self, name: str) -> Array | TensorList:
        def prepare() -> Callable[[], Array | TensorList]:
            layout = self.layout(name)
            if layout and layout.servers:
                return partial(self.read_slices, layout, [WHOLE] * len(layout.shape))
            return partial(Backend.read, self, name)

        self.attach(name)  # checks that every server has it
        return self.refreshing(prepare, [name])

    def read_slices(self, layout: Layout, slices: list[slice]) -> Array:
        if not layout.servers:
            return super().read_slices(layout, slices)
        shape = [len(range(size)[part]) for size, part in zip(layout.shape, slices, strict=True)]
        parts = list(self._deal_slices(layout, slices))
        op = OPS["StridedSlice"]
        results = self._run(
            (index, encode_call(op, {"input": layout.references[index], **slice_arguments(own)}))
            for index, own, _ in parts
        )
        output = np.empty(shape, layout.dtype)
        for _, _, place in reversed(parts):
            output[place] = results.pop()
        return output

    def write_slices(self, layout: Layout, slices: list[slice], value: Array) -> None:
        if not layout.servers:
            return super().write_slices(layout, slices, value)
        requests = []
        for index, own, place in self._deal_slices(layout, slices):
            arguments = {"ref": layout.references[index], **assign_arguments(own, value[place])}
            requests.append((index, encode_call(OPS["StridedSliceAssign"], arguments)))
        self._run(requests)
        return None

    def _deal_slices(
        self, layout: Layout, slices: list[slice]
    ) -> Iterator[tuple[int, list[slice], slice]]:
        """For each server with rows in the slices: its index, its slices, and those rows' place."""
        count = len(self.servers)
        rows = range(layout.shape[0])[slices[0]]
        if not rows:  # one server is still asked, since the table may have grown
            yield 0, [slice(0, 0), *slices[1:]], WHOLE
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
