"""Replies in the forms that only proxies send, such as chunked, which `http.client` reads."""

from __future__ import annotations

import http.client
import io
from collections.abc import Callable
from typing import Any

from tensord._connection import ConnectionLost
from tensord.errors import ProtocolError


class _Received(io.RawIOBase):
    """Stands in for the socket, whose first bytes have been read already."""

    def __init__(self, start: bytes, receive: Callable[[], bytes]) -> None:
        self._data, self._receive = memoryview(start), receive

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        data = self._data or memoryview(self._receive())
        count = min(len(target), len(data))
        target[:count], self._data = data[:count], data[count:]
        return count


class FramedBody:
    """The body of the reply that begins with `start`. `receive` gives b"" after a close."""

    def __init__(self, start: bytes, receive: Callable[[], bytes]) -> None:
        self._response = http.client.HTTPResponse(_Received(start, receive))  # type: ignore[arg-type]
        try:
            self._response.begin()
        except http.client.HTTPException as error:
            raise ProtocolError(f"the reply starts {start[:40]!r}, expected HTTP") from error
        self.keeps_alive = not self._response.will_close
        # Then a body that was cut short looks like a whole one.
        self.ends_at_close = self._response.length is None and not self._response.chunked

    def read(self, size: int | None = None) -> bytes:
        """The next `size` bytes, or all that are left."""
        try:
            data = self._response.read(size)
        except http.client.HTTPException as error:
            raise ConnectionLost("the reply was cut short") from error
        if size is not None and len(data) < size:
            raise ConnectionLost("the reply was cut short")
        return data
