"""What the environment and a starting server tell the client."""

import os

# How the line starts in which a server gives its URL.
READY = "listening on "


def binary_name() -> str:
    return os.environ.get("TENSORD_BINARY") or "tensord"


def token_or_default(token: str | None) -> str:
    return (os.environ.get("TENSORD_TOKEN", "") if token is None else token).strip()
