"""Waiting for a reply without sleeping, where that pays."""

import os
import select
import socket
from collections.abc import Callable
from time import perf_counter

LOOKOUT_SECONDS = 400e-6
# Time lost to a miss is owed this many times over, and past this debt there is no looking out.
INTEREST, MOST_DEBT_SECONDS = 30, 0.5


class Lookout:
    """Waking a sleeping core takes longer than a small request, so a connection first polls for
    its reply, giving way to anything else that can run. With a distant server or busy cores that
    misses, and misses may take only a thirtieth of the time.
    """

    __slots__ = ("_owes_until", "_poll")

    def __init__(self, watched: socket.socket) -> None:
        poller = select.poll()
        poller.register(watched, select.POLLIN)
        self._poll: Callable[[int], object] = poller.poll
        if decrypted := getattr(watched, "pending", None):  # TLS may have read ahead
            self._poll = lambda timeout: decrypted() or poller.poll(timeout)
        self._owes_until = 0.0

    def has_data(self) -> bool:
        """Whether a read would return at once, with data or with the end of the connection."""
        return bool(self._poll(0))

    def wait(self) -> None:
        """Returns once there is data, or the caller should block for it."""
        start = perf_counter()
        while self._owes_until < start + MOST_DEBT_SECONDS and not self._poll(0):
            os.sched_yield()
            if (spent := perf_counter() - start) > LOOKOUT_SECONDS:
                self._owes_until = max(self._owes_until, start) + INTEREST * spent
                return
