"""Checks that a list of servers is the one that their tables were sharded over."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensord._backend import Backend
from tensord._decode import Document
from tensord._server import Backoff
from tensord.errors import ShardMismatch

# For each name, what each server says of it.
Holdings: TypeAlias = dict[str, Sequence[Document | None]]


def survey(backend: Backend, prefix: str) -> dict[str, list[Document]]:
    """Everything whose name starts with `prefix`, checked."""

    def look() -> Holdings:
        listings = [
            {description["name"]: description for description in listing}
            for listing in backend.listings(prefix)
        ]
        names = sorted(set().union(*listings))
        return {name: [listing.get(name) for listing in listings] for name in names}

    return settle(backend, look)


def settle(backend: Backend, look: Callable[[], Holdings]) -> dict[str, list[Document]]:
    """Looks again while servers disagree in a way that another client's work in progress could."""
    urls = [server.url for server in backend.servers]
    backoff = Backoff(backend.settings.wait)
    while True:
        holdings = look()
        for name, parts in holdings.items():
            _check_positions(name, parts, urls)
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


def _check_positions(name: str, parts: Sequence[Document | None], urls: list[str]) -> None:
    for position, (url, part) in enumerate(zip(urls, parts, strict=True)):
        shard = part and part.get("shard")
        if shard and (shard["index"], shard["count"]) != (position, len(urls)):
            raise ShardMismatch(
                f"{url} holds shard {shard['index']} of {shard['count']} of {name}, but is at "
                f"position {position} in a list of {len(urls)}: give all of the table's servers, "
                "in their first order"
            )


def _disagreement(name: str, parts: Sequence[Document | None], urls: list[str]) -> str | None:
    seen = [signature(part) if part else "missing" for part in parts]
    for url, other in zip(urls, seen, strict=True):
        if other != seen[0]:
            return f"{name} is {seen[0]} on {urls[0]}, but {other} on {url}"
    return None
