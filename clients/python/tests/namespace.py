"""Runs a file of tests again in a network namespace that has only loopback."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

ISOLATED = [name for _, name in socket.if_nameindex()] == ["lo"]


def isolate(*command):
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    wrapper = ["unshare", "--net", *user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return subprocess.run([*wrapper, *command], capture_output=True, text=True, timeout=900)


def run_isolated(file):
    if not shutil.which("unshare") or isolate("true").returncode:
        pytest.skip("cannot make a network namespace")
    result = isolate(sys.executable, "-m", "pytest", "-q", "-rs", file)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr
