"""Many clients on a nearly full server, through lost replies, snapshots and kills.

Every result is checked against a model. A seed fixes what each client sends, though not how their
requests interleave. For a longer run, give a range: TENSORD_SEEDS=2-50 pytest -k against_a_model
"""

import os
import signal
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack

import pytest
from support import Server, history, is_sanitized, workload
from support.relay import Relay
from support.waiting import PATIENCE_SECONDS

import tensord

MAX_MEMORY = 256 << 20
TABLE_BYTES = int(0.895 * MAX_MEMORY)  # the other variables bring it to 90% at most
DIRECT_WORKERS, RELAYED_WORKERS = 10, 6
STOPS = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]
TURNS_BETWEEN_FAULTS = 15


def seeds():
    first, _, last = os.environ.get("TENSORD_SEEDS", "1").partition("-")
    return range(int(first), int(last or first) + 1)


class Trial:
    """A server with its clients. A failure is noted and the run goes on, so all kinds are shown."""

    def __init__(self, stack, data, seed):
        self.stack, self.data, self.seed = stack, data, seed
        self.counts, self.failures = Counter(), {}
        self.lock, self.finished = threading.Lock(), threading.Event()
        self.started = time.monotonic()
        self.stops, self.threads = 0, []
        self.start_server("127.0.0.1:0")
        with tensord.connect(self.server.url) as client:
            self.models = workload.create_variables(client, TABLE_BYTES, seed)
        if is_sanitized():
            self.snapshot()  # filling the tables again from the log would make a restart too slow

        self.relays = [
            stack.enter_context(Relay(self.server.address)) for _ in range(RELAYED_WORKERS)
        ]
        self.workers = [
            workload.Worker(self, f"worker {number}", [seed, number], relay)
            for number, relay in enumerate([None] * DIRECT_WORKERS + self.relays)
        ]
        for worker in self.workers:
            stack.enter_context(worker.client)
        self.exporters = [
            workload.Exporter(self, "small exporter", [seed, 100], workload.SMALL, rest=0.1),
            workload.Exporter(self, "full exporter", [seed, 101], "", rest=1),
        ]
        self.actors = [*self.workers, *self.exporters]

    def now(self):
        return time.monotonic() - self.started

    def count(self, event, times=1):
        with self.lock:
            self.counts[event] += times

    def fail(self, kind, evidence):
        with self.lock:
            self.failures.setdefault(kind, []).append(evidence)

    def start_server(self, address):
        flags = ["--data-dir", self.data, "--max-memory", MAX_MEMORY, "--threads", 3]
        self.server = self.stack.enter_context(Server(*flags, "--listen", address))

    def stop_server(self, signal_number):
        assert self.server.process.poll() is None, f"the server died:\n{self.server.log()[-4000:]}"
        peak = 1024 * self.server.status("VmHWM")
        if peak > 1.1 * MAX_MEMORY and not is_sanitized():
            self.fail("resident memory", f"{peak / MAX_MEMORY:.0%} of --max-memory")
        exit_status, log = self.server.stop(signal_number), self.server.log()
        if "Sanitizer" in log or (signal_number == signal.SIGTERM and exit_status != 0):
            self.fail("unclean stop", f"status {exit_status}:\n{log[-8000:]}")

    def restart(self, signal_number):
        """Relays sit on the replies that they lose, so those retries come after the restart."""
        for relay in self.relays:
            relay.gate.clear()
        time.sleep(0.1)
        self.stop_server(signal_number)
        self.start_again()

    def start_again(self):
        self.stops += 1  # no request that the stop broke can end before this
        self.start_server(self.server.url.removeprefix("http://"))
        for relay in self.relays:
            relay.gate.set()

    def act(self, actor):
        while not self.finished.is_set():
            actor.take_turn()
            actor.turns += 1

    def snapshot(self):
        with self.server.client(timeout=3 * PATIENCE_SECONDS) as client:
            client.request("POST", "/v1/snapshot").ok()

    def wait(self, what, unfinished):
        """Waits until `unfinished()` is empty. A sanitizer may make that slow, but not stop it."""
        last, deadline = None, None
        while left := unfinished():
            for thread in self.threads:
                if thread.done():
                    thread.result()  # raises what the thread did
            if left != last:
                last, deadline = left, time.monotonic() + PATIENCE_SECONDS
            if self.server.process.poll() is not None or time.monotonic() > deadline:
                doing = "".join(f"\n  {a.name}, turn {a.turns}: {a.doing}" for a in self.actors)
                raise AssertionError(
                    f"a stall while waiting for {what}: {left}{doing}\nThe server's exit status is"
                    f" {self.server.process.poll()}, and its log:\n{self.server.log()[-4000:]}"
                )
            time.sleep(0.01)

    def wait_for_turns(self):
        """Everybody must get on before the next restart, which would hide a stall by ending it."""
        goals = {worker: worker.turns + TURNS_BETWEEN_FAULTS for worker in self.workers}
        goals |= {exporter: exporter.turns + 1 for exporter in self.exporters}
        self.wait("turns", lambda: {a.name: n - a.turns for a, n in goals.items() if a.turns < n})

    def wait_for_threads(self, what, threads):
        self.wait(what, lambda: sum(not thread.done() for thread in threads))
        for thread in threads:
            thread.result()

    def run(self):
        self.threads = [in_thread(self.act, actor) for actor in self.actors]
        try:
            for number, signal_number in enumerate(STOPS):
                self.wait_for_turns()
                snapshot = in_thread(self.snapshot)
                if number % 2:  # the other snapshots are interrupted
                    self.wait_for_threads("a snapshot", [snapshot])
                    self.wait_for_turns()
                self.restart(signal_number)
            self.wait_for_turns()
        except Exception:
            self.fail("the run broke off", traceback.format_exc())
            self.server.kill()  # a new server lets stuck clients end, so their results are checked
            self.start_again()
        finally:
            self.finished.set()
        self.wait_for_threads("the last requests", self.threads)

        self.restart(signal.SIGKILL)
        assert self.exporters[-1].export(), "an export of an idle server failed"
        self.stop_server(signal.SIGTERM)

    def check(self):
        requests = [request for actor in self.actors for request in actor.history]
        self.counts["requests"] = len(requests)
        try:
            history.check(self.models, requests)
        except history.Unexplained as error:
            self.fail("wrong result", str(error))
        if self.counts["unknown outcomes"] > 0.05 * self.counts["retried writes"]:
            self.fail("too many unknown outcomes", "over 5% of the retried writes")
        if self.counts["whole exports"] < 1 + len(STOPS):
            self.fail("too few whole exports", "downloads hardly ever end beside writers")


def in_thread(function, *arguments):
    """Unlike an executor's, a daemon thread that is stuck does not keep pytest from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@pytest.mark.parametrize("seed", seeds())
def test_many_clients_against_a_model(tmp_path, seed):
    with ExitStack() as stack:
        trial = Trial(stack, tmp_path, seed)
        try:
            trial.run()
            trial.check()
        except Exception:
            trial.fail("the run could not end", traceback.format_exc())
            trial.server.kill()
    summary = f"TENSORD_SEEDS={seed}: {dict(trial.counts)}"
    print(summary)
    found = [f"{kind} ({len(cases)}): {cases[0]}" for kind, cases in trial.failures.items()]
    if found:
        pytest.fail("\n\n".join([summary, *found]), pytrace=False)
