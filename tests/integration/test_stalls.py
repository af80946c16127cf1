"""Requests that wait hold up only what they use, and a server that stalls says so and can stop."""

import contextlib
import http.client
import json
import os
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from support import binary_path, is_sanitized, wait_until


class Disk:
    """The log hangs after its first sync, because a file that it opens is a pipe with no reader."""

    def __init__(self, start_server, data, *flags):
        first = start_server("--data-dir", data)
        with first.client() as client:
            client.create(other=np.array([7]))
        assert first.stop() == 0
        self.server = start_server("--data-dir", data, *flags)
        self.pipe = data / "SYNCED"
        os.mkfifo(self.pipe)
        self.connections = contextlib.ExitStack()

    def send(self, method, path, body):
        connection = http.client.HTTPConnection(*self.server.address, timeout=60)
        self.connections.callback(connection.close)
        connection.request(method, path, json.dumps(body))
        return connection

    def hang(self):
        """Gives a PUT's connection. Its variable stays busy while the log may be reading it."""
        creator = self.send("PUT", "/v1/variables/busy", {"dtype": "int64", "data": 0})
        with self.server.client() as client:
            wait_until(lambda: client.metrics()["tensord_variables"] == 2)
        return creator

    def recover(self):
        self.connections.callback(os.close, os.open(self.pipe, os.O_RDONLY | os.O_NONBLOCK))


@pytest.fixture
def disk(start_server, tmp_path):
    disk = Disk(start_server, tmp_path, "--stall-timeout", "1")
    with disk.connections:
        yield disk


def test_waiters_take_no_thread_and_hold_up_no_other_variable(disk):
    disk.hang()
    add = {"ref": "busy", "value": 1}
    writers = [disk.send("POST", "/v1/ops/AssignAdd", add) for _ in range(300)]
    with disk.server.client() as client:
        wait_until(lambda: client.metrics()["tensord_connections"] > 300)
        assert client.op("Gather", params="other", indices=0).ok()["output"] == 7
        client.request("GET", "/openapi.json").ok()
    assert disk.server.status("Threads") < 30
    disk.recover()
    sums = [json.load(writer.getresponse())["output_ref"]["data"] for writer in writers]
    assert sorted(sums) == list(range(1, 301))


def test_health_fails_during_a_stall_and_not_after(disk):
    with disk.server.client() as client:
        creator = disk.hang()
        wait_until(lambda: client.request("GET", "/healthz").status != 200)
        assert "stalled" in client.request("GET", "/healthz").error(503, "unavailable")
        disk.recover()
        assert creator.getresponse().status == 201
        wait_until(lambda: client.request("GET", "/healthz").status == 200)


def test_a_request_that_computes_for_long_is_no_stall(start_server):
    server = start_server("--stall-timeout", "1")
    with server.client() as client, server.client() as probe, ThreadPoolExecutor(1) as pool:
        client.create(w=np.zeros((1, 256), np.float32))
        zeros = {"dtype": "int64", "shape": [1 << 20], "initializer": {"type": "zeros"}}
        client.put("ids", zeros).ok()
        read = {"op": "SparseSegmentSum", "data": "w", "indices": "ids", "segment_ids": "ids"}
        count, probes = 1, 0
        while probes < 20:  # the batch grows until it outlasts the timeout
            reply, probes = pool.submit(client.batch, [read] * count), 0
            while not wait([reply], 0.1).done:
                probe.request("GET", "/healthz").ok()
                probes += 1
            reply.result().ok()
            count *= 2


def test_a_stalled_server_still_ends_on_sigterm(disk):
    disk.hang()
    assert disk.server.stop() == 1
    assert "the stop has stalled" in disk.server.log()


def test_sigterm_ends_a_recovery(start_server, tmp_path):
    start_server("--data-dir", tmp_path).stop()
    (tmp_path / "MANIFEST").unlink()
    os.mkfifo(tmp_path / "MANIFEST")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--listen", f"127.0.0.1:{port}", "--data-dir", tmp_path]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([binary_path(), *flags], stderr=subprocess.PIPE) as process:
        try:
            wait_until(is_listening)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_server_that_can_start_no_more_threads_goes_on(start_server, tmp_path):
    if is_sanitized():
        pytest.skip("a sanitizer needs more address space than this leaves")

    def ask_for_huge_stacks():
        resource.setrlimit(resource.RLIMIT_STACK, (4 << 30, resource.RLIM_INFINITY))

    server = start_server("--data-dir", tmp_path, preexec_fn=ask_for_huge_stacks)
    threads, room = server.status("Threads"), (server.status("VmSize") << 10) + (2 << 30)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (room, room))

    def work(_):
        with server.client() as client:
            for _ in range(5):
                client.op("AssignAdd", ref="w", value="ones").ok()
                client.listing()
                client.request("POST", "/v1/snapshot").ok()

    with server.client() as client, ThreadPoolExecutor(8) as pool:
        for name, value in ("w", 0), ("ones", 1):
            initializer = {"type": "constant", "value": value}
            client.put(name, {"dtype": "int8", "shape": [1 << 23], "initializer": initializer}).ok()
        list(pool.map(work, range(8)))
        assert client.get("w", slice="-1").ok()["data"] == 40
    assert server.status("Threads") == threads
