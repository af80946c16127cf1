"""What ten times the input costs in time and in memory, for inputs already out of cache."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from common import (
    UNIFORM,
    RawClient,
    http_request,
    median_seconds,
    memory_of,
    port_of,
    print_table,
    reset_peak_memory,
)
from numpy.typing import NDArray

import tensord
import tensord.testing
from tensord.testing import Server

WIDTH = 37
ROWS = 500_000  # 74 MB, several times the cache
Job = Callable[[], object]


def table(client: tensord.Client, name: str, *shape: int) -> tensord.Variable:
    return client.create(name, shape=shape, initializer=UNIFORM)


def ids(rows: int) -> NDArray[np.int64]:
    return np.random.default_rng(1).integers(rows, size=rows)


def put(server: Server, rows: int) -> Job:
    data = np.ones((rows, WIDTH), np.float32)
    return partial(server.connect().create, "w", data, if_exists="replace")


def get(server: Server, rows: int) -> Job:
    return table(server.connect(), "w", rows, WIDTH).read


def put_json(server: Server, rows: int) -> Job:
    row = b"[" + b",".join([b"0.12345678"] * WIDTH) + b"]"
    body = b'{"dtype": "float32", "data": [' + b",".join([row] * (rows // 2)) + b"]}"
    request = http_request("PUT", "/v1/variables/w?if_exists=replace", body)
    return partial(RawClient(port_of(server)).send, request)


def get_json(server: Server, rows: int) -> Job:
    table(server.connect(), "w", rows // 2, WIDTH)
    return partial(RawClient(port_of(server)).send, http_request("GET", "/v1/variables/w"))


def gather(server: Server, rows: int) -> Job:
    client = server.connect()
    return partial(client.ops.Gather, params=table(client, "w", rows, WIDTH), indices=ids(rows))


def scatter(server: Server, rows: int) -> Job:
    client = server.connect()
    ref, updates = (table(client, name, rows, WIDTH) for name in "wu")
    return partial(client.ops.ScatterUpdate, ref=ref, indices=ids(rows), updates=updates)


def adagrad(server: Server, rows: int) -> Job:
    client = server.connect()
    var, accum, grad = (table(client, name, rows, WIDTH) for name in "wag")
    apply = client.ops.SparseApplyAdagrad
    return partial(apply, var=var, accum=accum, lr=0.1, grad=grad, indices=ids(rows))


def write_slice(server: Server, rows: int) -> Job:
    client = server.connect()
    ref, value = table(client, "w", 2 * rows, WIDTH), table(client, "v", rows, WIDTH)
    assign = client.ops.StridedSliceAssign
    return partial(assign, ref=ref, value=value, begin=[2 * rows - 1], end=[0], strides=[-2])


def diagonal(server: Server, rows: int) -> Job:
    client = server.connect()
    source = table(client, "d", rows // WIDTH, WIDTH)
    return partial(client.ops.MatrixDiag, diagonal=source, store_as="out", if_exists="replace")


def scatter_list(server: Server, rows: int) -> Job:
    client = server.connect()
    tensor, order = table(client, "t", rows, WIDTH), np.random.default_rng(1).permutation(rows)
    scatter = client.ops.TensorListScatterV2
    return partial(scatter, tensor=tensor, indices=order, store_as="out", if_exists="replace")


def import_many(server: Server, rows: int) -> Job:
    import safetensors.numpy

    body = safetensors.numpy.save({f"v{i}": np.ones(WIDTH, np.float32) for i in range(rows // 20)})
    request = http_request("POST", "/v1/import?if_exists=replace", body)
    return partial(RawClient(port_of(server)).send, request)


JOBS: dict[str, Callable[[Server, int], Job]] = {
    "PUT": put,
    "GET": get,
    "PUT in JSON": put_json,
    "GET in JSON": get_json,
    "Gather": gather,
    "ScatterUpdate": scatter,
    "SparseApplyAdagrad": adagrad,
    "StridedSliceAssign": write_slice,
    "MatrixDiag": diagonal,
    "TensorListScatterV2": scatter_list,
    "Import of 25,000 variables": import_many,
}


def cost(make: Callable[[Server, int], Job], rows: int) -> tuple[float, int]:
    with tensord.testing.server() as server:
        job = make(server, rows)
        reset_peak_memory(server.process.pid)
        return median_seconds(job, 0.7), memory_of(server.process.pid, "VmHWM")


def row(name: str) -> list[str]:
    (seconds, peak), (long, high) = (cost(JOBS[name], rows) for rows in (ROWS, 10 * ROWS))
    return [name, f"{1e3 * seconds:.1f} ms", f"{long / seconds:.1f}x", f"{high / peak:.1f}x"]


def report() -> None:
    heads = ["Request", "Time at 1x", "Time at 10x", "Peak memory at 10x"]
    print_table("Ten times the input", heads, map(row, JOBS))


if __name__ == "__main__":
    report()
