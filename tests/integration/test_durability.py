"""The data directory, through the real binary: restarts, kills, damage and a full disk.

TENSORD_KILLS sets how many times the server is killed under load, and TENSORD_SEED when.
"""

import contextlib
import http.client
import os
import random
import resource
import shutil
import stat
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import DTYPES, SAFETENSORS, Client, Server, assert_same, binary_path, wait_until

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
MIB = 1 << 20


@pytest.fixture
def data(tmp_path):
    return tmp_path / "nested" / "data"


@pytest.fixture
def start(start_server, data):
    """Starts a server on `data`, and gives it with a client."""
    with contextlib.ExitStack() as stack:

        def start(*flags, **options):
            server = start_server("--data-dir", data, *flags, **options)
            return server, stack.enter_context(server.client(SAFETENSORS))

        yield start


def run(data, *flags):
    command = [binary_path(), "--listen", "127.0.0.1:0", "--data-dir", data, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def contents(data):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in data.iterdir()}


def disk_use(data):
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in data.iterdir())
    return disk_use(data)


def fill(client):
    """Stores every kind of value."""
    for dtype in DTYPES:
        client.create(**{f"dense/{dtype.name}:é": np.arange(6).reshape(2, 3).astype(dtype)})
    client.create(scalar=np.float32("nan"), empty=np.zeros((0, 3)), gone=np.int8(1))
    client.delete("gone").ok()
    elements = [np.ones(2, np.int16), None, np.ones((1, 3), np.int16)]
    client.create(list={"element_dtype": "int16", "element_shape": -1, "elements": elements})
    shard = {"index": 1, "count": 2, "shape": [7, 2]}
    for kind in ("uniform", "normal", "truncated_normal"):
        table = {"dtype": "float32", "shape": [3, 2], "initializer": {"type": kind}}
        client.create(**{kind: table | {"shard": shard}})


def run_every_example(client):
    catalog = client.request("GET", "/v1/ops", headers={"Accept": "application/json"}).json()
    with Client(client.url) as plain:
        for op in catalog["ops"]:
            own = {name: f"{op['name']}/{name}" for name in catalog["example_variables"]}
            used = {k: v for k, v in op["example"].items() if isinstance(v, str) and v in own}
            plain.create(**{own[v]: catalog["example_variables"][v] for v in used.values()})
            arguments = op["example"] | {key: own[name] for key, name in used.items()}
            plain.op(op["name"], **arguments | {"store_as": f"{op['name']}/result"}).ok()


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.parametrize("next_mode", ["sync", "snapshot"])
def test_every_value_and_op_comes_back(start, ending, next_mode):
    server, client = start()
    fill(client)
    run_every_example(client)
    before = client.state()
    getattr(server, ending)()
    server, client = start("--durability", next_mode)
    assert_same(client.state(), before)
    server.kill()
    assert_same(start()[1].state(), before)


def test_snapshot_mode_goes_back_to_its_last_snapshot(start):
    server, client = start("--durability", "snapshot")
    client.create(a=np.int32(1))
    client.request("POST", "/v1/snapshot").ok()
    saved = client.state()
    client.create(a=np.int32(2), b=np.int32(3))
    server.kill()
    assert_same(start()[1].state(), saved)


@pytest.mark.parametrize("mode", ["sync", "snapshot"])
def test_the_interval_saves_only_after_a_change(start, mode):
    server, client = start("--durability", mode, "--snapshot-interval", 0.02)
    client.create(a=np.int32(1))
    wait_until(lambda: "saved snapshot" in server.log())
    time.sleep(0.2)
    assert server.log().count("saved snapshot") == 1
    server.kill()
    assert start()[1].read("a") == 1


def test_none_touches_no_file(start, data):
    server, client = start("--durability", "none")
    client.create(a=np.int32(1))
    client.request("POST", "/v1/snapshot").error(409, "conflict")
    assert server.stop() == 0
    assert not data.parent.exists()


def test_a_snapshot_opens_with_the_safetensors_library(start, data):
    server, client = start()
    tensors = {"w": np.arange(300_001, dtype=np.float32), "b/ias": np.array([True, False])}
    client.create(**tensors)
    assert server.stop() == 0
    (part,) = data.glob("*.safetensors")
    assert_same(load_file(part), tensors)


def test_files_are_private_and_few_and_strangers_are_left_alone(start, data):
    server, client = start(umask=0)
    client.create(a=np.int32(1))
    client.request("POST", "/v1/snapshot").ok()
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in data.iterdir()} == {0o600}
    assert disk_use(data) < 3 * MIB
    strangers = [data / name for name in ("log-notes", "log-1", "snapshot-00000001.state.bak")]
    for path in strangers:
        path.touch()
    client.create(a=np.int32(2))
    assert server.stop() == 0
    assert all(path.exists() for path in strangers)
    assert disk_use(data) < 1.5 * MIB
    assert disk_use(data) - (data / "RESERVE").stat().st_size < 20_000


def test_disk_use_stays_bounded_and_shrinks_when_asked(start, data):
    server, client = start()
    client.create(a=np.zeros(MIB // 8, np.int64))
    most = 0
    for _ in range(500):
        client.op("AssignAdd", ref="a", value=np.ones(MIB // 8, np.int64)).ok()
        most = max(most, disk_use(data))
    assert most < 250 * MIB
    client.request("POST", "/v1/snapshot").ok()
    assert disk_use(data) < 70 * MIB
    server.kill()
    assert (start()[1].read("a") == 500).all()


@pytest.mark.parametrize("mode", ["sync", "snapshot"])
@pytest.mark.parametrize("as_list", [False, True])
def test_variables_that_fill_the_memory_come_back(start, data, mode, as_list):
    flags = ["--durability", mode, "--max-memory", "48M"]
    server, client = start(*flags)
    value = np.arange(10_000)
    value = {"element_dtype": "int64", "elements": [value]} if as_list else value
    count = 0
    while client.put(f"v{count}", value, **{"return": "none"}).status == 201:
        count += 1
    assert count > 300
    assert server.stop() == 0, server.log()
    assert "--max-memory" in run(data, "--max-memory", "24M").stderr
    assert len(start(*flags)[1].listing()) == count


def test_a_directory_in_use_is_refused(start, data):
    start()
    for flags in ([], ["--check"]):
        refusal = run(data, *flags)
        assert refusal.returncode == 1
        assert f"{data}: it is in use" in refusal.stderr


@pytest.mark.parametrize("pattern", ["log-00000000", "*.safetensors", "*.state", "MANIFEST"])
def test_damage_is_reported_and_nothing_is_touched(start, data, pattern):
    server, client = start()
    client.create(a=np.arange(1000))
    client.request("POST", "/v1/snapshot").ok()
    client.create(b=np.arange(1000, 2000))
    server.kill()
    before = contents(data)
    verdict = run(data, "--check")
    assert verdict.returncode == 0
    assert "2 variables" in verdict.stderr
    assert contents(data) == before

    (path,) = data.glob(pattern)
    damaged = bytearray(path.read_bytes())
    damaged[damaged.find(np.int64(1500).tobytes()) if "log" in pattern else 20] ^= 1
    path.write_bytes(damaged)
    before = contents(data)
    for flags in ([], ["--check"]):
        refusal = run(data, *flags)
        assert refusal.returncode == 1
        assert f"{path.name} is damaged at offset" in refusal.stderr
    assert contents(data) == before


def test_check_creates_nothing(data, tmp_path):
    assert "No such file" in run(data, "--check").stderr
    assert "none of tensord's files" in run(tmp_path, "--check").stderr
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_507_until_there_is_space(start):
    server, client = start()
    client.create(a=np.int32(1))
    server.kill()
    server, client = start()
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    message = client.op("AssignAdd", ref="a", value=np.int32(1)).error(507, "resource_exhausted")
    assert "the disk is full" in message
    client.request("POST", "/v1/snapshot").error(507)
    assert client.read("a") == 1
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    client.op("AssignAdd", ref="a", value=np.int32(10)).ok()
    server.kill()
    assert start()[1].read("a") == 11


def test_a_failed_write_is_503_until_a_restart(start):
    server, client = start()
    client.create(a=np.int32(1), b=np.int32(5))
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    client.op("AssignAdd", ref="a", value=np.int32(1)).error(503, "unavailable")
    assert "the log has failed" in client.put("c", np.int32(1)).error(503)
    client.get("a").error(503)  # it holds a change that is not on disk
    assert client.read("b") == 5
    assert server.stop() == 1
    assert start()[1].read("a") == 1


def test_a_directory_of_format_1_opens(start, data):
    """It holds a snapshot, a closed segment and an open one. No later release may change it."""
    shutil.copytree(FIXTURE, data)
    assert run(data, "--check").returncode == 0
    _, client = start()
    listed = {entry["name"]: entry for entry in client.listing()}
    versions = {name: entry["version"] for name, entry in listed.items()}
    assert versions == {"band": 1, "dense/kernel:0": 3, "queue": 3, "shard": 1, "sevens": 1}
    assert listed["shard"]["shard"] == {"index": 1, "count": 2, "shape": [5]}
    assert_same(client.read("shard"), np.array([True, False]))
    assert_same(client.read("dense/kernel:0"), np.array([[2, 3], [10, 10]], np.float32))
    assert_same(client.read("sevens"), np.full(3, 7, np.uint64))
    assert_same(client.read("band"), np.array([[3, 2], [0, 4]], np.int32))
    queue = [np.array([1], np.int8), None, np.array([4, 5], np.int8)]
    assert_same(client.get("queue").ok()["elements"], queue)


class Worker(threading.Thread):
    """Moves one unit between two tables with each batch, and resends it until it is answered."""

    WIDTH = 4096

    def __init__(self, index, server, acknowledged):
        super().__init__()
        self.index, self.server, self.acknowledged = index, server, acknowledged
        self.failure = None

    def send(self, client):
        row = {"indices": np.array([self.index]), "updates": np.ones((1, self.WIDTH), np.int64)}
        ops = [
            {"op": "ScatterSub", "ref": "from", **row},
            {"op": "Gather", "params": "from", "indices": row["indices"]},
            {"op": "ScatterAdd", "ref": "to", **row},
        ]
        sequence = self.acknowledged + 1
        key = {"Idempotency-Key": f"worker {self.index}", "Idempotency-Sequence": str(sequence)}
        results = client.batch(ops, headers=key).ok()["results"]
        assert (results[1]["output"] == -sequence).all()
        self.acknowledged = sequence

    def run(self):
        try:
            with self.server.client(SAFETENSORS) as client:
                while True:
                    self.send(client)
        except (OSError, http.client.HTTPException):
            pass
        except AssertionError as failure:
            self.failure = failure


def keep_snapshotting(server):
    with contextlib.suppress(OSError, http.client.HTTPException), server.client() as client:
        while True:
            client.request("POST", "/v1/snapshot")
            time.sleep(0.02)


def kill_during_recovery(data, seconds):
    command = [binary_path(), "--listen", "127.0.0.1:0", "--data-dir", data]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        time.sleep(seconds)
        assert process.poll() is None, process.stderr.read()
        process.kill()


def check_tables(server, acknowledged):
    with server.client(SAFETENSORS) as client:
        source, target = client.get("from").ok(), client.get("to").ok()
    counts = target["data"][:, 0]
    assert (target["data"] == counts[:, None]).all(), "half an op"
    assert (source["data"] == -target["data"]).all(), "half a batch"
    assert source["version"] == target["version"] == 1 + counts.sum()
    assert (counts >= acknowledged).all(), "an acknowledged update was lost"
    assert (counts <= np.add(acknowledged, 1)).all(), "an update was doubled"


def test_kills_lose_nothing_and_double_nothing(data):
    rng = random.Random(int(os.environ.get("TENSORD_SEED", "1")))
    acknowledged = [0] * 4
    with Server("--data-dir", data) as server, server.client(SAFETENSORS) as client:
        zeros = np.zeros((len(acknowledged), Worker.WIDTH), np.int64)
        client.create(**{"from": zeros, "to": zeros, "ballast": np.arange(MIB)})
    for _ in range(int(os.environ.get("TENSORD_KILLS", "15"))):
        if rng.random() < 0.3:
            kill_during_recovery(data, rng.uniform(0, 0.03))
        with Server("--data-dir", data) as server:
            check_tables(server, acknowledged)
            workers = [Worker(i, server, count) for i, count in enumerate(acknowledged)]
            threads = [*workers, threading.Thread(target=keep_snapshotting, args=[server])]
            threads = threads if rng.random() < 0.6 else workers
            for thread in threads:
                thread.start()
            time.sleep(rng.uniform(0, 0.15))
            assert server.kill() == -9, server.log()
            for thread in threads:
                thread.join()
        assert [worker.failure for worker in workers] == [None] * len(workers)
        acknowledged = [worker.acknowledged for worker in workers]
    with Server("--data-dir", data) as server:
        check_tables(server, acknowledged)
    assert min(acknowledged) > 0
    print(f"{sum(acknowledged)} batches were acknowledged")
