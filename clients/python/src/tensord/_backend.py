"""What clients and handles ask of the servers. This is the version for one; `_shards` has many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensord._connection import Request
from tensord._decode import Converters, Document, handle_maker, read_json, read_results, read_value
from tensord._encode import encode_batch, encode_call, encode_put, plain_request, target_of
from tensord._endpoint import Settings
from tensord._handles import StoredList, Variable
from tensord._indexing import slice_arguments, unbroadcast
from tensord._op import Arguments, Call, IfExists, Op
from tensord._ops import Ops
from tensord._safetensors import MEDIA_TYPE
from tensord._server import Server, exchange_all
from tensord._values import Array, TensorList
from tensord.errors import InvalidArgument

VARIABLES = "/v1/variables"


class ClientOps(Ops[Array, Variable, Any]):
    """Each method runs its op at once. With `store_as`, it returns a handle."""

    def __init__(self, backend: Backend) -> None:
        self._run = backend.call  # type: ignore[method-assign]


class Backend:
    def __init__(self, urls: Sequence[str], settings: Settings) -> None:
        self.settings = settings
        self.servers = [Server(url, settings) for url in urls]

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

    def call_batch(self, calls: Sequence[Call], converters: Converters) -> list[Any]:
        request, arrays = encode_batch(calls)
        results: list[Any] = self.servers[0].exchange(
            request, arrays, lambda connection: read_results(self, connection, converters)
        )
        return results

    def ask_all(self, request: Request) -> list[Document]:
        return exchange_all([(server, request, ()) for server in self.servers], read_json)

    def listings(self, prefix: str) -> list[list[Document]]:
        """What each server holds."""
        replies = self.ask_all(plain_request("GET", target_of(VARIABLES, None, {"prefix": prefix})))
        return [reply["variables"] for reply in replies]

    def handles(self, prefix: str) -> list[Variable | StoredList]:
        return [self.handle(description) for description in self.listings(prefix)[0]]

    def handle(self, description: Document) -> Variable | StoredList:
        description.pop("shard", None)  # seen alone, a shard is a table of its own rows
        return handle_maker(description)(self, description["version"])

    def attach(self, name: str) -> Variable | StoredList:
        return self.handle(self._describe(name))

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
        self.ask_all(plain_request("DELETE", target_of(VARIABLES, name), if_match=if_match))

    def read(self, name: str) -> Array | TensorList:
        return self.servers[0].exchange(_read_request(name), (), read_value)[0]

    def read_with_etag(self, name: str) -> tuple[Array | TensorList, str]:
        return self.servers[0].exchange(_read_request(name), (), read_value)

    def read_slices(self, variable: Variable, slices: list[slice]) -> Array:
        output: Array = self.ops.StridedSlice(input=variable, **slice_arguments(slices))
        return output

    def write_slices(self, variable: Variable, slices: list[slice], value: Array) -> None:
        """`value` has the shape of the slices."""
        self.ops.StridedSliceAssign(**assign_arguments(variable, slices, value))


def assign_arguments(variable: Variable, slices: list[slice], value: Array) -> Arguments:
    bounds = slice_arguments(slices)
    return {"ref": variable, "value": unbroadcast(value), "broadcast": True, **bounds}


def describe_request(name: str) -> Request:
    return plain_request("GET", target_of(VARIABLES, name, {"return": "none"}))


def put_target(name: str, if_exists: IfExists) -> str:
    return target_of(VARIABLES, name, {"return": "none", "if_exists": if_exists})


def _read_request(name: str) -> Request:
    return plain_request("GET", target_of(VARIABLES, name), accept=MEDIA_TYPE)
