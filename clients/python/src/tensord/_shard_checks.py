"""Checks that a list of servers is the one that their tables were sharded over."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensord._backend import Backend, check_position
from tensord._decode import Document
from tensord._encode import plain_request
from tensord._server import Backoff
from tensord.errors import ShardMismatch

# For each name, what each server says of it.
Holdings: TypeAlias = dict[str, Sequence[Document | None]]


def check_servers(backend: Backend) -> None:
    """Compares the servers' digests. Variables are listed only to name the one that is at fault."""
    urls = [server.url for server in backend.servers]
    backoff = Backoff(backend.settings.wait)
    while True:
        digests = backend.ask_all(plain_request("GET", "/v1/digest"))
        for position, digest in enumerate(digests):
            check_position(digest.get("shard"), "its tables", position, urls)
        is_mixed = any(digest["shards"] and "shard" not in digest for digest in digests)
        if not is_mixed and len({digest["digest"] for digest in digests}) == 1:
            return
        # Another client may be creating or deleting a table.
        if is_mixed or not backoff.wait():
            survey(backend, "", backoff)
            return


def survey(
    backend: Backend, prefix: str, backoff: Backoff | None = None
) -> dict[str, list[Document]]:
    """Everything whose name starts with `prefix`, checked."""

    def look() -> Holdings:
        listings = [
            {description["name"]: description for description in listing}
            for listing in backend.listings(prefix)
        ]
        names = sorted(set().union(*listings))
        return {name: [listing.get(name) for listing in listings] for name in names}

    return settle(backend, look, backoff)


def settle(
    backend: Backend, look: Callable[[], Holdings], backoff: Backoff | None = None
) -> dict[str, list[Document]]:
    """Looks again while servers disagree in a way that another client's work in progress could."""
    urls = [server.url for server in backend.servers]
    backoff = backoff or Backoff(backend.settings.wait)
    while True:
        holdings = look()
        for name, parts in holdings.items():
            for position, part in enumerate(parts):
                check_position(part and part.get("shard"), name, position, urls)
        problems = (_disagreement(name, parts, urls) for name, parts in holdings.items())
        problem = next(filter(None, problems), None)
        if problem is None:
            return {name: list(filter(None, parts)) for name, parts in holdings.items()}
        if not backoff.wait():
            raise ShardMismatch(problem)


def signature(description: Document) -> str:
    """What all the parts of a variable have in common."""
    if "element_dtype" in description:
        return f"a list of {description['element_dtype']}"
    shard = description.get("shard")
    kind = "a shard of " if shard else ""
    return f"{kind}{description['dtype']}{(shard or description)['shape']}"


def _disagreement(name: str, parts: Sequence[Document | None], urls: list[str]) -> str | None:
    seen = [signature(part) if part else "missing" for part in parts]
    for url, other in zip(urls, seen, strict=True):
        if other != seen[0]:
            return f"{name} is {seen[0]} on {urls[0]}, but {other} on {url}"
    return None
