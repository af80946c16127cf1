"""The program as an operator meets it: options, signals, logs and metrics."""

import http.client
import re
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
from support import binary_path


def run(*flags, env=None):
    command = [binary_path(), *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)


def test_help_and_version():
    assert "--data-dir DIR" in run("--help").stdout
    assert re.fullmatch(r"tensord \d+\.\d+\.\d+\n", run("--version").stdout)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--lisen", "x"], 'did you mean "listen"'),
        (["serve"], "serve"),
        (["--threads"], "needs a value"),
        (["--threads", "0"], '--threads: "0"'),
        (["--threads", "1.5"], '--threads: "1.5"'),
        (["--max-memory", "8X"], '--max-memory: "8X"'),
        (["--max-memory", "-1"], '--max-memory: "-1"'),
        (["--max-memory", "8"], "16M or more"),
        (["--timeout", "nan"], '--timeout: "nan"'),
        (["--durability", "snapshots"], 'did you mean "snapshot"'),
        (["--data-dir", ""], "empty"),
        (["--listen", "8470"], "HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], "HOST:PORT"),
        (["--isa", "mmx"], "mmx"),
    ],
)
def test_a_bad_option_is_named(flags, named):
    ended = run(*flags)
    assert ended.returncode != 0
    assert named in ended.stderr


def test_a_bad_variable_is_named():
    assert "TENSORD_MAX_BODY" in run(env={"TENSORD_MAX_BODY": "lots"}).stderr


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ([], 1 << 28),
        (["--max-memory", "1.5G"], 3 << 29),
        (["--max-memory=512Mi"], 1 << 29),
        (["--max-memory", "100000000"], 10**8),
    ],
)
def test_flags_win_and_unknown_variables_are_ignored(start_server, flags, limit):
    env = {"TENSORD_MAX_MEMORY": "256m", "TENSORD_PORT": "tcp://x:1", "TENSORD_VERSION": "9"}
    with start_server(*flags, env=env).client() as client:
        assert client.metrics()["tensord_memory_limit_bytes"] == limit


def test_a_port_in_use_is_named(server):
    address = "{}:{}".format(*server.address)
    ended = run("--listen", address, "--durability", "none")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert f"cannot listen on {address}: Address already in use" in ended.stderr


def test_without_durability_no_file_is_touched(start_server, tmp_path):
    server = start_server(cwd=tmp_path)
    with server.client() as client:
        client.create(w=np.ones(2))
        client.request("POST", "/v1/snapshot").error(409)
    assert server.stop() == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_lets_requests_finish(start_server, tmp_path, stop):
    server = start_server("--data-dir", tmp_path)
    body = b'{"dtype": "int8", "data": 7}'
    head = b"PUT /v1/variables/w HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    with socket.create_connection(server.address) as busy, server.client() as idle:
        idle.listing()
        busy.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body))
        assert b"100 Continue" in busy.recv(100)
        server.process.send_signal(stop)
        with pytest.raises(ConnectionError):
            for _ in range(6000):
                socket.create_connection(server.address).close()
                time.sleep(0.01)
        busy.sendall(body)
        reply = http.client.HTTPResponse(busy)
        reply.begin()
        assert reply.status == 201
        assert server.process.wait(60) == 0
    with start_server("--data-dir", tmp_path).client() as client:
        assert client.read("w") == 7


def test_metrics_count_requests_under_bounded_labels(start_server):
    with start_server("--threads", "1").client() as client:
        client.create(w=np.ones(100, np.float32))
        for i in range(3):
            client.op("Gather", params="w", indices=[i * 60])
            client.op(f"Made{i}Up")
            client.request("GET", f'/odd"{i}')
        seen = client.metrics()
    counts = {k.partition("{")[2]: v for k, v in seen.items() if "requests_total" in k}
    assert counts == {
        'op="put",status="201"}': 1,
        'op="Gather",status="200"}': 2,
        'op="Gather",status="400"}': 1,
        'op="op",status="404"}': 3,
        'op="unknown",status="404"}': 3,
    }
    histogram = 'tensord_request_duration_seconds_bucket{op="Gather",status="200",le="+Inf"}'
    assert seen[histogram] == 2
    assert (seen["tensord_variables"], seen["tensord_variable_bytes"]) == (1, 400)
    assert seen["tensord_received_bytes_total"] > 400


def test_the_access_log_has_one_line_for_each_request(start_server):
    server = start_server("--access-log")
    with server.client() as client:
        client.get("a\nforged line")
    with socket.create_connection(server.address) as connection:
        connection.sendall(b"GET /\x1b[31m\xff HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"404" in connection.recv(100)
    server.stop()
    lines = server.log().splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z (info|warning) ", line) for line in lines)
    assert sum("GET /v1/variables/a%0Aforged%20line 400 " in line for line in lines) == 1
    assert sum("GET /?[31m? 404 " in line for line in lines) == 1
