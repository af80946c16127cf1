"""What clients and handles ask of the servers. This is the version for one; `_shards` has many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tensord._connection import Request
from tensord._decode import Converters, Document, handle_maker, read_json, read_results, read_value
from tensord._encode import (
    encode_batch,
    encode_call,
    encode_put,
    plain_request,
    target_of,
    variable_target,
)
from tensord._endpoint import Settings
from tensord._handles import Handle, StoredList, Variable
from tensord._indexing import slice_arguments, unbroadcast
from tensord._layout import Layout, PartlyApplied
from tensord._op import OPS, Arguments, Call, IfExists, Op
from tensord._ops import Ops
from tensord._safetensors import MEDIA_TYPE
from tensord._server import Server, exchange_all
from tensord._values import Array, TensorList
from tensord.errors import InvalidArgument, NotFound, ShardMismatch

Result = TypeVar("Result")

# The kinds of argument in which a string names a variable.
NAMING_KINDS = frozenset({"tensor", "scalar", "variable", "indices", "integer", "list"})
MAX_LAYOUTS = 100_000
MAX_REFRESHES = 8


class ClientOps(Ops[Array, Variable, Any]):
    """Each method runs its op at once. With `store_as`, it returns a handle."""

    def __init__(self, backend: Backend) -> None:
        self._run = backend.call  # type: ignore[method-assign]


class Backend:
    shows_shards = False  # whether a shard may be used as a table of its own rows

    def __init__(self, urls: Sequence[str], settings: Settings) -> None:
        self.settings = settings
        self.servers = [Server(url, settings) for url in urls]
        # The latest that was seen of each name. A list has None.
        self._layouts: dict[str, Layout | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        urls = [server.url for server in self.servers]
        return type(self), (urls, self.settings.for_pickle(urls))

    @property
    def ops(self) -> ClientOps:
        return ClientOps(self)

    read_results = read_results

    def call(self, op: Op, arguments: Arguments) -> Any:
        request, arrays = encode_call(op, arguments)
        return self.servers[0].exchange(request, arrays, self.read_results)

    def call_with_layout(self, op: str, **arguments: Any) -> Any:
        """For an op that was worked out from a `Layout`, which takes its variable's place."""
        return Backend.call(self, OPS[op], arguments)

    def call_batch(self, calls: Sequence[Call], converters: Converters) -> list[Any]:
        request, arrays = encode_batch(calls)
        results: list[Any] = self.servers[0].exchange(
            request, arrays, lambda connection: read_results(self, connection, converters)
        )
        return results

    def layout(self, variable: Handle[Any] | str) -> Layout | None:
        """The latest that is known of a variable. The servers are asked only if nothing is."""
        name = variable if isinstance(variable, str) else variable.name
        try:
            return self._layouts[name]
        except KeyError:
            # Another client's handle may be for another list of servers.
            if isinstance(variable, Handle) and variable._backend is self:
                return self._remember(variable)
            seen = self.attach(name)
            return self._layouts.get(name) or self._remember(seen)

    def _remember(self, handle: Handle[Any], shard: Document | None = None) -> Layout | None:
        layout = None
        if isinstance(handle, Variable):
            servers = len(self.servers) if handle.sharded else 0
            layout = Layout(handle.name, handle.dtype, handle.shape, servers, shard)
        if len(self._layouts) > MAX_LAYOUTS:
            self._layouts.clear()
        self._layouts[handle.name] = layout
        return layout

    def refreshing(
        self, prepare: Callable[[], Callable[[], Result]], names: Iterable[str]
    ) -> Result:
        """Runs a request that depends on layouts, and starts again if they prove out of date.

        `prepare` works the request out from `layout`, and returns the function that sends it. Its
        complaints may be due to an old layout too, so they count only after a refresh.
        """
        refreshes = 0
        while True:
            try:
                send = prepare()
            except (ValueError, IndexError, OverflowError):
                if refreshes:
                    raise
            else:
                try:
                    return send()
                except ShardMismatch as error:
                    if isinstance(error, PartlyApplied) or refreshes == MAX_REFRESHES:
                        raise
            refreshes += 1
            names = sorted(set(names))
            for name in names:
                try:
                    self.attach(name)
                except NotFound:  # an earlier op of the batch may be about to store it
                    self._layouts.pop(name, None)

    def ask_all(self, request: Request) -> list[Document]:
        return exchange_all([(server, request, ()) for server in self.servers], read_json)

    def listings(self, prefix: str) -> list[list[Document]]:
        """What each server holds."""
        replies = self.ask_all(plain_request("GET", target_of("/v1/variables", {"prefix": prefix})))
        return [reply["variables"] for reply in replies]

    def handles(self, prefix: str) -> list[Variable | StoredList]:
        descriptions = self.listings(prefix)[0]
        for description in descriptions:
            self.check_whole(description["name"], description.get("shard"))
        return [self.handle(description) for description in descriptions]

    def handle(self, description: Document) -> Variable | StoredList:
        shard = description.pop("shard", None)  # seen alone, a shard is a table of its own rows
        handle = handle_maker(description)(self, description["version"])
        self._remember(handle, shard if self.shows_shards else None)
        return handle

    def attach(self, name: str) -> Variable | StoredList:
        description = self._describe(name)
        self.check_whole(description["name"], description.get("shard"))
        return self.handle(description)

    def check_whole(self, name: str, shard: Document | None) -> None:
        """Refuses a table that has been sharded since `connect` checked this one server."""
        check_position(shard, name, 0, [self.servers[0].url])

    def variable(self, name: str) -> Variable:
        handle = self.attach(name)
        if not isinstance(handle, Variable):
            raise InvalidArgument(f"{name} is a list, expected a tensor")
        return handle

    def etag(self, name: str) -> str:
        return str(self._describe(name)["etag"])

    def _describe(self, name: str) -> Document:
        return self.servers[0].exchange(describe_request(name), (), read_json)

    def create(
        self, name: str, fields: Arguments, if_exists: IfExists, if_match: str | None, split: bool
    ) -> Variable | StoredList:
        request, arrays = encode_put(put_target(name, if_exists), fields, if_match)
        return self.handle(self.servers[0].exchange(request, arrays, read_json))

    def delete(self, name: str, if_match: str | None) -> None:
        self.ask_all(plain_request("DELETE", variable_target(name), if_match=if_match))

    def read(self, name: str) -> Array | TensorList:
        return self.servers[0].exchange(self._read_request(name), (), read_value)[0]

    def read_with_etag(self, name: str) -> tuple[Array | TensorList, str]:
        return self.servers[0].exchange(self._read_request(name), (), read_value)

    def _read_request(self, name: str) -> Request:
        # "0/1" is the server's way to say a whole variable.
        target = variable_target(name, {"shard": None if self.shows_shards else "0/1"})
        return plain_request("GET", target, accept=MEDIA_TYPE)

    def read_slices(self, layout: Layout, slices: list[slice]) -> Array:
        output: Array = self.call_with_layout(
            "StridedSlice", input=layout, **slice_arguments(slices)
        )
        return output

    def write_slices(self, layout: Layout, slices: list[slice], value: Array) -> None:
        """`value` has the shape of the slices."""
        self.call_with_layout("StridedSliceAssign", ref=layout, **assign_arguments(slices, value))


def variable_name(op: Op, argument: str, value: Any) -> str | None:
    """The name of the stored variable that an argument stands for, if it stands for one."""
    if isinstance(value, Handle):
        return value.name
    return value if isinstance(value, str) and op.kinds.get(argument) in NAMING_KINDS else None


def names_in(calls: Sequence[Call]) -> Iterator[str]:
    for op, arguments in calls:
        yield from filter(None, (variable_name(op, *item) for item in arguments.items()))


def check_position(shard: Document | None, what: str, position: int, urls: Sequence[str]) -> None:
    """Refuses a shard of `what` that belongs elsewhere than at `position` of these servers."""
    if shard and (shard["index"], shard["count"]) != (position, len(urls)):
        raise ShardMismatch(
            f"{urls[position]} holds shard {shard['index']} of {shard['count']} of {what}, but is "
            f"at position {position} in a list of {len(urls)}: connect to all of the table's "
            "servers, in their first order"
        )


def assign_arguments(slices: list[slice], value: Array) -> Arguments:
    return {"value": unbroadcast(value), "broadcast": True, **slice_arguments(slices)}


def describe_request(name: str) -> Request:
    return plain_request("GET", variable_target(name, {"return": "none"}))


def put_target(name: str, if_exists: IfExists) -> str:
    return variable_target(name, {"return": "none", "if_exists": if_exists})
