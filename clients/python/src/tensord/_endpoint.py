"""Where a server is, and how to talk to it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from tensord import _tokens
from tensord.errors import InvalidArgument

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True)
class Settings:
    """The options of `connect`."""

    token: str | None = field(repr=False)  # None if a pickle left it out
    ca_file: str | os.PathLike[str] | None
    timeout: float
    retry_timeout: float
    wait: float
    fingerprints: frozenset[bytes] = field(default=frozenset(), repr=False)  # of that token

    def __post_init__(self) -> None:
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InvalidArgument("token must be printable ASCII")
        if not 0 < self.timeout < 1e9:
            raise InvalidArgument(f"timeout is {self.timeout}, expected seconds in (0, 1e9)")

    def token_for(self, url: str) -> str:
        return _tokens.find(url, self.fingerprints) if self.token is None else self.token

    def for_pickle(self, urls: Sequence[str]) -> Settings:
        """These settings for the pickle being made, which gets the token only if a worker does."""
        tokens = {url: self.token_for(url) for url in urls}
        if _tokens.is_pickling_for_worker() and len(set(tokens.values())) == 1:
            return replace(self, token=tokens[urls[0]] or self.token)
        known = {_tokens.fingerprint(url, token) for url, token in tokens.items() if token}
        return replace(self, token=None, fingerprints=self.fingerprints | known)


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
        self._root, self._host = root, host
        if settings.token:
            _tokens.remember(self.url, settings.token, overrides=False)

    def head_format(self) -> bytes:
        """The start of a request, as a format that takes the method and the target."""
        headers = b"Host: %b\r\nAccept-Encoding: identity\r\n" % self._host
        if token := self.settings.token_for(self.url):
            headers += b"Authorization: Bearer %b\r\n" % token.encode()
        return b"%%b %b%%b HTTP/1.1\r\n%b" % (
            self._root.encode().replace(b"%", b"%%"),
            headers.replace(b"%", b"%%"),
        )


def _tls_context(settings: Settings) -> ssl.SSLContext:
    import ssl  # slow to import, and most clients never need it

    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InvalidArgument(f"ca_file {settings.ca_file} cannot be used: {error}") from error
