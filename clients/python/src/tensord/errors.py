"""The exception tree: the server's error codes that a client can meet, and the client's own."""


class TensordError(Exception):
    """The base of all errors. `code` is the server's name for it, `status` its HTTP status."""

    code = "unknown"
    status: int | None = None


class InvalidArgument(TensordError, ValueError):
    """The request is malformed, or its shapes, dtypes or indices do not fit. Nothing changed."""

    code, status = "invalid_argument", 400


class Unauthenticated(TensordError):
    """The token is missing or wrong."""

    code, status = "unauthenticated", 401


class PermissionDenied(TensordError):
    """The server does not answer to this host name."""

    code, status = "permission_denied", 403


class NotFound(TensordError, LookupError):
    """There is no variable or op of that name."""

    code, status = "not_found", 404


class Conflict(TensordError):
    """The request contradicts the state of the server."""

    code, status = "conflict", 409


class AlreadyExists(Conflict):
    """The name is taken."""

    code = "already_exists"


class FailedPrecondition(TensordError):
    """The variable has changed since the ETag in `if_match` was read."""

    code, status = "failed_precondition", 412


class TooLarge(TensordError):
    """The request or its result is past one of the server's limits."""

    code, status = "too_large", 413


class ResourceExhausted(TensordError):
    """The server is out of memory or disk space."""

    code, status = "resource_exhausted", 507


class Unavailable(TensordError, ConnectionError):
    """The server did not serve the request before retries ran out."""

    code, status = "unavailable", 503


class OutcomeUnknown(Unavailable):
    """A write may have arrived, but no reply to it did: it was applied once or not at all."""


class TlsError(TensordError):
    """The TLS handshake failed for a lasting reason, such as an untrusted certificate."""


class ProtocolError(TensordError):
    """What answered does not speak tensord's protocol."""


class ShardMismatch(TensordError):
    """The list of URLs, or a handle, disagrees with how a table is sharded on the servers."""

    code = "layout_mismatch"


class UnsupportedOnShards(InvalidArgument):
    """The op or option does not work on a sharded table."""


BY_CODE: dict[str, type[TensordError]] = {
    error.code: error
    for error in (
        InvalidArgument,
        Unauthenticated,
        PermissionDenied,
        NotFound,
        Conflict,
        AlreadyExists,
        FailedPrecondition,
        TooLarge,
        ResourceExhausted,
        Unavailable,
        ShardMismatch,
    )
}
# The write was applied by an earlier try, whose results the server cannot give again.
BY_CODE["results_lost"] = OutcomeUnknown
