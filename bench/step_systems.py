"""The systems of the step benchmark. Each sets up a table and gives a pull and a push.

Every peer takes the fastest route that is known for it.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common import UNIFORM, child, connect_when_open, free_port
from numpy.typing import NDArray

import tensord.testing

Array = NDArray[Any]
ROWS, WIDTH, RATE, FIRST_ACCUM = 1_000_000, 64, 0.05, 0.1


@dataclass
class System:
    pull: Callable[[Array], Any]
    push: Callable[[Array, Array], object]
    # Pushes the first ids' gradient and pulls the second ids, in one round trip.
    both: Callable[[Array, Array, Array], object] | None = None


# Opens a worker's connection to a shared server. Its argument is whether that is the first.
Connect = Callable[[bool], contextlib.AbstractContextManager[System]]


@contextlib.contextmanager
def tensord_server(
    *flags: str | Path, batched: bool = False, binary: Path | None = None, **options: Any
) -> Iterator[System]:
    with tensord.testing.server(*flags, binary=binary) as server:
        client = server.connect(**options)
        var = client.create("var", shape=(ROWS, WIDTH), initializer=UNIFORM)
        constant = {"type": "constant", "value": FIRST_ACCUM}
        accum = client.create("accum", shape=(ROWS, WIDTH), initializer=constant)

        def both(ids: Array, grad: Array, next_ids: Array) -> object:
            with client.batch() as batch:
                batch.SparseApplyAdagrad(var=var, accum=accum, lr=RATE, grad=grad, indices=ids)
                rows = batch.Gather(params=var, indices=next_ids)
            return rows.result()

        yield System(
            lambda ids: client.ops.Gather(params=var, indices=ids),
            lambda ids, grad: client.ops.SparseApplyAdagrad(
                var=var, accum=accum, lr=RATE, grad=grad, indices=ids
            ),
            both if batched else None,
        )


def _serve_tensorflow(address: str) -> None:
    import tensorflow as tf

    tf.distribute.Server({"ps": [address]}, job_name="ps", task_index=0).join()


@contextlib.contextmanager
def tensorflow_server() -> Iterator[Connect]:
    """Its gRPC server, through graph callables that are compiled beforehand.

    This process opens no session, so it may still fork. The first to connect fills the table.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow.compat.v1 as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    tf.disable_eager_execution()
    address = f"127.0.0.1:{free_port()}"
    var = tf.Variable(tf.random.uniform([ROWS, WIDTH]))
    accum = tf.Variable(tf.fill([ROWS, WIDTH], FIRST_ACCUM))
    ids, grad = tf.placeholder(tf.int64, [None]), tf.placeholder(tf.float32, [None, WIDTH])
    rows = var.sparse_read(ids)
    apply = tf.raw_ops.ResourceSparseApplyAdagrad(
        var=var.handle, accum=accum.handle, lr=RATE, grad=grad, indices=ids, use_locking=True
    )

    @contextlib.contextmanager
    def connect(first: bool) -> Iterator[System]:
        with tf.Session(f"grpc://{address}") as session:
            if first:
                session.run(tf.global_variables_initializer())
            compiled = session._make_callable_from_options
            yield System(
                compiled(CallableOptions(feed=[ids.name], fetch=[rows.name])),
                compiled(CallableOptions(feed=[ids.name, grad.name], target=[apply.name])),
            )

    with child(_serve_tensorflow, address):
        yield connect


@contextlib.contextmanager
def tensorflow() -> Iterator[System]:
    with tensorflow_server() as connect, connect(True) as system:
        yield system


class TorchTable:
    def __init__(self) -> None:
        import torch

        torch.set_num_threads(1)
        self.from_numpy = torch.from_numpy
        self.var, self.accum = torch.rand(ROWS, WIDTH), torch.full((ROWS, WIDTH), FIRST_ACCUM)

    def pull(self, ids: Any) -> Any:
        return self.var.index_select(0, ids)

    def push(self, ids: Any, grad: Any) -> None:
        accum = self.accum.index_select(0, ids).addcmul_(grad, grad)
        self.accum.index_copy_(0, ids, accum)
        rows = self.var.index_select(0, ids).addcmul_(grad, accum.rsqrt_(), value=-RATE)
        self.var.index_copy_(0, ids, rows)

    def pull_array(self, ids: Array) -> Any:
        return self.pull(self.from_numpy(ids)).numpy()

    def push_array(self, ids: Array, grad: Array) -> None:
        self.push(self.from_numpy(ids), self.from_numpy(grad))


_served: list[TorchTable] = []


def _rpc_pull(ids: Any) -> Any:
    return _served[0].pull(ids)


def _rpc_push(ids: Any, grad: Any) -> None:
    _served[0].push(ids, grad)


def join_rpc(name: str, rank: int, port: int) -> Any:
    """Over TCP, as between two hosts."""
    import torch.distributed.rpc

    rpc: Any = torch.distributed.rpc
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"tcp://127.0.0.1:{port}",
        num_worker_threads=2,
        _transports=["uv"],
        _channels=["basic"],
    )
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)
    return rpc


def _serve_torch(port: int) -> None:
    _served.append(TorchTable())
    join_rpc("ps", 0, port)
    time.sleep(3600)


@contextlib.contextmanager
def torch_rpc() -> Iterator[System]:
    import torch

    port, wrap = free_port(), torch.from_numpy
    with child(_serve_torch, port):
        rpc = join_rpc("worker", 1, port)
        yield System(
            lambda ids: rpc.rpc_sync("ps", _rpc_pull, (wrap(ids),)),
            lambda ids, grad: rpc.rpc_sync("ps", _rpc_push, (wrap(ids), wrap(grad))),
        )
        rpc.shutdown(graceful=False)


@contextlib.contextmanager
def ray_actor() -> Iterator[System]:
    """On the same node, so that large arrays travel by shared memory."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(PYTHONWARNINGS="ignore")
    import ray

    ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    table: Any = ray.remote(TorchTable).remote()
    yield System(
        lambda ids: ray.get(table.pull_array.remote(ids)),
        lambda ids, grad: ray.get(table.push_array.remote(ids, grad)),
    )
    ray.shutdown()


@contextlib.contextmanager
def redis_rows() -> Iterator[System]:
    """A key for each row and its accumulator. The client computes, so a step is not atomic."""
    import redis

    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(server.kill)
        connect_when_open(port).close()
        store: Any = redis.Redis("127.0.0.1", port)
        pulled = np.full((1, 2, WIDTH), FIRST_ACCUM, np.float32)
        for start in range(0, ROWS, 10_000):
            store.mset(dict.fromkeys(range(start, start + 10_000), pulled.tobytes()))

        def pull(ids: Array) -> Array:
            nonlocal pulled
            joined = b"".join(store.mget(ids.tolist()))
            pulled = np.frombuffer(joined, np.float32).reshape(-1, 2, WIDTH)
            return pulled[:, 0]

        def push(ids: Array, grad: Array) -> None:
            rows = pulled.copy()
            rows[:, 1] += grad * grad
            rows[:, 0] -= RATE * grad / np.sqrt(rows[:, 1])
            store.mset(dict(zip(ids.tolist(), map(np.ndarray.tobytes, rows), strict=True)))

        yield System(pull, push)
