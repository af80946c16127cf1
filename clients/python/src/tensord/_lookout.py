"""Waiting for a reply without sleeping, where that pays."""

import os
import select
import socket
from time import perf_counter

LOOKOUT_SECONDS = 400e-6
MOST_RESTS = 256


class Lookout:
    """Waking a sleeping core takes longer than a small request. So while data keeps coming soon,
    a connection polls for it, giving way to anything else that can run. After each miss it rests
    for twice as many waits, so a distant or busy server costs next to nothing.
    """

    __slots__ = ("_next_rests", "_poll", "_rests")

    def __init__(self, watched: socket.socket) -> None:
        poller = select.poll()
        poller.register(watched, select.POLLIN)
        self._poll = poller.poll
        self._rests, self._next_rests = 0, 0

    def wait(self) -> None:
        """Returns once there is data, or the caller should block for it."""
        if self._rests:
            self._rests -= 1
            return
        deadline = perf_counter() + LOOKOUT_SECONDS
        while not self._poll(0):
            if perf_counter() > deadline:
                self._rests = self._next_rests
                self._next_rests = min(2 * self._next_rests + 1, MOST_RESTS)
                return
            os.sched_yield()
        self._next_rests //= 2
