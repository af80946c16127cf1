"""Checks what concurrent clients saw against models of the variables.

A history is right if its requests can be put in one order in which each is atomic, gives the
models' results, and follows every request that ended before it began (strict serializability).

Replies give the order of the writes to each model, so no search is needed. `check` replays each
model's writes, and finds the states that explain each read. That says which writes a read came
between. The one order exists if these constraints, with those of real time, have no cycle.
"""

import bisect
import copy
import graphlib
import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

LOST = "(lost)"


@dataclass(eq=False)
class Step:
    """One op: a method of the model called `name`, and what the server gave for it."""

    name: str
    method: str
    arguments: tuple = ()
    writes: bool = False
    result: object = LOST
    # Sorts the writes to one model. As a rule it is the version in the reply, 2 for the first
    # write. It is None if the reply was lost.
    order: float | None = None

    def run(self, model):
        return getattr(model, self.method)(*self.arguments)

    def __str__(self):
        shown = (f"<{a.size} numbers>" if np.ndim(a) else str(a) for a in self.arguments)
        return f"{self.name}.{self.method}({', '.join(shown)}) gave {self.result}"


@dataclass(eq=False)
class Request:
    """Its steps write each model at most once. The times are from one monotonic clock."""

    client: str
    start: float
    end: float
    steps: list[Step] = field(default_factory=list)
    retried: bool = False

    def on(self, name):
        return [step for step in self.steps if step.name == name]

    def write_to(self, name):
        return next((step for step in self.on(name) if step.writes), None)

    def __str__(self):
        when = f"{self.start:.4f} to {self.end:.4f} s{', retried' if self.retried else ''}"
        return f"[{self.client}, {when}] {'; '.join(map(str, self.steps))}"


class Unexplained(AssertionError):
    def __init__(self, message, requests):
        super().__init__("\n  ".join([message, *map(str, requests)]))


def check(models, history):
    """Raises `Unexplained` unless the history is right. `models` has the first state by name."""
    earlier = defaultdict(list)  # for each request, those that must come before it
    requests = []
    for request in history:
        parts = _split_repeated_reads(request)
        requests += parts
        earlier[parts[-1]] += parts[:-1]
    for name, model in models.items():
        for first, second in _explain(name, model, [r for r in requests if r.on(name)]):
            earlier[second].append(first)

    # Node i stands for the moment of the i-th end, which keeps the number of edges linear.
    requests.sort(key=lambda request: request.end)
    ends = [request.end for request in requests]
    for i, request in enumerate(requests):
        earlier[i] = [request, i - 1]
        earlier[request].append(bisect.bisect_left(ends, request.start) - 1)
    try:
        graphlib.TopologicalSorter(earlier).prepare()
    except graphlib.CycleError as error:
        cycle = [node for node in error.args[1] if isinstance(node, Request)]
        message = "no one order fits: each of these must come before the next"
        raise Unexplained(message, cycle) from None


def _split_repeated_reads(request):
    """In a retry, the reads whose model no later step writes may run again, at a later moment."""
    if not request.retried:
        return [request]
    first, again = [], []
    for i, step in enumerate(request.steps):
        kept = any(later.writes and later.name == step.name for later in request.steps[i:])
        (first if kept else again).append(step)
    return [replace(request, steps=steps) for steps in (first, again)]


def _explain(name, model, requests):
    """The pairs of requests that one model puts in order."""
    reads = [request for request in requests if not request.write_to(name)]
    orders = _orders(name, [request for request in requests if request.write_to(name)])
    for writes in orders[:-1]:
        try:
            return _replay(name, copy.deepcopy(model), writes, reads)
        except Unexplained:
            continue
    return _replay(name, model, orders[-1], reads)


def _orders(name, writes):
    """The possible orders of the writes. Those with a lost reply take the unclaimed versions."""
    lost = [write for write in writes if write.write_to(name).order is None]
    known = sorted(set(writes) - set(lost), key=lambda write: write.write_to(name).order)
    if not lost:
        return [known]
    claimed = {write.write_to(name).order - 2 for write in known}
    gaps = [place for place in range(len(writes)) if place not in claimed]
    candidates = []
    for count, place in enumerate(gaps):
        after = max((write.start for write in known[: place - count]), default=-np.inf)
        before = min((write.end for write in known[place - count :]), default=np.inf)
        candidates.append([write for write in lost if after < write.end and write.start < before])
    orders = []
    for choice in itertools.product(*candidates):
        if len(choice) == len(set(choice)) == len(lost):
            orders.append(known.copy())
            for place, write in zip(gaps, choice, strict=True):
                orders[-1].insert(place, write)
    if not orders:
        versions = [place + 2 for place in gaps]
        raise Unexplained(f"these do not fit the unclaimed versions of {name}, {versions}", lost)
    return orders


def _replay(name, model, writes, reads):
    """State n is the model after n writes."""
    starts, ends = (np.array([getattr(w, time) for w in writes]) for time in ("start", "end"))
    latest_start = np.maximum.accumulate(starts)
    earliest_end = np.minimum.accumulate(ends[::-1])[::-1]
    pairs = list(itertools.pairwise(writes))
    opening = defaultdict(list)
    for read in reads:
        # It must see the writes that ended before it began, and none that began after it ended.
        first = int(np.searchsorted(earliest_end, read.start))
        last = int(np.searchsorted(latest_start, read.end))
        opening[first].append((read, read.on(name), first, last, []))

    pending = []
    for state in range(len(writes) + 1):
        pending += opening[state]
        for read, steps, first, last, matches in pending:
            if all(step.result is LOST or step.run(model) == step.result for step in steps):
                matches.append(state)
            if state >= last and not matches:
                message = (
                    f"no state of {name} from write {first} to write {last} explains the first of"
                    f" these. After the rest, the model gives {[s.run(model) for s in steps]}"
                )
                raise Unexplained(message, [read, *writes[max(state - 5, 0) : state]])
            if state >= last:
                pairs += [(write, read) for write in writes[: matches[0]][-1:]]
                pairs += [(read, write) for write in writes[matches[-1] : matches[-1] + 1]]
        pending = [entry for entry in pending if state < entry[3]]
        for step in writes[state].on(name) if state < len(writes) else ():
            expected = step.run(model)
            if step.result is not LOST and step.result != expected:
                message = f"in the last of these, {step}, where the model gives {expected}"
                raise Unexplained(message, writes[max(state - 3, 0) : state + 1])
    return pairs
