"""The launcher on a real Ray cluster, in a network namespace that has only loopback.

The tests skip anywhere else, and `test_in_a_network_namespace` runs this file again inside one.
"""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from namespace import ISOLATED, run_isolated

import tensord

if not (importlib.util.find_spec("ray") and importlib.util.find_spec("torch")):
    pytest.skip("needs ray and torch", allow_module_level=True)

NODES, ROWS, STEPS = 3, 90, 150


@pytest.mark.skipif(ISOLATED, reason="the other tests run directly")
def test_in_a_network_namespace():
    run_isolated(__file__)


@pytest.fixture(scope="module")
def ray():
    if not ISOLATED:
        pytest.skip("runs in a network namespace")
    paths = [Path(tensord.__file__).parents[1], Path(__file__).parent]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # nodes are then at 127.0.0.1
        patch.delenv("TENSORD_TOKEN", raising=False)
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(NODES):
                cluster.add_node(num_cpus=1, object_store_memory=80 << 20, include_dashboard=False)
            ray.init(cluster.address)
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def train(urls):
    """Each step adds 1 to every row of one table, and to Adagrad's sums for the other."""
    import torch

    client = tensord.connect(urls, token="secret")
    tables = [tensord.torch.Embedding(client, name, ROWS, 4, initializer="zeros") for name in "ab"]
    optimizers = tensord.torch.SGD(tables[0], lr=1), tensord.torch.Adagrad(tables[1])
    for step in range(STEPS):
        if step == STEPS - 1:
            wait_until(lambda: "killed" in client)
        for table, optimizer in zip(tables, optimizers, strict=True):
            (-table(torch.randperm(ROWS).repeat(2)).sum() / 2).backward()
            optimizer.step()
            optimizer.zero_grad()


def test_a_shard_is_killed_mid_run_and_no_update_is_lost_or_doubled(ray, tmp_path):
    with tensord.ray.launch(3, data_dir=tmp_path, token="secret") as urls:
        client, before = tensord.connect(urls, token="secret"), urls.pids()
        workers = [ray.remote(max_retries=0)(train).remote(urls) for _ in range(2)]
        wait_until(lambda: "a" in client and client["a"][0, 0] >= STEPS // 3)
        os.kill(before[1], signal.SIGKILL)
        client.create("killed", True)
        ray.get(workers, timeout=300)
        assert [old == new for old, new in zip(before, urls.pids(), strict=True)] == [1, 0, 1]
        for name in ("a", "b/adagrad/sum"):
            assert np.array_equal(client[name].read(), np.full((ROWS, 4), 2 * STEPS))
        for url in urls:
            alone = tensord.connect(url, token="secret", check_shards=False)
            assert alone["b/adagrad/step"].read() == 2 * STEPS
        with pytest.raises(tensord.Unauthenticated):
            tensord.connect(urls)


def test_shards_spread_over_nodes_outlive_their_actors_and_keep_their_data(ray, tmp_path):
    values = np.arange(7)
    with tensord.ray.launch(data_dir=tmp_path, flags=["--durability", "snapshot"]) as urls:
        where = lambda _: ray.get_runtime_context().get_node_id()  # noqa: E731
        assert len(set(ray.get([actor.__ray_call__.remote(where) for actor in urls.actors]))) == 3
        table, first = tensord.connect(urls).create("table", values), urls.pids()[0]
        tensord.connect(urls).snapshot()
        ray.kill(urls.actors[0], no_restart=False)
        wait_until(lambda: urls.pids()[0] != first)
        table[:] = table.read() * 2
        pids = urls.pids()
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)
    with tensord.ray.launch(data_dir=tmp_path, port=8500) as urls:
        assert urls == [f"http://127.0.0.1:{port}" for port in (8500, 8501, 8502)]
        assert np.array_equal(tensord.connect(urls)["table"].read(), values * 2)


JOB = """
import os, sys, ray, tensord
ray.init(sys.argv[1])
urls = tensord.ray.launch(2, data_dir=sys.argv[2], flags=["--durability", "snapshot"])
tensord.connect(urls).create("table", range(7))
print(*urls.pids(), file=open(sys.argv[2] + "/pids", "w"), flush=True)
"""


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_the_end_of_a_job_lets_its_servers_save(ray, tmp_path, ending):
    address = ray.get_runtime_context().gcs_address
    subprocess.run([sys.executable, "-c", JOB + ending, address, tmp_path], check=True)
    with tensord.ray.launch(2, data_dir=tmp_path) as urls:
        assert tensord.connect(urls)["table"].read().tolist() == list(range(7))
    wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


def test_tasks_and_actors_get_the_token_and_checkpoints_do_not(ray, tmp_path):
    token = "no-file-may-hold-this"
    with tensord.ray.launch(1, data_dir=tmp_path, token=token) as urls:
        variable = tensord.connect(urls, token=token).create("v", 7)

        class Reader:
            def read(self):
                return variable.read()

        fresh = ray.remote(max_calls=1, num_cpus=0)  # a worker that was never given the token
        reader = ray.remote(Reader).remote()
        reads = [
            fresh(lambda given: given.read()).remote(variable),
            fresh(lambda given: given.read()).remote(ray.put(variable)),
            fresh(lambda: variable.read()).remote(),
            reader.read.remote(),
        ]
        assert ray.get(reads) == [7] * 4
        assert token.encode() not in ray.cloudpickle.dumps(variable)


def test_a_shard_that_cannot_start_says_why(ray, tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)did not start.*sometimes"):
        tensord.ray.launch(1, data_dir=tmp_path, flags=["--durability", "sometimes"])
    with pytest.raises(RuntimeError, match=r"(?s)did not start.*no-such-program"):
        tensord.ray.launch(1, data_dir=tmp_path, binary="no-such-program")
    with pytest.raises(ValueError, match="count = 0"):
        tensord.ray.launch(0, data_dir=tmp_path)
