"""Progress of an export or a load."""

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

Report: TypeAlias = Callable[[int, int], object]
Progress: TypeAlias = Report | bool | None

WIDTH = 30


def reporter(progress: Progress, label: str) -> Report:
    if callable(progress):
        return progress
    return _Bar(label) if progress else lambda done, total: None


class _Bar:
    """Redraws one line on a terminal, and adds a line now and then to a log."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._terminal = sys.stderr.isatty()
        self._due = 0.0

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done < total and now < self._due:
            return
        self._due = now + (0.1 if self._terminal else 10)
        bar = "#" * (WIDTH * done // total)
        line = f"{self._label} [{bar:{WIDTH}}] {done / 1e6:,.1f} of {total / 1e6:,.1f} MB"
        print(line, end="\r" if self._terminal and done < total else "\n", file=sys.stderr)
