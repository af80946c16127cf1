"""Replies to arrays, lists and handles.

The header of an op's reply differs from the last one's only in its versions. With those cut out, it
keys a cache of layouts, so a training loop parses no JSON.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tensord._cache import Cache
from tensord._connection import Connection, ConnectionLost
from tensord._handles import StoredList, Variable
from tensord._packed_list import unpack
from tensord._safetensors import Entry, parse_header, read_header
from tensord._values import Array, DType, Shape, TensorList, dtype_named
from tensord.errors import ProtocolError

if TYPE_CHECKING:
    from tensord._backend import Backend

Document: TypeAlias = dict[str, Any]
# Makes a result from the backend, the reply's arrays and its versions.
Builder: TypeAlias = Callable[["Backend", Sequence[Array], Sequence[bytes]], Any]
# For each array, the arguments of `read_array` and its op's position in the batch.
Layout: TypeAlias = tuple[list[tuple[Shape, DType, int]], list[int], Builder]
# By position in a batch: what to make of an op's one array.
Converters: TypeAlias = Mapping[int, Callable[[Array], Any]]

# The document is a string within JSON, so its quotes are escaped once. In a name they would be
# escaped twice, and not match.
_split_at_versions = re.compile(rb'\\"version\\": ?(\d+)').split


def read_results(
    backend: Backend, connection: Connection, converters: Converters | None = None
) -> Any:
    """The result of an op, or the list of a batch's."""
    try:
        pieces = _split_at_versions(read_header(connection.read))
        tensors, positions, build = _layouts[b'\\"version\\":0'.join(pieces[::2])]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _not_safetensors(error) from None
    arrays = itertools.starmap(connection.read_array, tensors)
    converted = convert(zip(positions, arrays, strict=True), converters) if converters else arrays
    return build(backend, list(converted), pieces[1::2])


def convert(results: Iterable[tuple[int, Any]], converters: Converters) -> Iterator[Any]:
    """Takes each result, with its op's position, only once the one before is converted."""
    for position, result in results:
        yield converters[position](result) if position in converters else result


def read_value(connection: Connection) -> tuple[Array | TensorList, str]:
    """The value of a variable or stored list, and its ETag."""
    etag = connection.header("etag") or ""
    entries, metadata = read_entries(connection)
    arrays = [connection.read_array(entry.shape, entry.dtype, entry.size) for entry in entries]
    document = _place(entries, metadata)
    if "element_dtype" in document:
        return _list_value(document, arrays), etag
    return arrays[0], etag


def read_entries(connection: Connection) -> tuple[list[Entry], dict[str, str]]:
    return read_start(connection)[1:]


def read_start(connection: Connection) -> tuple[bytes, list[Entry], dict[str, str]]:
    """The bytes of a safetensors file up to its data, and the tensors and metadata in them."""
    try:
        header = read_header(connection.read)
        return len(header).to_bytes(8, "little") + header, *parse_header(header)
    except ValueError as error:
        raise _not_safetensors(error) from None


def read_json(connection: Connection) -> Document:
    """A JSON reply, with its ETag added as a field."""
    text = connection.read_body()
    try:
        document = {} if connection.status() == 204 else json.loads(text)
        return {**document, "etag": connection.header("etag")}
    except (ValueError, TypeError):
        if connection.body_ends_at_close and text[:1] in b"{":
            raise ConnectionLost("the reply was cut short") from None
        raise ProtocolError(f"the reply is {text[:40]!r}, expected a JSON object") from None


def handle_maker(description: Document) -> Callable[[Backend, int], Variable | StoredList]:
    """Makes handles, given their version, for what the server described."""
    name = description["name"]
    if "element_dtype" in description:
        dtype, partial_shape = (
            dtype_named(description["element_dtype"]),
            _element_shape(description),
        )
        return lambda backend, version: StoredList(backend, name, version, dtype, partial_shape)
    shard = description.get("shard")
    dtype, shape = dtype_named(description["dtype"]), tuple((shard or description)["shape"])
    sharded = shard is not None
    return lambda backend, version: Variable(backend, name, version, dtype, shape, sharded)


def _not_safetensors(error: Exception) -> ProtocolError:
    return ProtocolError(f"the reply is not a safetensors file: {error}")


def _place(entries: list[Entry], metadata: dict[str, str]) -> Document:
    """The document, with the number of each lifted tensor in its place."""
    document: Document = json.loads(metadata.get("json", "{}"))
    for number, entry in enumerate(entries):
        *parents, last = [int(key) if key.isdecimal() else key for key in entry.name.split(".")]
        node: Any = document
        for key in parents:
            if node[key] is None:
                node[key] = {}
            node = node[key]
        node[last] = number
    return document


def _build_layout(header: bytes) -> tuple[Layout, int]:
    entries, metadata = parse_header(header)
    document = _place(entries, metadata)
    tensors = [(entry.shape, entry.dtype, entry.size) for entry in entries]
    numbers = itertools.count()
    if "results" not in document:
        return (tensors, [], _result_builder(document, numbers)), len(header)
    builders = [_result_builder(result, numbers) for result in document["results"]]
    positions = [int(entry.name.split(".")[1]) for entry in entries]
    return (tensors, positions, lambda b, a, v: [build(b, a, v) for build in builders]), len(header)


_layouts = Cache(_build_layout)


def _result_builder(outputs: Document, numbers: Iterator[int]) -> Builder:
    """One output as it is, several as a tuple: the list comes before the tensor popped off it."""
    nodes = sorted(outputs.values(), key=lambda node: isinstance(node, int))
    builders = [_output_builder(node, numbers) for node in nodes]
    if len(builders) == 1:
        return builders[0]
    return lambda b, a, v: tuple(build(b, a, v) for build in builders)


def _output_builder(node: Document | int, numbers: Iterator[int]) -> Builder:
    if isinstance(node, int):
        return lambda backend, arrays, versions: arrays[node]
    if "version" not in node:
        return lambda backend, arrays, versions: _list_value(node, arrays)
    make, number = handle_maker(node), next(numbers)
    return lambda backend, arrays, versions: make(backend, int(versions[number]))


def _list_value(node: Document, arrays: Sequence[Array]) -> TensorList:
    numbers = node["elements"]
    if isinstance(numbers, dict):
        elements = unpack(arrays[numbers["runs"]], arrays[numbers["data"]])
    else:
        elements = [None if number is None else arrays[number] for number in numbers]
    return TensorList(dtype_named(node["element_dtype"]), _element_shape(node), elements)


def _element_shape(node: Document) -> Shape | int:
    shape = node["element_shape"]
    return shape if isinstance(shape, int) else tuple(shape)
