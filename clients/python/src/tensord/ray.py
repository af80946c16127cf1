"""Runs shards on a Ray cluster, each under an actor that Ray restarts."""

from __future__ import annotations

import collections
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tensord import _supervisor
from tensord._environment import READY, binary_name, token_or_default
from tensord._server import Backoff
from tensord.errors import InvalidArgument

# How long a restarted shard waits for its predecessor to let go of the port and the data.
RESTART_SECONDS = 600.0
# A new shard waits this long for its data, which an earlier job's server may still be saving.
HANDOVER_SECONDS = 120.0
DATA_IN_USE = "in use by another tensord"

# Ray ends an actor once nothing refers to it, and a caller may well keep only the URLs.
_running: dict[int, Shards] = {}


class Shards(list[str]):
    """The URLs of running shards, in order. They run until `stop()` or the end of the Ray job."""

    def __init__(self, actors: Sequence[Any]) -> None:
        super().__init__()
        self.actors = list(actors)
        _running[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets a plain list."""
        return list, (list(self),)

    def pids(self) -> list[int]:
        """The process id of each server, on its own node."""
        return list(ray.get([actor.pid.remote() for actor in self.actors]))

    def stop(self) -> None:
        """Returns once every server has saved its data and exited."""
        actors, self.actors = self.actors, []
        _running.pop(id(self), None)
        if actors and ray.is_initialized():
            ray.wait([actor.stop.remote() for actor in actors], num_returns=len(actors))
            for actor in actors:
                ray.kill(actor)

    def __enter__(self) -> Shards:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def launch(
    count: int | None = None,
    *,
    data_dir: str | os.PathLike[str],
    flags: Sequence[str] = (),
    token: str | None = None,
    port: int | None = None,
    binary: str | os.PathLike[str] | None = None,
    num_cpus: float = 0,
) -> Shards:
    """Starts shards on the cluster's nodes, and returns their URLs once all of them serve.

    A shard that dies comes back on the same node, URL and data.

    Args:
        count: Defaults to one for each node. Nodes share them evenly.
        data_dir: Shard i keeps its data in `data_dir/shard-i` on its node. If a node has that
            directory already, the shard goes there.
        flags: More flags for the servers, such as ["--max-memory", "64G"].
        token: What the servers require of clients. Defaults to $TENSORD_TOKEN.
        port: Shard i listens on `port + i`. Defaults to any free ports.
        binary: The server's path on the nodes. Defaults to $TENSORD_BINARY, or else to `tensord`.
        num_cpus: What each shard reserves of Ray's CPUs.
    """
    if count is not None and count < 1:
        raise InvalidArgument(f"count = {count}, expected 1 or more")
    if isinstance(flags, str):
        raise InvalidArgument(f"flags is {flags!r}, expected a list of strings")
    if not ray.is_initialized():
        ray.init()
    program = os.fspath(binary or binary_name())
    token = token_or_default(token)
    nodes = _usable_nodes(num_cpus)
    folders = [Path(data_dir).absolute() / f"shard-{i}" for i in range(count or len(nodes))]
    homes = _place(folders, nodes)
    ports = _choose_ports(homes, port)
    actor = ray.remote(num_cpus=num_cpus, max_restarts=-1, max_task_retries=-1)(_Shard)
    command = [program, *map(str, flags)]
    shards = Shards(
        [
            actor.options(**_on(home)).remote(_Plan(command, folder, own_port, token))
            for home, folder, own_port in zip(homes, folders, ports, strict=True)
        ]
    )
    try:
        shards += ray.get([actor.url.remote() for actor in shards.actors])
    except BaseException as error:
        shards.stop()
        if isinstance(error, RayActorError):
            raise RuntimeError(f"a shard did not start: {error}") from None
        raise
    return shards


def _usable_nodes(num_cpus: float) -> list[str]:
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    nodes.sort(key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))
    usable = [node["NodeID"] for node in nodes if node["Resources"].get("CPU", 0) >= num_cpus]
    if not usable:
        raise InvalidArgument(f"num_cpus = {num_cpus}, expected no more than some node has")
    return usable


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@ray.remote(num_cpus=0)
def _existing(folders: list[Path]) -> list[bool]:
    return [folder.is_dir() for folder in folders]


def _place(folders: list[Path], nodes: list[str]) -> list[str]:
    """The node for each shard: the least used of those that have its data, or else of all."""
    held = ray.get([_existing.options(**_on(node)).remote(folders) for node in nodes])
    homes: list[str] = []
    for found in zip(*held, strict=True):
        holders = [node for node, has in zip(nodes, found, strict=True) if has]
        homes.append(min(holders or nodes, key=homes.count))
    return homes


def _own_address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


@ray.remote(num_cpus=0)
def _free_ports(count: int) -> list[int]:
    host = _own_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    held = [socket.create_server((host, 0), family=family) for _ in range(count)]
    ports = [each.getsockname()[1] for each in held]
    for each in held:
        each.close()
    return ports


def _choose_ports(homes: list[str], first: int | None) -> list[int]:
    """Chosen before the actors exist, since a restarted actor remembers only its arguments."""
    if first is not None:
        return list(range(first, first + len(homes)))
    free = {
        node: ray.get(_free_ports.options(**_on(node)).remote(count))
        for node, count in collections.Counter(homes).items()
    }
    return [free[node].pop() for node in homes]


@dataclass(frozen=True)
class _Plan:
    command: list[str]
    folder: Path
    port: int
    token: str = field(repr=False)


class _Shard:
    """An actor that lives and dies with one server."""

    def __init__(self, plan: _Plan) -> None:
        self._serving = False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the property uses one that Ray has deprecated
            restarted = ray.get_runtime_context().was_current_actor_reconstructed
        backoff = Backoff(RESTART_SECONDS if restarted else HANDOVER_SECONDS)
        while failure := self._start(plan):
            if not ((restarted or DATA_IN_USE in failure) and backoff.wait()):
                raise RuntimeError(f"{plan.command[0]} did not start on {plan.folder}:\n{failure}")
        self._serving = True
        threading.Thread(target=self._die_with_server, daemon=True).start()

    def _start(self, plan: _Plan) -> str | None:
        """Returns what went wrong, if anything did."""
        host = _own_address()
        address = f"[{host}]:{plan.port}" if ":" in host else f"{host}:{plan.port}"
        plan.folder.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-I", "-S", _supervisor.__file__, str(os.getpid())]
        command += [*plan.command, "--listen", address, "--data-dir", str(plan.folder)]
        with tempfile.NamedTemporaryFile("w", prefix="tensord-token-") as token_file:
            print(plan.token, file=token_file, flush=True)
            self._process = subprocess.Popen(
                command + ["--token-file", token_file.name] * bool(plan.token),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            assert self._process.stdout is not None
            self._pid = int(self._process.stdout.readline())
            log = []
            for line in self._process.stdout:
                if line.startswith(READY):
                    self._url = line.removeprefix(READY).strip()
                    return None
                log.append(line)
                sys.stderr.write(line)
        return f"{''.join(log)}It exited with status {self._process.wait()}."

    def _die_with_server(self) -> None:
        for line in self._process.stdout or ():
            sys.stderr.write(line)
        if self._serving:
            os._exit(1)  # to Ray this is a crash, so it restarts the actor

    def url(self) -> str:
        return self._url

    def pid(self) -> int:
        return self._pid

    def stop(self) -> None:
        self._serving = False
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGTERM)
        self._process.wait()
