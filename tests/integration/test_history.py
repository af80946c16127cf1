"""The checker behind test_model.py accepts right histories, and finds each kind of fault."""

import pytest
from support.history import LOST, Request, Step, Unexplained, check
from support.models import Counters


def add(name, amount, version):
    return Step(name, "add", (0, amount), True, version or LOST, version)


def read(name, value):
    return Step(name, "contents", result=LOST if value is None else [value])


def at(start, end, *steps, retried=False):
    return Request("client", start, end, list(steps), retried)


RIGHT = {
    "reads on both sides of a write": [
        at(0, 9, add("a", 1, 2)),
        at(1, 2, read("a", 0)),
        at(3, 4, read("a", 1)),
    ],
    "a repeated pull sees a later push": [
        at(0, 9, add("a", 1, 2), read("a", 11), retried=True),
        at(1, 2, add("a", 10, 3)),
    ],
    "lost results in either order": [
        at(0, 9, read("a", None), add("a", 1, None), retried=True),
        at(1, 9, read("a", None), add("a", 10, None), retried=True),
        at(2, 3, read("a", 10), add("a", 100, 3)),
        at(10, 11, read("a", 111)),
    ],
}
WRONG = {
    "a lost write": [at(0, 1, add("a", 1, 2)), at(2, 3, add("a", 1, 2))],
    "a doubled write": [at(0, 1, add("a", 1, 3), retried=True)],
    "a stale read": [at(0, 1, add("a", 1, 2)), at(2, 3, read("a", 0))],
    "a read of the future": [at(0, 1, read("a", 1)), at(2, 3, add("a", 1, 2))],
    "versions against time": [at(0, 1, add("a", 1, 3)), at(2, 3, add("a", 1, 2))],
    "reads that go back": [
        at(0, 9, add("a", 1, 2)),
        at(1, 2, read("a", 1)),
        at(3, 4, read("a", 0)),
    ],
    "half a batch": [
        at(0, 9, add("a", 1, 2), add("b", 1, 2)),
        at(1, 2, read("a", 1), read("b", 0)),
    ],
    "crossed batches": [
        at(0, 9, add("a", 1, 2), add("b", 1, 3)),
        at(0, 9, add("a", 1, 3), add("b", 1, 2)),
    ],
    "a first pull sees a later push": [
        at(0, 9, add("a", 1, 2), read("a", 11)),
        at(1, 2, add("a", 10, 3)),
    ],
    "a fetch-and-add that reads again": [at(0, 1, read("a", 1), add("a", 1, 2), retried=True)],
    "lost results without their change": [
        at(0, 1, add("a", 1, None), retried=True),
        at(2, 3, add("a", 1, 2)),
    ],
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_history_passes(case):
    check({name: Counters(1) for name in "ab"}, RIGHT[case])


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_history_fails(case):
    with pytest.raises(Unexplained):
        check({name: Counters(1) for name in "ab"}, WRONG[case])
