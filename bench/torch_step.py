"""Times a full PyTorch training step: on tensord, on torch.distributed.rpc, and in process.

    python bench/torch_step.py [--tables 26] [--rows 100000] [--batch 2048] [--hidden 0]

A step looks up one bag for each sample in each table, feeds them to a dense head, and applies
Adagrad to the tables and SGD to the head. Every process has one PyTorch thread, and remote systems
use loopback TCP. Systems take turns, so that noise falls on all alike, and their losses must agree.
It starts the server that $TENSORD_BINARY names, on data under $TMPDIR.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from common import child, free_port, print_table
from step_systems import join_rpc
from torch import Tensor, nn
from torch.distributed import rpc
from torch.distributed.nn.api.remote_module import RemoteModule
from torch.distributed.optim import DistributedOptimizer

import tensord.testing
import tensord.torch

WIDTH, LR, HEAD_LR, ACCUMULATOR = 64, 0.05, 0.01, 0.1
ROUNDS, STEPS_A_ROUND = 6, 8
DISTRIBUTIONS = ("uniform", "zipf")
RPC_SYSTEMS = ("rpc, one RemoteModule", "rpc, a RemoteModule a table")

# From ids of shape [tables, batch, bag] and labels, to the loss.
Step = Callable[[Tensor, Tensor], float]


@dataclass(frozen=True)
class Workload:
    tables: int = 26
    rows: int = 100_000
    batch: int = 2048
    bag: int = 1
    hidden: int = 0

    def weight(self, table: int) -> Tensor:
        generator = torch.Generator().manual_seed(table)
        return torch.rand(self.rows, WIDTH, generator=generator).sub_(0.5)

    def batches(self, distribution: str, seed: int) -> list[tuple[Tensor, Tensor]]:
        rng, shape = np.random.default_rng(seed), (STEPS_A_ROUND, self.tables, self.batch, self.bag)
        if distribution == "uniform":
            ids = rng.integers(self.rows, size=shape)
        else:
            odds = 1 / np.arange(1, self.rows + 1)
            ids = rng.choice(rng.permutation(self.rows), shape, p=odds / odds.sum())
        labels = rng.integers(2, size=(STEPS_A_ROUND, self.batch, 1)).astype(np.float32)
        return list(zip(torch.from_numpy(ids), torch.from_numpy(labels), strict=True))


class Head(nn.Sequential):
    """The dense part of the model, which stays in the worker."""

    def __init__(self, work: Workload) -> None:
        torch.manual_seed(0)
        super().__init__(nn.Linear(work.tables * WIDTH, work.hidden or 1))
        if work.hidden:
            self.extend(nn.Sequential(nn.ReLU(), nn.Linear(work.hidden, 1)))
        self.optimizer = torch.optim.SGD(self.parameters(), HEAD_LR)

    def loss(self, features: Sequence[Tensor], labels: Tensor) -> Tensor:
        logits = self(torch.cat(list(features), 1))
        return nn.functional.binary_cross_entropy_with_logits(logits, labels)


class LocalTables(nn.ModuleList):
    def __init__(self, work: Workload, tables: Sequence[int]) -> None:
        make: Any = nn.EmbeddingBag.from_pretrained
        super().__init__(make(work.weight(t), False, mode="sum", sparse=True) for t in tables)

    def forward(self, ids: Tensor) -> list[Tensor]:
        return [table(own) for table, own in zip(self, ids, strict=True)]


def plain_step(work: Workload, tables: nn.Module, optimizer: torch.optim.Optimizer) -> Step:
    head = Head(work)

    def step(ids: Tensor, labels: Tensor) -> float:
        loss = head.loss(tables(ids), labels)
        torch.autograd.backward(loss)
        for each in (optimizer, head.optimizer):
            each.step()
            each.zero_grad()
        return loss.item()

    return step


def local_step(work: Workload) -> Step:
    tables = LocalTables(work, range(work.tables))
    optimizer = torch.optim.Adagrad(tables.parameters(), LR, initial_accumulator_value=ACCUMULATOR)
    return plain_step(work, tables, optimizer)


@contextlib.contextmanager
def tensord_step(work: Workload, durability: str) -> Iterator[Step]:
    with tensord.testing.server("--durability", durability) as server, server.connect() as client:
        make = tensord.torch.EmbeddingBag.from_pretrained
        tables = tensord.torch.EmbeddingCollection(
            make(client, f"table{t}", work.weight(t), False, mode="sum") for t in range(work.tables)
        )
        optimizer = tensord.torch.Adagrad(tables, LR, initial_accumulator_value=ACCUMULATOR)
        yield plain_step(work, tables, optimizer)
        server.kill()  # its last snapshot is of no use


def serve_rpc(port: int) -> None:
    join_rpc("server", 0, port)
    rpc.shutdown()


@contextlib.contextmanager
def rpc_server() -> Iterator[None]:
    port = free_port()
    with child(serve_rpc, port):
        join_rpc("worker", 1, port)
        yield
        rpc.shutdown()


def rpc_step(work: Workload, tables_a_module: int) -> Step:
    groups = [range(t, t + tables_a_module) for t in range(0, work.tables, tables_a_module)]
    modules: list[Any] = [RemoteModule("server/cpu", LocalTables, (work, own)) for own in groups]
    parameters = [each for module in modules for each in module.remote_parameters()]
    optimizer: Any = DistributedOptimizer(  # type: ignore[no-untyped-call]
        torch.optim.Adagrad, parameters, lr=LR, initial_accumulator_value=ACCUMULATOR
    )
    autograd: Any = torch.distributed.autograd
    head = Head(work)

    def step(ids: Tensor, labels: Tensor) -> float:
        with autograd.context() as context:
            parts = zip(modules, ids.split(tables_a_module), strict=True)  # type: ignore[no-untyped-call]
            # A view would travel with all of its storage.
            replies = [module.forward_async(own.clone()) for module, own in parts]
            loss = head.loss([each for reply in replies for each in reply.wait()], labels)
            autograd.backward(context, [loss])
            optimizer.step(context)
            gradients = autograd.get_gradients(context)
        for parameter in head.parameters():
            parameter.grad = gradients[parameter]
        head.optimizer.step()
        return loss.item()

    return step


def take_turns(work: Workload, distribution: str, steps: dict[str, Step]) -> dict[str, float]:
    """The median milliseconds a step of each system. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for seed in range(ROUNDS):
        batches, losses = work.batches(distribution, seed), {}
        for name, step in steps.items():
            start = time.perf_counter()
            losses[name] = [step(*batch) for batch in batches]
            times[name].append(1000 * (time.perf_counter() - start) / len(batches))
        for name, own in losses.items():
            np.testing.assert_allclose(own, losses["local"], rtol=1e-4, err_msg=name)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def measure(work: Workload) -> dict[str, dict[str, float]]:
    """Milliseconds a step, by distribution of the ids and by system."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(rpc_server())
        steps = {
            "tensord, snapshot": stack.enter_context(tensord_step(work, "snapshot")),
            "tensord, sync": stack.enter_context(tensord_step(work, "sync")),
            RPC_SYSTEMS[0]: rpc_step(work, work.tables),
            RPC_SYSTEMS[1]: rpc_step(work, 1),
            "local": local_step(work),
        }
        return {name: take_turns(work, name, steps) for name in DISTRIBUTIONS}


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    for name, default in vars(Workload()).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    work = Workload(**vars(parser.parse_args()))
    results = measure(work)
    baselines = (*RPC_SYSTEMS, "local")
    columns = ["Ids", "System", "ms a step", *(f"Speed against {name}" for name in baselines)]
    rows = (
        [ids, name, f"{own:.1f}", *(f"{times[baseline] / own:.2f}x" for baseline in baselines)]
        for ids, times in results.items()
        for name, own in times.items()
    )
    print_table(str(work), columns, rows)


if __name__ == "__main__":
    main()
