"""Where a server is, and how to talk to it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from tensord.errors import InvalidArgument

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True)
class Settings:
    """The options of `connect`."""

    token: str | None = field(repr=False)
    ca_file: str | os.PathLike[str] | None
    timeout: float
    retry_timeout: float
    wait: float

    def __post_init__(self) -> None:
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InvalidArgument("token must be printable ASCII")
        if not 0 < self.timeout < 1e9:
            raise InvalidArgument(f"timeout is {self.timeout}, expected seconds in (0, 1e9)")


class Endpoint:
    def __init__(self, url: str, settings: Settings) -> None:
        expected = "expected one like http://127.0.0.1:8470"
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port, host = parts.port, parts.netloc.encode("idna")
        except ValueError as error:
            raise InvalidArgument(f"url is {url!r}, {expected}: {error}") from None
        if parts.username is not None:
            raise InvalidArgument("url holds a user name or password: pass `token` instead")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise InvalidArgument(f"url is {url!r}, {expected}")

        root = quote(parts.path.rstrip("/"), safe="/%")
        secure = parts.scheme == "https"
        self.url = f"{parts.scheme}://{parts.netloc}{root}"
        self.address = (parts.hostname, port or (443 if secure else 80))
        self.settings = settings
        self.tls = _tls_context(settings) if secure else None

        headers = b"Host: %b\r\n" % host
        if settings.token:
            headers += b"Authorization: Bearer %b\r\n" % settings.token.encode()
        # Takes the method and the target.
        self.head_format = b"%%b %b%%b HTTP/1.1\r\n%b" % (
            root.encode().replace(b"%", b"%%"),
            headers.replace(b"%", b"%%"),
        )


def _tls_context(settings: Settings) -> ssl.SSLContext:
    import ssl  # slow to import, and most clients never need it

    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InvalidArgument(f"ca_file {settings.ca_file} cannot be used: {error}") from error
