"""Hosts that vanish or pause, and hosts with and without IPv6.

Most tests change the network, so they skip anywhere but in a namespace that has only loopback.
`test_in_a_network_namespace` runs this file again inside one.
"""

import ctypes
import errno
import os
import platform
import re
import shutil
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import Proxy
from namespace import ISOLATED, run_isolated

import tensord
from tensord import _connection, testing

ROOT = Path(__file__).parents[3]
IMAGE_ADDRESS = re.search(r"TENSORD_LISTEN=(\S+)", (ROOT / "Dockerfile").read_text())[1]
IPV6_SETTINGS = Path("/proc/sys/net/ipv6")

isolated = pytest.mark.skipif(not ISOLATED, reason="runs in a network namespace")
not_isolated = pytest.mark.skipif(ISOLATED, reason="runs outside the namespace")


@not_isolated
def test_in_a_network_namespace():
    run_isolated(__file__)


@isolated
@pytest.mark.parametrize(("size", "faults"), [(1, []), (8_000_000, []), (1, ["drop reply"])])
def test_a_host_that_vanished_between_requests_is_noticed(urls, monkeypatch, size, faults):
    monkeypatch.setattr(_connection, "USER_TIMEOUT_MS", 300)
    with Proxy(urls[0]) as proxy:
        client = tensord.connect(proxy.url, timeout=1e6, retry_timeout=0)  # only TCP can give up
        proxy.faults.extend(faults)  # a socket that was opened for a retry is watched afterwards
        client.create("v", 0)
        monkeypatch.setattr(_connection, "CONNECT_TIMEOUT", 0.1)
        subprocess.run(["ip", "link", "set", "lo", "down"], check=True)
        try:
            with pytest.raises(tensord.Unavailable):
                client.create("w", np.zeros(size))
        finally:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@not_isolated
def test_a_live_server_that_does_not_read_is_waited_for(tensord_server, monkeypatch):
    monkeypatch.setattr(_connection, "USER_TIMEOUT_MS", 100)
    client = tensord_server.connect(retry_timeout=0)
    variable = client.create("v", shape=8_000_000)
    tensord_server.process.send_signal(signal.SIGSTOP)
    resume = threading.Timer(3, tensord_server.process.send_signal, [signal.SIGCONT])
    resume.start()
    try:
        client.ops.AssignAdd(ref=variable, value=np.ones(8_000_000, "f4"))
    finally:
        resume.join()
    assert (variable.version, variable[-1]) == (2, 1)


@not_isolated
def test_the_server_probes_a_silent_peer_within_15_seconds(tensord_server):
    port = int(tensord_server.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as peer:
        ends = rf":{port:04X} \w+:{peer.getsockname()[1]:04X}"
        # After the state and the queues come the kind of timer, 2 for keepalive, and its ticks.
        timer = re.search(rf"{ends} 01 \S+ 02:(\w+)", Path("/proc/net/tcp").read_text())
    assert timer and int(timer[1], 16) <= 15 * os.sysconf("SC_CLK_TCK")


def refuse_ipv6_sockets():
    """Makes socket(AF_INET6) fail as it does in a kernel that was booted without IPv6."""
    socket_call = {"x86_64": 41, "aarch64": 198}[platform.machine()]
    load, jump_if_equal, finish = 0x20, 0x15, 0x06
    steps = [
        (load, 0, 0, 0),  # the system call
        (jump_if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),  # its first argument
        (jump_if_equal, 0, 1, socket.AF_INET6),
        (finish, 0, 0, 0x0005_0000 | errno.EAFNOSUPPORT),
        (finish, 0, 0, 0x7FFF_0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, set_no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(set_no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


@isolated
@pytest.mark.skipif(not IPV6_SETTINGS.exists(), reason="needs IPv6")
@pytest.mark.parametrize(
    ("setting", "prepare", "hosts"),
    [
        ("bindv6only", None, ["127.0.0.1", "[::1]"]),
        ("conf/all/disable_ipv6", None, ["127.0.0.1"]),
        ("conf/all/disable_ipv6", refuse_ipv6_sockets, ["127.0.0.1"]),
    ],
)
def test_the_images_address_serves_every_family_that_the_host_has(setting, prepare, hosts):
    environment = {"PATH": os.environ["PATH"], "TENSORD_LISTEN": IMAGE_ADDRESS}
    command = [testing.find_binary(), "--no-auth", "--durability", "none"]
    (IPV6_SETTINGS / setting).write_text("1")
    server = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, preexec_fn=prepare)
    try:
        bound = b"0.0.0.0" if prepare else b"[::]"
        assert server.stdout.readline() == b"listening on http://%b:8470\n" % bound
        for host in hosts:
            assert tensord.connect(f"{host}:8470").variables() == []
        if shutil.which("wget"):
            subprocess.run(ROOT / "deploy/healthcheck", env=environment, check=True)
    finally:
        server.terminate()
        server.communicate()
        (IPV6_SETTINGS / setting).write_text("0")
