import pytest
from nginx import start_nginx  # noqa: F401

import tensord
from tensord import testing
from tensord.testing import tensord_client, tensord_flags, tensord_server  # noqa: F401


@pytest.fixture(scope="session")
def shared_servers():
    with testing.servers(4, "--threads", "1") as servers:
        yield servers


@pytest.fixture
def urls(shared_servers):
    """Four empty servers."""
    yield [server.url for server in shared_servers]
    for server in shared_servers:
        with server.connect(check_shards=False) as client:
            for variable in client.variables():
                variable.delete()


@pytest.fixture
def client(urls):
    """A client of the last server alone."""
    with tensord.connect(urls[3]) as client:
        yield client


@pytest.fixture
def shards(urls):
    """A client of the first three servers."""
    with tensord.connect(urls[:3]) as client:
        yield client


@pytest.fixture(params=["client", "shards"])
def either(request):
    return request.getfixturevalue(request.param)
