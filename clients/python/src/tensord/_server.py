"""Requests to a server: a pool of connections, and retries that apply a write once."""

import itertools
import json
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from tensord import errors
from tensord._connection import Body, Connection, ConnectionLost, Request, Stream
from tensord._endpoint import Endpoint, Settings
from tensord._tokens import UNPICKLED_HINT

Result = TypeVar("Result")
Reader: TypeAlias = Callable[[Connection], Result]

# A proxy sends 408 as it closes an idle connection, and 502 or 504 when the server is gone.
RETRIED_STATUSES = (408, 502, 503, 504)
BODY_LIMIT_HINT = (
    "a proxy may limit the size of requests: nginx takes 1 MB unless client_max_body_size is raised"
)
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 1.0


class Backoff:
    """Paces attempts. The first comes at once, since the server closes idle connections."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._pause = 0.0

    def wait(self) -> bool:
        """Sleeps until the next attempt, or returns False if time is up."""
        left = self._deadline - time.monotonic()
        if self._pause:
            if left <= 0:
                return False
            jitter = 0.5 + os.urandom(1)[0] / 512  # leaves the user's `random` state alone
            time.sleep(min(left, self._pause * jitter))
        self._pause = min(LONGEST_PAUSE, 2 * self._pause or FIRST_PAUSE)
        return True


class Server:
    """A caller takes a connection out of the pool, and it goes back only after a whole reply.

    So threads need no lock, and an interrupt can never leave half a reply for the next call.
    """

    def __init__(self, url: str, settings: Settings) -> None:
        self._endpoint = Endpoint(url, settings)
        self._idle: list[Connection] = []
        self.url = self._endpoint.url
        self.retry_timeout = settings.retry_timeout
        _servers.add(self)

    def close(self) -> None:
        self._idle.clear()

    def await_listening(self, seconds: float) -> None:
        """Fails sooner than a request would, since a wrong URL is likelier here than a restart."""
        backoff, connection = Backoff(seconds), self.take()
        while failure := connection.try_to_open():
            if not backoff.wait():
                raise errors.Unavailable(f"cannot connect to {self.url}: {failure}")
        self._idle.append(connection)

    def take(self) -> Connection:
        """A connection, with the sequence number of a new request."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._endpoint)
        connection.sequence += 1
        return connection

    def exchange(self, request: Request, body: Body, read: Reader[Result]) -> Result:
        connection = self.take()
        try:
            connection.send(request, body)
        except BaseException:
            connection.close()
            raise
        return self.finish(connection, request, body, read)

    def finish(
        self,
        connection: Connection,
        request: Request,
        body: Body,
        read: Reader[Result],
        keep: bool = False,
    ) -> Result:
        """Reads the reply to a sent request, sending it again for as long as that may help.

        With `keep`, a successful connection stays with the caller.
        """
        backoff = None
        in_doubt = False  # an earlier try of this write may have been applied
        try:
            while True:
                try:
                    if not connection.read_head():
                        refusal = self._read_refusal(connection)
                        break
                    result = read(connection)
                    if not keep:
                        connection.end_reply()
                        self._idle.append(connection)
                    return result
                except ConnectionLost as lost:
                    cause = f"{lost}; {BODY_LIMIT_HINT}" if connection.upload_was_cut else str(lost)
                in_doubt |= request.writes and connection.has_sent
                connection.close()
                backoff = backoff or Backoff(self.retry_timeout)
                if not backoff.wait():
                    raise errors.Unavailable(
                        f"{self.url} is unavailable after {self.retry_timeout:g} s of retries "
                        f"({cause})"
                    )
                connection.send_again(request, body)
        except BaseException as error:
            connection.close()
            in_doubt |= request.writes and connection.has_sent
            if in_doubt and isinstance(error, errors.TensordError):
                raise errors.OutcomeUnknown(
                    f"{error}. The outcome is unknown: the write was applied once or not at all"
                ) from error
            raise
        connection.end_reply()
        self._idle.append(connection)
        raise refusal

    def _read_refusal(self, connection: Connection) -> errors.TensordError:
        """Returns a refusal that holds for every try, since the server looked up the idempotency
        key before it refused. Any other speaks only for the latest try, and is raised.
        """
        status = connection.status()
        if status < 500:
            connection.has_sent = False  # whoever answered has refused this try
        try:
            error = json.loads(connection.read_body() if _is_json(connection) else b"")["error"]
            refusal = errors.BY_CODE.get(error["code"], errors.TensordError)(error["message"])
            refusal.code = error["code"]
            holds = status not in (401, 403)
        except (ValueError, LookupError, TypeError):
            message = f"{self.url} replied with status {status}, and not as tensord does"
            refusal, holds = errors.ProtocolError(message), False
            if status == 413:
                refusal = errors.TooLarge(f"{message}; {BODY_LIMIT_HINT}")
        if status in RETRIED_STATUSES:
            raise ConnectionLost(str(refusal))
        refusal.status = status
        if status == 401 and self._endpoint.settings.token is None:
            refusal.args = (f"{refusal}. {UNPICKLED_HINT}",)
        if not holds:
            raise refusal
        return refusal


def _is_json(connection: Connection) -> bool:
    return "json" in (connection.header("content-type") or "").lower()


def exchange_all(
    exchanges: Sequence[tuple[Server, Request, Body]], read: Reader[Any], missing_ok: bool = False
) -> list[Any]:
    """Sends every request before it reads any reply, so that the servers work at the same time.

    Each exchange is seen through even if another fails. Then the gravest error is raised. With
    `missing_ok`, a 404 gives None.
    """
    connections = [server.take() for server, _, _ in exchanges]
    results, failures = [], []
    try:
        streams = []
        for connection, (_, request, body) in zip(connections, exchanges, strict=True):
            if isinstance(body, Stream):
                streams.append(connection.send_stream(request, body))
            else:
                connection.send(request, body)
        for _ in itertools.zip_longest(*streams):
            pass
        for server, request, body in exchanges:
            try:
                results.append(server.finish(connections.pop(0), request, body, read))
            except errors.TensordError as error:
                if missing_ok and isinstance(error, errors.NotFound):
                    results.append(None)
                else:
                    failures.append((server, error))
    finally:
        for connection in connections:
            connection.close()
    if not failures:
        return results
    server, failure = max(failures, key=lambda pair: isinstance(pair[1], errors.OutcomeUnknown))
    if results and exchanges[0][1].writes:
        outcome = f"{len(results)} of {len(exchanges)} servers applied their part"
        failure.args = (f"{failure} (on {server.url}; {outcome})",)
    raise failure


_servers: "weakref.WeakSet[Server]" = weakref.WeakSet()


def _forget_parents_connections() -> None:
    for server in _servers:
        server.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_connections)
