"""Waiting for what a server does in its own time."""

import time

PATIENCE_SECONDS = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
