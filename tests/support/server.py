"""Runs the binary at $TENSORD_BINARY."""

import os
import re
import select
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from .client import Client
from .waiting import PATIENCE_SECONDS
from .wire import JSON


def binary_path():
    path = os.environ.get("TENSORD_BINARY")
    if not path:
        raise RuntimeError("set TENSORD_BINARY to the path of the tensord program")
    return os.path.abspath(path)


def is_sanitized():
    """A sanitizer's own memory makes the server's resident size meaningless."""
    return bool(re.search(rb"__[at]san_init", Path(binary_path()).read_bytes()))


class Server:
    """A running server: on a free port, and in memory unless given --data-dir or --durability.

    Leaving its `with` block stops it, and fails unless it exits cleanly, as it does not after a
    crash or a sanitizer's report. A test that ends it some other way calls `stop` or `kill`.
    """

    def __init__(self, *flags, env=None, **popen_options):
        flags = [str(flag) for flag in flags]
        given = {flag.partition("=")[0] for flag in flags}
        if "--listen" not in given:
            flags += ["--listen", "127.0.0.1:0"]
        if not given & {"--data-dir", "--durability"}:
            flags += ["--durability", "none"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TENSORD_")}
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._stopped = False
        self.process = subprocess.Popen(
            [binary_path(), *flags],
            env=inherited | (env or {}),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            **popen_options,
        )
        self.url = self._await_url()
        self.address = (urlsplit(self.url).hostname, urlsplit(self.url).port)

    def _await_url(self):
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = self.process.stdout.readline() if ready else ""
        if not line.startswith("listening on "):
            self.kill()
            raise RuntimeError(f"tensord did not start:\n{self.log()}")
        return line.split()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._log, self.process.stdout:
            if not self._stopped:
                status = self.stop()
                assert status == 0, f"tensord exited with {status}:\n{self.log()[-8000:]}"

    def client(self, wire=JSON, **options):
        return Client(self.url, wire, **options)

    def log(self):
        """Standard error so far."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def status(self, field):
        """A number from /proc/PID/status."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[1])

    def stop(self, signal_number=signal.SIGTERM):
        """Returns the exit status."""
        self._stopped = True
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)
