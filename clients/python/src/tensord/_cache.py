"""A cache whose hits cost one dictionary lookup."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

BUDGET = 1 << 20


class Cache(dict[Key, Value]):
    """Builds missing values, and starts afresh once the text they stand for passes `BUDGET`.

    It needs no lock: a race at worst builds a value twice or miscounts one entry.
    """

    def __init__(self, build: Callable[[Key], tuple[Value, int]]) -> None:
        self._build = build
        self._spent = 0

    def __missing__(self, key: Key) -> Value:
        value, cost = self._build(key)
        if cost <= BUDGET // 16:
            self._spent += cost
            if self._spent > BUDGET:
                self.clear()
                self._spent = cost
            self[key] = value
        return value
