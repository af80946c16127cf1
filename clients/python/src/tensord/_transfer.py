"""Export and load. Both stream, and on shards both deal the rows out or back together."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tensord import _shard_checks
from tensord._backend import Backend
from tensord._connection import Connection, ConnectionLost, Request, Stream
from tensord._decode import Document, read_entries, read_json, read_start
from tensord._encode import plain_request, target_of
from tensord._handles import StoredList, Variable
from tensord._op import IfExists
from tensord._progress import Progress, Report, reporter
from tensord._safetensors import MEDIA_TYPE, Entry, parse_header, read_header, write_header
from tensord._server import Backoff, Server, exchange_all
from tensord._values import Array, raw_bytes
from tensord.errors import (
    AlreadyExists,
    InvalidArgument,
    NotFound,
    ShardMismatch,
    TensordError,
    Unavailable,
)

FilePath: TypeAlias = str | os.PathLike[str]

CHUNK = 4 << 20
# Metadata: the server's description of lists and shards, and the client's of replicated tensors.
SERVER_KEY, REPLICATED_KEY = "tensord", "tensord.replicated"
DIFFERENT = "the servers hold different variables, so they cannot be exported"


def export(backend: Backend, path: FilePath, prefix: str, progress: Progress) -> None:
    report = reporter(progress, "export")
    final = Path(path).resolve()
    if final.exists() and not final.is_file():
        raise InvalidArgument(f"path is {path}, expected a regular file to write")
    partial = final.with_name(f".tensord-{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            _download(backend, prefix, file, report)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def _download(backend: Backend, prefix: str, file: BinaryIO, report: Report) -> None:
    """An export is of one moment, so one that breaks off starts again."""
    target = target_of("/v1/export", {"prefix": prefix})
    request = plain_request("GET", target, accept=MEDIA_TYPE)
    servers, backoff = backend.servers, None
    while True:
        connections = [server.take() for server in servers]
        try:
            _start_exports(servers, connections, request)
            total, chunks = (
                _copied(backend, connections[0]) if len(servers) == 1 else _merged(connections)
            )
            for chunk in chunks:
                file.write(raw_bytes(chunk))
                report(file.tell(), total)
            return
        except ConnectionLost as cause:
            backoff = backoff or Backoff(backend.settings.retry_timeout)
            if not backoff.wait():
                raise Unavailable(f"the export kept breaking off ({cause})") from None
            file.seek(0)
            file.truncate()
        finally:
            for connection in connections:
                connection.close()


def _start_exports(servers: list[Server], connections: list[Connection], request: Request) -> None:
    """Reads the head of each reply. A connection whose request is refused leaves `connections`."""
    for connection in connections:
        connection.send(request, ())
    empty: list[NotFound] = []
    for server, connection in zip(servers, list(connections), strict=True):
        try:
            server.finish(connection, request, (), lambda _: None, keep=True)
        except TensordError as error:
            connections.remove(connection)  # it may be back in the pool, for another thread
            if not isinstance(error, NotFound):
                raise
            empty.append(error)
    if empty:
        raise ShardMismatch(DIFFERENT) if connections else empty[0]


def _read_chunks(connection: Connection, size: int) -> Iterator[Array]:
    for start in range(0, size, CHUNK):
        length = min(CHUNK, size - start)
        yield connection.read_array((length,), np.dtype(np.uint8), length)


def _copied(backend: Backend, connection: Connection) -> tuple[int, Iterator[Array | bytes]]:
    header, entries, metadata = read_start(connection)
    for name, shard in _described(metadata, "shards").items():
        backend.check_whole(name, shard)
    size = sum(entry.size for entry in entries)  # a proxy may have dropped the Content-Length
    return len(header) + size, itertools.chain([header], _read_chunks(connection, size))


def _merged(connections: list[Connection]) -> tuple[int, Iterator[Array | bytes]]:
    """One file of whole tables from the servers' exports, which are read in step."""
    headers = [read_entries(connection) for connection in connections]
    wholes = [_whole_entries(*header, index, len(headers)) for index, header in enumerate(headers)]
    entries, tables = wholes[0]
    if any(whole != wholes[0] for whole in wholes):
        raise ShardMismatch(DIFFERENT)
    metadata = headers[0][1]
    lists = _described(metadata, "lists")
    metadata = _with_description(metadata, lists=lists)
    replicated = {entry.name for entry in entries if entry.shape} - tables - lists.keys()
    if replicated:
        metadata[REPLICATED_KEY] = json.dumps(sorted(replicated))
    header, size = write_header(entries, metadata)

    def chunks() -> Iterator[Array | bytes]:
        yield header
        for entry in entries:
            if entry.name in tables:
                yield from _interleaved(entry, connections)
                continue
            yield from _read_chunks(connections[0], entry.size)
            for connection in connections[1:]:
                for _ in _read_chunks(connection, entry.size):
                    pass

    return len(header) + size, chunks()


def _whole_entries(
    entries: list[Entry], metadata: dict[str, str], index: int, count: int
) -> tuple[list[Entry], set[str]]:
    """One server's entries with their whole shapes, and the names of those that are shards."""
    shards = _described(metadata, "shards")
    for name, shard in shards.items():
        if (shard["index"], shard["count"]) != (index, count):
            found = f"shard {shard['index']} of {shard['count']} of {name}"
            raise ShardMismatch(f"server {index} of {count} holds {found}")
    wholes = [
        entry._replace(shape=tuple(shards[entry.name]["shape"])) if entry.name in shards else entry
        for entry in entries
    ]
    return wholes, set(shards)


def _row_blocks(entry: Entry, count: int) -> Iterator[tuple[int, int, int]]:
    """Blocks of a table that start on the first server: their offset, rows and bytes per row."""
    if entry.size:
        rows, width = entry.shape[0], entry.size // entry.shape[0]
        step = max(1, CHUNK // (width * count)) * count
        for start in range(0, rows, step):
            yield start * width, min(step, rows - start), width


def _interleaved(entry: Entry, connections: list[Connection]) -> Iterator[Array]:
    for _, rows, width in _row_blocks(entry, len(connections)):
        block = np.empty((rows, width), np.uint8)
        for index, connection in enumerate(connections):
            own = block[index :: len(connections)]
            own[...] = connection.read_array(own.shape, own.dtype, own.size)
        yield block


def _described(metadata: dict[str, str], kind: str) -> Document:
    described: Document = json.loads(metadata.get(SERVER_KEY, "{}")).get(kind, {})
    return described


def _with_description(metadata: dict[str, str], **kinds: Document) -> dict[str, str]:
    result = {key: value for key, value in metadata.items() if key != SERVER_KEY}
    if any(kinds.values()):
        result[SERVER_KEY] = json.dumps({kind: names for kind, names in kinds.items() if names})
    return result


def load(
    backend: Backend, path: FilePath, if_exists: IfExists, progress: Progress
) -> list[Variable | StoredList]:
    target = target_of("/v1/import", {"if_exists": if_exists})
    count = len(backend.servers)
    with open(path, "rb") as file:
        source = _Source(file, reporter(progress, "load"))
        if count > 1:
            source.check_names(backend, if_exists)
        uploads = [
            source.for_shard(i, count) if count > 1 else source.whole() for i in range(count)
        ]
        exchanges = [
            (server, plain_request("POST", target, upload=size), Stream(chunks))
            for server, (size, chunks) in zip(backend.servers, uploads, strict=True)
        ]
        reply = exchange_all(exchanges, read_json)[0]
    return [backend.handle(description) for description in reply["variables"]]


Upload: TypeAlias = tuple[int, Callable[[], Iterator[Array | bytes]]]


class _Source:
    """A checked safetensors file."""

    def __init__(self, file: BinaryIO, report: Report) -> None:
        self._file, self._report = file, report
        self._size = os.fstat(file.fileno()).st_size
        try:
            self._entries, self._metadata = parse_header(read_header(file.read))
            self._start = file.tell()
            expected = self._start + sum(entry.size for entry in self._entries)
            if self._size != expected:
                raise ValueError(f"it has {self._size} bytes, but its header describes {expected}")
            self._lists = _described(self._metadata, "lists")
            whole = {*self._lists, *json.loads(self._metadata.get(REPLICATED_KEY, "[]"))}
        except (ValueError, TypeError, AttributeError) as error:
            raise InvalidArgument(f"{file.name} is no valid safetensors file: {error}") from None
        self._tables = {entry.name for entry in self._entries if entry.shape} - whole
        # The servers are fed in step, so each block is read once.
        self._read = functools.lru_cache(maxsize=1)(self._read_block)

    def _read_block(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        block = self._file.read(size)
        if len(block) < size:
            raise InvalidArgument(f"{self._file.name} shrank while it was being loaded")
        self._report(offset + size, self._size)
        return block

    def _copy(self, offset: int, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK):
            yield self._read(offset + start, min(CHUNK, size - start))

    def whole(self) -> Upload:
        return self._size, lambda: self._copy(0, self._size)

    def for_shard(self, index: int, count: int) -> Upload:
        shards: dict[str, Any] = {}
        own = []
        for entry in self._entries:
            if entry.name in self._tables:
                shards[entry.name] = {"index": index, "count": count, "shape": entry.shape}
                rows = len(range(index, entry.shape[0], count))
                entry = entry._replace(shape=(rows, *entry.shape[1:]))
            own.append(entry)
        header, size = write_header(own, _with_description({}, lists=self._lists, shards=shards))

        def chunks() -> Iterator[Array | bytes]:
            yield header
            offset = self._start
            for entry in self._entries:
                if entry.name in self._tables:
                    for start, rows, width in _row_blocks(entry, count):
                        block = np.frombuffer(self._read(offset + start, rows * width), np.uint8)
                        yield np.ascontiguousarray(block.reshape(rows, width)[index::count])
                else:
                    yield from self._copy(offset, entry.size)
                offset += entry.size

        return len(header) + size, chunks

    def check_names(self, backend: Backend, if_exists: IfExists) -> None:
        """Refuses what some servers might take while others would not."""
        if _described(self._metadata, "shards"):
            raise InvalidArgument(
                f"{self._file.name} is one shard's own export, expected one of whole tables"
            )
        if if_exists == "replace":
            return
        existing = _shard_checks.survey(backend, "")
        for entry in self._entries:
            if entry.name in existing and if_exists == "fail":
                raise AlreadyExists(
                    f"{entry.name} already exists; if_exists can keep or replace it"
                )
            if entry.name in self._tables and entry.name in existing:
                found = _shard_checks.signature(existing[entry.name][0])
                shape = {"shape": list(entry.shape)}
                wanted = _shard_checks.signature({"dtype": entry.dtype.name, "shard": shape})
                if found != wanted:
                    raise AlreadyExists(f"{entry.name} exists as {found}, expected {wanted}")
