import pickle
import subprocess

import numpy as np
import pytest
from helpers import Proxy, assert_same, random_bits

import tensord
from tensord import testing
from tensord._connection import Connection, ConnectionLost

TOKEN = "a-token-for-tests-100%"


def make_certificate(folder):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{command} {names}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def tls_server(certificate):
    key = certificate.with_name("key.pem")
    with testing.server("--tls-cert", certificate, "--tls-key", key) as server:
        yield server


def test_tokens(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORD_TOKEN", raising=False)
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    with testing.server("--token-file", tmp_path / "token") as server:
        for token in (None, "wrong"):
            with pytest.raises(tensord.Unauthenticated):
                server.connect(token=token)
        with pytest.raises(tensord.Unauthenticated):  # refused before its end has been sent
            server.connect(check_shards=False).create("v", np.zeros(10_000_000))
        client = server.connect(token=f"{TOKEN}\r\n")
        assert TOKEN not in repr(client)
        pickle.loads(pickle.dumps(client)).create("v", 1)
        monkeypatch.setenv("TENSORD_TOKEN", TOKEN)
        assert "v" in server.connect()


def test_tls_carries_everything(tls_server, certificate, tmp_path):
    client = pickle.loads(pickle.dumps(tls_server.connect(ca_file=certificate)))
    data = random_bits((3000, 100), "bfloat16")
    variable = client.create("v", data)
    assert_same(variable[[1, 2]], data[[1, 2]])
    client.export(tmp_path / "file")
    assert_same(client.load(tmp_path / "file", if_exists="replace")[0].read(), data)


def test_certificates_are_verified(tls_server, certificate):
    with pytest.raises(tensord.TlsError, match="certificate"):
        tls_server.connect()
    with pytest.raises(tensord.TlsError, match="localhost"):
        tensord.connect(tls_server.url.replace("127.0.0.1", "localhost"), ca_file=certificate)
    with pytest.raises(tensord.InvalidArgument, match="ca_file"):
        tls_server.connect(ca_file=certificate.with_name("missing"))


def test_a_retry_that_meets_another_certificate_leaves_the_outcome_unknown(tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path)
    with testing.server("--tls-cert", certificate, "--tls-key", tmp_path / "key.pem") as server:
        client = server.connect(ca_file=certificate)

        def lose_the_reply(_):
            monkeypatch.undo()
            make_certificate(tmp_path)
            server.kill()
            server.restart()
            raise ConnectionLost

        monkeypatch.setattr(Connection, "read_head", lose_the_reply)
        with pytest.raises(tensord.OutcomeUnknown, match="certificate") as caught:
            client.create("v", 1)
        assert type(caught.value.__cause__) is tensord.TlsError
        with pytest.raises(tensord.TlsError):
            client.create("v", 1)


def test_memory_limit_is_reported():
    with testing.server("--max-memory", "32M") as server, server.connect() as client:
        for arguments in ({"shape": 20_000_000}, {"data": np.zeros(10_000_000)}):
            with pytest.raises((tensord.ResourceExhausted, tensord.TooLarge)):
                client.create("v", **arguments)
        assert client.create("v", 1).read() == 1


def test_a_path_in_the_url_prefixes_every_request(urls):
    with Proxy(urls[0]) as proxy:
        with pytest.raises(tensord.NotFound):
            tensord.connect(f"{proxy.url}/team%20a/")
        assert proxy.requests[0].startswith(b"GET /team%20a/v1/digest ")


@pytest.mark.parametrize(
    "options",
    [
        {"url": []},
        {"url": ""},
        {"url": "ftp://127.0.0.1"},
        {"url": "http://127.0.0.1:port"},
        {"url": "http://me:secret@127.0.0.1"},
        {"token": "two\r\nlines"},
        {"timeout": 0},
    ],
)
def test_bad_options_are_refused(urls, options):
    with pytest.raises(tensord.InvalidArgument, match=next(iter(options))):
        tensord.connect(**{"url": urls[0]} | options)
