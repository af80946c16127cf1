"""Every op family, PUT, GET, import and export, through each interface, sorted by gap.

A cell's floor is the faster of NumPy and TensorFlow in process for the kernel, plus a bare socket
for the bytes that the interface moves. Its gap is its time over that floor. JSON and binary
requests are ready-made, and their replies are not decoded; Python and PyTorch do both.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import kernels
import numpy as np
import safetensors.numpy
from common import (
    JSON,
    SAFETENSORS,
    RawClient,
    bare_socket,
    http_request,
    in_fresh_process,
    median_seconds,
    port_of,
    print_table,
)
from matrix_cells import ALL_ROWS, FLOAT_ROWS, SIZES, Cell, cells, operands

import tensord
import tensord.testing

SECONDS = 0.06


@dataclass
class Row:
    what: str
    label: str
    interface: str
    seconds: float
    floor: float

    @property
    def gap(self) -> float:
        return self.seconds / self.floor


@dataclass
class Bench:
    client: tensord.Client
    raw: RawClient
    bare: Callable[[int, int], float]

    def compare(
        self,
        what: str,
        label: str,
        requests: dict[str, bytes],
        python: Callable[[], object],
        kernel: float = 0,
    ) -> Iterator[Row]:
        """The last request is the binary one, whose floor is Python's too."""
        floor = kernel
        for interface, request in requests.items():
            seconds = median_seconds(partial(self.raw.send, request), SECONDS)
            floor = kernel + self.bare(len(request), len(self.raw.body))
            yield Row(what, label, interface, seconds, floor)
        yield Row(what, label, "Python", median_seconds(python, SECONDS), floor)

    def clear(self) -> None:
        for variable in self.client.variables():
            variable.delete()


def typed(array: Any) -> dict[str, Any]:
    """Floats get the digits that Python's json gives a list of them."""
    wide = array if array.dtype.kind == "i" else array.astype(np.float64)
    return {"dtype": array.dtype.name, "data": wide.tolist()}


def on_both_wires(method: str, target: str, arguments: dict[str, Any]) -> dict[str, bytes]:
    arrays = {k: np.ascontiguousarray(v) for k, v in arguments.items() if isinstance(v, np.ndarray)}
    rest = {k: v for k, v in arguments.items() if k not in arrays}
    text = rest | {k: typed(v) for k, v in arrays.items()}
    binary = safetensors.numpy.save(arrays, {"json": json.dumps(rest)})
    return {
        "JSON": http_request(method, target, text["data"] if method == "PUT" else text),
        "binary": http_request(method, target, binary, SAFETENSORS),
    }


def op_rows(bench: Bench, cell: Cell) -> Iterator[Row]:
    arguments = dict(cell.work.arguments)
    for name in cell.stored:
        arguments[name] = bench.client.create(name, arguments[name], if_exists="replace").name
    if "List" in cell.op:
        arguments |= {"store_as": "list", "if_exists": "replace"}
    kernel = min(
        kernels.time_numpy(cell.work), kernels.time_tensorflow(cell.op, cell.dtype, cell.work)
    )
    requests = on_both_wires("POST", f"/v1/ops/{cell.op}?return=none", arguments)
    python = partial(getattr(bench.client.ops, cell.op), **arguments)
    yield from bench.compare(cell.op, cell.label, requests, python, kernel)


def variable_rows(bench: Bench) -> Iterator[Row]:
    for dtype, width in ALL_ROWS:
        for size, elements in SIZES.items():
            label, data = f"{dtype} x {width}, {size}", operands(dtype, width, elements).rows
            create = partial(bench.client.create, "w", data, if_exists="replace")
            target = "/v1/variables/w?if_exists=replace&return=none"
            yield from bench.compare(
                "PUT", label, on_both_wires("PUT", target, {"data": data}), create
            )
            wires = {"JSON": JSON, "binary": SAFETENSORS}
            gets = {k: http_request("GET", "/v1/variables/w", b"", v) for k, v in wires.items()}
            yield from bench.compare("GET", label, gets, bench.client.variable("w").read)


def checkpoint_rows(bench: Bench, folder: Path) -> Iterator[Row]:
    """The kernel is the safetensors library, reading or writing the same file in memory."""
    for count, elements in ((1, 64), (100, 10_000), (1000, 10_000), (10_000, 37)):
        bench.clear()
        label, path = f"{count:,} x {elements:,} float32", folder / "checkpoint"
        tensors = {f"layer{i}/kernel": np.ones(elements, np.float32) for i in range(count)}
        body = safetensors.numpy.save(tensors)
        path.write_bytes(body)
        request = http_request("POST", "/v1/import?if_exists=replace", body, SAFETENSORS)
        load = partial(bench.client.load, path, if_exists="replace")
        kernel = median_seconds(partial(safetensors.numpy.load, body), SECONDS)
        yield from bench.compare("import", label, {"binary": request}, load, kernel)
        export = partial(bench.client.export, path)
        kernel = median_seconds(partial(safetensors.numpy.save, tensors), SECONDS)
        yield from bench.compare(
            "export", label, {"binary": http_request("GET", "/v1/export")}, export, kernel
        )


def train(table: Any, optimizer: Any, ids: Any, grad: Any) -> None:
    table(ids).backward(grad)
    optimizer.step()
    optimizer.zero_grad()


def torch_rows(bench: Bench) -> Iterator[Row]:
    """The kernel is the same step on a local sparse torch.nn.Embedding."""
    import torch

    import tensord.torch

    torch.set_num_threads(1)
    for dtype, width in FLOAT_ROWS:
        for size, elements in SIZES.items():
            bench.clear()
            given, kind = operands(dtype, width, elements), getattr(torch, dtype)
            ids, grad = torch.from_numpy(given.ids), torch.ones(given.rows.shape, dtype=kind)
            local = torch.nn.Embedding(len(given.table), width, sparse=True, dtype=kind)
            remote = tensord.torch.Embedding(bench.client, "e", len(given.table), width, dtype=kind)
            steps = (
                partial(train, remote, tensord.torch.Adagrad([remote]), ids, grad),
                partial(train, local, torch.optim.Adagrad(local.parameters()), ids, grad),
            )
            seconds, kernel = (median_seconds(step, SECONDS) for step in steps)
            moved = given.rows.nbytes + given.ids.nbytes
            floor = kernel + bench.bare(moved, 0) + bench.bare(given.ids.nbytes, given.rows.nbytes)
            yield Row("Embedding step", f"{dtype} x {width}, {size}", "PyTorch", seconds, floor)


@contextlib.contextmanager
def start() -> Iterator[Bench]:
    with tensord.testing.server() as server, bare_socket() as bare:
        yield Bench(server.connect(), RawClient(port_of(server)), bare)


def measure_torch() -> list[Row]:
    with start() as bench:
        return list(torch_rows(bench))


def measure(match: str) -> Iterator[Row]:
    if re.search(match, "Embedding"):  # PyTorch's compiler and TensorFlow cannot share a process
        yield from in_fresh_process(measure_torch)
    with start() as bench, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if re.search(match, "import export"):
            yield from checkpoint_rows(bench, Path(folder))
        if re.search(match, "PUT GET"):
            yield from variable_rows(bench)
        for cell in cells():
            if re.search(match, cell.op):
                yield from op_rows(bench, cell)


def report(match: str = "", shown: int = 15) -> None:
    rows = sorted(measure(match), key=lambda row: -row.gap)
    gaps = defaultdict(list)
    for row in rows:
        gaps[row.what, row.interface].append(row.gap)

    def summary(what: str, interface: str) -> str:
        found = gaps.get((what, interface))
        return f"{statistics.median(found):.1f} ({max(found):.1f})" if found else ""

    interfaces = ["JSON", "binary", "Python", "PyTorch"]
    print_table(
        f"Gap over {len(rows)} cells: median (worst)",
        ["Request", *interfaces],
        ([what, *(summary(what, i) for i in interfaces)] for what in sorted({w for w, _ in gaps})),
    )
    print_table(
        "The widest gaps",
        ["Request", "Cell", "Interface", "Time, µs", "Floor, µs", "Gap"],
        (
            [
                r.what,
                r.label,
                r.interface,
                *(f"{1e6 * t:,.0f}" for t in (r.seconds, r.floor)),
                f"{r.gap:.1f}",
            ]
            for r in rows[:shown]
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only requests like this, as in Gather|PUT")
    parser.add_argument("--show", type=int, default=15, help="how many cells to list")
    options = parser.parse_args()
    report(options.match, options.show)
