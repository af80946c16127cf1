"""Clients that send a seeded mix of requests to shared variables, and record what they get."""

import http.client
import time

import numpy as np

import tensord

from . import models
from .history import Request, Step
from .models import RATE, WIDTH, digest, hash_rows
from .waiting import PATIENCE_SECONDS
from .wire import unpack_safetensors

# All but the large table have this prefix, so that they can be exported without it.
SMALL = "small/"
LARGE_TABLE, SMALL_TABLE, SMALL_ROWS = "large", "small/table", 16_384
COUNTERS = {"small/tickets": 1, "small/hits": 300, "small/sums": 20_000}
STACKS = ["small/stack0", "small/stack1"]
NAMES = ["small/name0", "small/name1"]
PUSH_SIZES = [1, 1, 32, 32, 32, 512, 4096, 4096]
_GRADIENTS = np.random.default_rng(0).standard_normal((2 * max(PUSH_SIZES), WIDTH), np.float32)


def create_variables(client, table_bytes, seed):
    """Returns their models, by name."""
    found = {name: models.Name() for name in NAMES}
    large_rows = table_bytes // (2 * 4 * WIDTH) - SMALL_ROWS
    for name, rows in [(LARGE_TABLE, large_rows), (SMALL_TABLE, SMALL_ROWS)]:
        pair = []
        for key in (name, f"{name}/accum"):
            fill = {"type": "uniform", "min": 0.1, "max": 1, "seed": seed + len(key)}
            pair.append(client.create(key, shape=(rows, WIDTH), initializer=fill).read())
        found[name] = models.Table(*pair)
    for name, size in COUNTERS.items():
        client.create(name, shape=size, dtype="int64")
        found[name] = models.Counters(size)
    for name in STACKS:
        client.create(name, tensord.TensorList("int64"))
        found[name] = models.Stack()
    return found


def call(ops, step):
    """Makes the op that does on the server what the step does to its model."""
    name = step.name
    match step.method, *step.arguments:
        case "push", ids, grad:
            accum = f"{name}/accum"
            return ops.SparseApplyAdagrad(var=name, accum=accum, lr=RATE, grad=grad, indices=ids)
        case "pull", ids:
            return ops.Gather(params=name, indices=ids)
        case "pull_accum", ids:
            return ops.Gather(params=f"{name}/accum", indices=ids)
        case "add", ids, amount:
            return ops.ScatterAdd(ref=name, indices=ids, updates=amount)
        case ("reset",):
            return ops.Assign(ref=name, value=np.zeros(COUNTERS[name], np.int64))
        case ("contents",):
            return ops.StridedSlice(input=name, begin=[0], end=[COUNTERS[name]])
        case "append", value, size:
            return ops.TensorListPushBack(input_handle=name, tensor=np.full(size, value, np.int64))
        case ("pop",):
            return ops.TensorListPopBack(input_handle=name)
        case ("length",):
            return ops.TensorListLength(input_handle=name)
    raise ValueError(f"no op for {step}")


def record(step, output):
    """Puts an op's output in the form that the model gives."""
    if step.method == "pop":
        step.order = output[0].version_seen
        step.result = step.order, digest(output[1])
    elif step.writes:
        step.order = step.result = output.version_seen
    else:
        step.result = digest(hash_rows(output) if step.method.startswith("pull") else output)


class Actor:
    """One client, for one thread. `trial` gives it the models, a clock and a place for findings."""

    def __init__(self, trial, name, seed):
        self.trial, self.name = trial, name
        self.random = np.random.default_rng(seed)
        self.history = []
        self.turns = 0
        self.doing = "nothing yet"

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability


class Worker(Actor):
    """Uses the Python client, whose retries are part of what is tested."""

    def __init__(self, trial, name, seed, relay=None):
        super().__init__(trial, name, seed)
        self.relay = relay
        url = relay.url if relay else trial.server.url
        patience = 3 * PATIENCE_SECONDS  # so that a stall is reported before any client gives up
        self.client = tensord.connect(url, timeout=patience, retry_timeout=patience)
        self.owned = set()

    def take_turn(self):
        self.pick(self.MIX)(self)

    # Steps

    def rows(self, name):
        size = self.pick(PUSH_SIZES)
        return self.random.choice(len(self.trial.models[name].rows), size, replace=False)

    def table(self):
        return self.pick([LARGE_TABLE, SMALL_TABLE])

    def push_step(self, name, ids=None):
        ids = self.rows(name) if ids is None else ids
        first = self.random.integers(len(_GRADIENTS) - len(ids))
        return Step(name, "push", (ids, _GRADIENTS[first : first + len(ids)]), writes=True)

    def add_step(self, name):
        ids = self.random.integers(COUNTERS[name], size=min(COUNTERS[name], 100))
        return Step(name, "add", (ids, int(self.random.integers(1, 1000))), writes=True)

    def vector(self):
        return int(self.random.integers(1 << 40)), self.pick([1, 3, 100, 2000])

    def append_step(self, name):
        return Step(name, "append", self.vector(), writes=True)

    def read_step(self, name):
        if name in COUNTERS or name in STACKS:
            return Step(name, "contents" if name in COUNTERS else "length")
        return Step(name, self.pick(["pull", "pull_accum"]), (self.rows(name),))

    def write_step(self, name):
        return self.add_step(name) if name in COUNTERS else self.push_step(name)

    def some_names(self, *more):
        """In any order, so that requests ask for the same locks in different orders."""
        names = self.random.permutation([LARGE_TABLE, SMALL_TABLE, *COUNTERS, *more]).tolist()
        return names[: self.random.integers(2, 5)]

    # Turns

    def push(self):
        self.run(self.push_step(self.table()))

    def add(self):
        self.run(self.add_step(self.pick(COUNTERS)))

    def read(self):
        self.run(self.read_step(self.some_names(*STACKS)[0]))

    def read_several(self):
        self.run(*map(self.read_step, self.some_names(*STACKS)))

    def write_several(self):
        first, *others = self.some_names()
        self.run(self.read_step(first), *map(self.write_step, others))

    def push_then_pull(self):
        push = self.push_step(self.table())
        self.run(push, Step(push.name, "pull", push.arguments[:1]))

    def pull_then_push(self):
        push = self.push_step(self.table())
        self.run(Step(push.name, "pull", push.arguments[:1]), push)

    def fetch_and_add(self):
        name = self.pick(COUNTERS)
        self.run(Step(name, "contents"), self.add_step(name))

    def take_and_reset(self):
        name = self.pick(COUNTERS)
        self.run(Step(name, "contents"), Step(name, "reset", writes=True))

    def use_stack(self):
        """Pops are likelier than pushes, which keeps the lists short."""
        name = self.pick(STACKS)
        others = [self.add_step(self.pick(COUNTERS))] if self.chance(0.3) else []
        if self.chance(0.45):
            self.run(*others, self.append_step(name))
        else:
            empty = {tensord.InvalidArgument: [Step(name, "length", result=0)]}
            self.run(*others, Step(name, "pop", writes=True), refusals=empty)

    def refused_batch(self):
        """Its last op fails on what the one before computes, so the others must be undone."""
        steps = [*map(self.write_step, self.some_names()), self.append_step(self.pick(STACKS))]

        def send():
            with self.client.batch() as batch:
                for step in steps:
                    call(batch.ops, step)
                batch.ops.AssignAdd(ref="small/tickets", value=[1 << 40])
                batch.ops.Gather(params=SMALL_TABLE, indices="small/tickets")
            raise AssertionError("a batch with a bad index was accepted")

        self.attempt(steps, send, {tensord.InvalidArgument: []})

    def read_name(self):
        step = Step(self.pick(NAMES), "contents")

        def send():
            step.result = digest(self.client.variable(step.name).read())

        self.attempt([step], send, {tensord.NotFound: [Step(step.name, "exists", result=False)]})

    def write_name(self):
        """All race to create the variable. Only the winner replaces it, and then deletes it."""
        name = self.pick(self.owned or NAMES)
        method = self.pick(["replace", "delete"]) if self.owned else "create"
        step = Step(name, method, () if method == "delete" else self.vector(), writes=True)

        def send():
            if method == "delete":
                step.result = self.client.delete(name)
            else:
                value = np.full(step.arguments[1], step.arguments[0], np.int64)
                if_exists = "fail" if method == "create" else "replace"
                step.result = self.client.create(name, value, if_exists=if_exists).version_seen

        refusals = {}
        if method == "create":
            refusals[tensord.AlreadyExists] = [Step(name, "exists", result=True)]
        request = self.attempt([step], send, refusals)
        if request.steps == [step]:
            # Versions start again after a delete, but the next create cannot end before it began.
            step.order = request.end if method == "create" else request.start
            self.owned = set() if method == "delete" else {name}

    MIX = (
        *[push] * 3,
        *[read, use_stack, write_name] * 2,
        *[add, read_several, write_several, push_then_pull, pull_then_push],
        *[fetch_and_add, take_and_reset, refused_batch, read_name],
    )

    # Requests

    def run(self, *steps, refusals=None):
        def send():
            if len(steps) == 1:
                outputs = [call(self.client.ops, steps[0])]
            else:
                batch = self.client.batch()
                for step in steps:
                    call(batch.ops, step)
                outputs = batch.run()
            for step, output in zip(steps, outputs, strict=True):
                record(step, output)

        self.attempt(steps, send, refusals or {})

    def interruptions(self):
        return self.trial.stops + (self.relay.breaks if self.relay else 0)

    def attempt(self, steps, send, refusals):
        """`refusals` has the errors that may occur, each with the reads that it amounts to."""
        self.doing = ", ".join(f"{step.name}.{step.method}" for step in steps)
        before = self.interruptions()
        if self.relay and self.chance(0.15):
            self.relay.break_at = self.pick(["request", "reply", "reply"])
        request = Request(self.name, self.trial.now(), 0, list(steps))
        error = None
        try:
            send()
        except tensord.TensordError as raised:
            error = raised
        request.end = self.trial.now()
        request.retried = self.interruptions() != before
        writes = any(step.writes for step in steps)
        self.trial.count("retried writes", writes and request.retried)
        if isinstance(error, tensord.OutcomeUnknown) and writes and request.retried:
            self.trial.count("unknown outcomes")  # no retries ran out, so the change was made
        elif error:
            if type(error) not in refusals:
                self.trial.fail(f"refused with {type(error).__name__}", f"{request}: {error}")
            self.trial.count(type(error).__name__)
            request.steps = refusals.get(type(error), [])
        self.history.append(request)
        return request


class Exporter(Actor):
    """Downloads exports, and now and then stops reading for a while."""

    def __init__(self, trial, name, seed, prefix, rest):
        super().__init__(trial, name, seed)
        self.prefix, self.rest = prefix, rest

    def take_turn(self):
        self.export(pause=self.pick([0, 0, self.rest]))
        time.sleep(self.rest)

    def export(self, pause=0):
        """Returns whether all of it came. The server may cut a download to make room."""
        self.doing = f"an export of {self.prefix!r}"
        request = Request(self.name, self.trial.now(), 0)
        with self.trial.server.client(timeout=3 * PATIENCE_SECONDS) as client:
            try:
                client.connection.request("GET", f"/v1/export?prefix={self.prefix}")
                response = client.connection.getresponse()
                request.end = self.trial.now()
                time.sleep(pause)
                body = response.read()
            except (ConnectionError, http.client.HTTPException):
                self.trial.count("broken exports")
                return False
        if response.status != 200:
            if response.status != 503:
                self.trial.fail("export refused", f"{response.status} {body}")
            return False
        tensors, _ = unpack_safetensors(body)
        for name, model in self.trial.models.items():
            if name.startswith(self.prefix):
                result = model.digest_of_export(name, tensors)
                request.steps.append(Step(name, "contents", result=result))
        self.history.append(request)
        self.trial.count("whole exports")
        return True
