"""Private servers for tests: context managers, and pytest fixtures where pytest is installed."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensord._client import Client, connect
from tensord._environment import READY, binary_name

START_TIMEOUT = 60.0
STOP_TIMEOUT = 30.0


def find_binary() -> str:
    """The server named by $TENSORD_BINARY, or else the one on the PATH."""
    wanted = binary_name()
    found = shutil.which(wanted)
    if found is None:
        raise FileNotFoundError(
            f"there is no program {wanted!r}: put tensord on the PATH, or set TENSORD_BINARY to it"
        )
    return found


class Server:
    """A running server on a free loopback port. Use it in a `with` block.

    It is in memory only, unless `flags` choose another `--durability`. Then its data is in a
    temporary directory, unless they give a `--data-dir`. $TENSORD_* settings do not reach it.
    """

    url: str
    process: subprocess.Popen[str]

    def __init__(
        self, *flags: str | os.PathLike[str], binary: str | os.PathLike[str] | None = None
    ) -> None:
        self._command = [os.fspath(word) for word in (binary or find_binary(), *flags)]
        self._folder = Path(tempfile.mkdtemp(prefix="tensord-"))
        self._started: list[subprocess.Popen[str]] = []
        self._clean_up = weakref.finalize(self, _clean_up, os.getpid(), self._started, self._folder)
        try:
            self._start("127.0.0.1:0")
        except BaseException:
            self.close()
            raise

    def _start(self, address: str) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TENSORD_")}
        # As variables, these yield to the caller's flags.
        environment["TENSORD_LISTEN"] = address
        environment["TENSORD_DURABILITY"] = "none"
        environment["TENSORD_DATA_DIR"] = str(self._folder / "data")
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._started.append(self.process)
        output = self.process.stdout
        assert output is not None
        line = output.readline() if select.select([output], [], [], START_TIMEOUT)[0] else ""
        if not line.startswith(READY):
            self.kill()
            raise RuntimeError(f"{' '.join(self._command)} did not start:\n{self.log}")
        self.url = line.removeprefix(READY).strip()

    @property
    def log(self) -> str:
        """What the server has written to standard error."""
        return (self._folder / "log").read_text(errors="replace")

    def connect(self, **options: Any) -> Client:
        """A client, with the options of `tensord.connect`."""
        return connect(self.url, **options)

    def kill(self) -> None:
        """Ends the server as a crash would."""
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        """Ends the server cleanly, and returns its exit status."""
        return _stop(self.process)

    def restart(self) -> None:
        """Starts the server again on the same port and data, after stopping it if it runs."""
        self.stop()
        self._start(self.url.partition("://")[2])

    def close(self) -> None:
        """Stops the server and removes its temporary files."""
        self._clean_up()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _stop(process: subprocess.Popen[str]) -> int:
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIMEOUT)
    finally:
        process.kill()
        if process.stdout:
            process.stdout.close()
    return process.wait()


def _clean_up(owner: int, processes: list[subprocess.Popen[str]], folder: Path) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's server alone
        for process in processes:
            _stop(process)
        shutil.rmtree(folder, ignore_errors=True)


def server(*flags: str | os.PathLike[str], binary: str | os.PathLike[str] | None = None) -> Server:
    """Starts a `Server`: `with tensord.testing.server("--max-memory", "1G") as server: ...`"""
    return Server(*flags, binary=binary)


@contextlib.contextmanager
def servers(
    count: int, *flags: str | os.PathLike[str], binary: str | os.PathLike[str] | None = None
) -> Iterator[list[Server]]:
    """Starts several, to shard over."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Server(*flags, binary=binary)) for _ in range(count)]


with contextlib.suppress(ModuleNotFoundError):
    import pytest

    @pytest.fixture
    def tensord_flags() -> list[str]:
        """More flags for `tensord_server`. Override or parametrize it."""
        return []

    @pytest.fixture
    def tensord_server(tensord_flags: list[str]) -> Iterator[Server]:
        """A private, in-memory server for one test."""
        with Server(*tensord_flags) as running:
            yield running

    @pytest.fixture
    def tensord_client(tensord_server: Server) -> Iterator[Client]:
        """A client of `tensord_server`."""
        with tensord_server.connect() as client:
            yield client
