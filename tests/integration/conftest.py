import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))
pytest.register_assert_rewrite("support")

from support import WIRES, Server  # noqa: E402


@pytest.fixture
def start_server():
    """Starts servers with the given flags, and stops them when the test ends."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture
def server(start_server):
    """An empty server in memory."""
    return start_server()


@pytest.fixture
def client(server):
    """A JSON client of `server`."""
    with server.client() as client:
        yield client


@pytest.fixture(params=WIRES)
def wire_client(server, request):
    """A client of `server`, once for each wire."""
    with server.client(WIRES[request.param]) as client:
        yield client
