"""Tokens, TLS, and the checks that keep web pages out."""

import http.client
import re
import socket
import ssl
import subprocess
import time

import numpy as np
import pytest
from support import binary_path

import tensord

TOKEN = "s3cret-token_1"
ROUTES = [
    ("GET", "/"),
    ("GET", "/metrics"),
    ("GET", "/openapi.json"),
    ("GET", "/v1/export"),
    ("GET", "/v1/variables"),
    ("HEAD", "/v1/variables/w"),
    ("PUT", "/v1/variables/w"),
    ("DELETE", "/v1/variables/w"),
    ("POST", "/v1/ops/Gather"),
    ("POST", "/v1/batch"),
    ("POST", "/v1/import"),
    ("POST", "/v1/snapshot"),
    ("OPTIONS", "/v1/batch"),
    ("GET", "/no/such/route"),
]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def refusal(*flags):
    command = [binary_path(), "--durability", "none", *map(str, flags)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode != 0
    assert ended.stdout == ""
    return ended.stderr


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.write_text(TOKEN + "\n")
    return path


def make_key_pair(folder, name):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return certificate, key


def test_only_the_probes_need_no_token(start_server, token_file):
    with start_server("--token-file", token_file).client() as client:
        for method, path in ROUTES:
            reply = client.request(method, path)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path
            assert client.request(method, path, headers=bearer(TOKEN)).status != 401
        client.request("GET", "/healthz").ok()
        client.request("GET", "/readyz").ok()


def test_a_token_must_match_whole_and_is_never_shown(start_server, token_file):
    server = start_server("--token-file", token_file, "--access-log")
    with server.client() as client:
        for wrong in (TOKEN[:-1], TOKEN + "x", TOKEN.upper(), ""):
            message = client.request("GET", "/", headers=bearer(wrong)).error(401)
            assert TOKEN[:-1] not in message
        client.request("GET", "/", headers={"Authorization": f"Basic {TOKEN}"}).error(401)
        client.request("GET", "/", headers={"Authorization": f"bearer  {TOKEN} "}).ok()
    server.stop()
    assert "401" in server.log()
    assert TOKEN[:-1] not in server.log()


@pytest.mark.parametrize("text", ["one\ntwo", "\ufeffone\r\ntwo\r\n", "\n  one \n\n\ttwo\n"])
def test_a_token_file_reads_as_editors_save_it(start_server, token_file, text):
    token_file.write_bytes(text.encode())
    with start_server("--token-file", token_file).client() as client:
        client.request("GET", "/", headers=bearer("one")).ok()
        client.request("GET", "/", headers=bearer("two")).ok()
        client.request("GET", "/", headers=bearer("")).error(401)


@pytest.mark.parametrize(
    ("content", "named"),
    [(b"\r\n \n", "no token"), ("abc".encode("utf-16"), "UTF-16"), (b"two words", "spaces")],
)
def test_an_unusable_token_file_stops_start_up(token_file, content, named):
    token_file.write_bytes(content)
    assert named in refusal("--listen", "127.0.0.1:0", "--token-file", token_file)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_must_be_meant(address):
    assert "--no-auth" in refusal("--listen", address)


@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://localhost:1"])
def test_web_pages_are_refused_on_every_route(client, origin):
    client.create(w=np.ones(2))
    for method, path in [*ROUTES, ("GET", "/healthz")]:
        assert client.request(method, path, headers={"Origin": origin}).status == 403, path
    assert client.get("w", {"Origin": client.url}).ok()["version"] == 1


def test_an_open_server_answers_only_to_local_names(client):
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8470", "127.9.9.9", "[::1]:8470"):
        client.request("GET", "/", headers={"Host": host}).ok()
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "[::2]", ""):
        for method, path in ROUTES:
            headers = {"Host": host, "Origin": f"http://{host}"}
            assert client.request(method, path, headers=headers).status == 403
        assert "Host" in client.request("GET", "/", headers={"Host": host}).error(403)


def test_with_a_token_any_host_name_will_do(start_server, token_file):
    with start_server("--token-file", token_file).client(headers=bearer(TOKEN)) as client:
        client.request("GET", "/", headers={"Host": "tensord.example.com"}).ok()
        client.request("GET", "/", headers={"Origin": "https://example.com"}).error(403)


def test_tls_carries_large_tensors_to_a_client_that_verifies(start_server, token_file, tmp_path):
    certificate, key = make_key_pair(tmp_path, "server")
    server = start_server("--tls-cert", certificate, "--tls-key", key, "--token-file", token_file)
    assert server.url.startswith("https://")
    data = np.random.default_rng(1).random((3000, 100))
    with tensord.connect(server.url, token=TOKEN, ca_file=certificate) as client:
        table = client.create("table", data)
        np.testing.assert_array_equal(table[...], data)
        np.testing.assert_array_equal(table[np.arange(3000)], data)
    trusting = ssl.create_default_context(cafile=certificate)
    refused = http.client.HTTPSConnection(*server.address, context=trusting)
    refused.request("POST", "/v1/import", bytes(20_000_000), bearer(TOKEN))
    assert b"not a safetensors file" in refused.getresponse().read()
    stranger = http.client.HTTPSConnection(*server.address)
    with pytest.raises(ssl.SSLCertVerificationError):
        stranger.request("GET", "/healthz")
    with server.client() as plain, pytest.raises((OSError, http.client.HTTPException)):
        plain.request("GET", "/healthz")


def test_a_peer_that_stalls_in_the_handshake_does_not_keep_a_loop_busy(start_server, tmp_path):
    certificate, key = make_key_pair(tmp_path, "server")
    server = start_server("--tls-cert", certificate, "--tls-key", key)
    trusting = ssl.create_default_context(cafile=certificate)

    def cpu_seconds():
        watcher = http.client.HTTPSConnection(*server.address, context=trusting)
        watcher.request("GET", "/metrics")
        metrics = watcher.getresponse().read()
        return float(re.search(rb"\nprocess_cpu_seconds_total (.*)", metrics)[1])

    with socket.create_connection(server.address) as peer:
        peer.sendall(b"\x16\x03\x01\x02\x00\x01")  # the start of a ClientHello
        before = cpu_seconds()
        time.sleep(2)
        assert cpu_seconds() - before < 0.5  # a spinning loop uses the whole time


def test_a_bad_key_pair_stops_start_up(tmp_path):
    certificate, _ = make_key_pair(tmp_path, "one")
    _, other_key = make_key_pair(tmp_path, "other")
    flags = ["--listen", "127.0.0.1:0", "--tls-cert", certificate]
    assert "go together" in refusal(*flags)
    assert "do not match" in refusal(*flags, "--tls-key", other_key)
    assert "No such file" in refusal(*flags, "--tls-key", tmp_path / "missing")
