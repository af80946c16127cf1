"""Each limit gives its error to a real client, changes nothing, and leaves the server up."""

import contextlib
import http.client
import json
import socket

import numpy as np
import pytest
from support import NPY, SAFETENSORS, wait_until
from support.wire import pack_safetensors

MIB = 1 << 20


def zeros(*shape, dtype="uint8"):
    return {"dtype": dtype, "shape": list(shape), "initializer": {"type": "zeros"}}


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()


def exchange(server, text):
    with socket.create_connection(server.address, 60) as connection:
        connection.sendall(text)
        return read_reply(connection)


@pytest.mark.parametrize("size", [2000, 64 * MIB])
def test_a_client_that_sends_too_much_still_gets_the_error(start_server, size):
    with start_server("--max-body", "1K").client() as client:
        assert "--max-body" in client.request("POST", "/v1/batch", b" " * size).error(413)
        client.batch([]).ok()


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(server):
    head = b"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n"
    assert exchange(server, head + b"\r\n")[0] == 413
    assert exchange(server, head + b"Expect: 100-continue\r\n\r\n")[0] == 413
    head = b"POST /v1/import HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000000000\r\n"
    assert exchange(server, head + b"\r\n")[0] == 507


def test_a_chunked_body_has_the_same_limit(start_server):
    connection = http.client.HTTPConnection(*start_server("--max-body", "1M").address)
    for padding, status in ((3, 200), (40, 413), (3, 200)):
        connection.request("POST", "/v1/batch", iter([b'{"ops": []}', *[b" " * 65536] * padding]))
        reply = connection.getresponse()
        assert reply.status == status, reply.read()
        reply.read()


def test_a_long_binary_header_may_come_in_chunks(server, client):
    body = pack_safetensors({f"t{i}": np.full(2, i) for i in range(3000)})
    connection = http.client.HTTPConnection(*server.address)
    connection.request("POST", "/v1/import", (body[i : i + 999] for i in range(0, len(body), 999)))
    assert len(json.load(connection.getresponse())["variables"]) == 3000
    assert client.read("t2999").tolist() == [2999, 2999]


def test_binary_variables_are_exempt_from_the_body_and_result_limits(start_server):
    server = start_server("--max-body", "1K", "--max-result", "64K")
    data = np.arange(MIB, dtype=np.int32)
    with server.client(SAFETENSORS) as binary, server.client() as text:
        binary.put("w", pack_safetensors({"x": data}), {"Content-Type": SAFETENSORS}).ok()
        np.testing.assert_array_equal(binary.read("w"), data)
        assert len(binary.get("w", {"Accept": NPY}).body) > data.nbytes
        assert "--max-result" in text.get("w").error(413, "too_large")
        assert "--max-result" in binary.get("w", slice="::2").error(413)
        update = {"ref": "w", "indices": [0], "updates": 7}
        text.op("ScatterUpdate", query={"return": "full"}, **update).error(413)
        assert text.get("w", slice="0").ok()["version"] == 1


def test_results_are_sized_before_they_are_made(client):
    client.put("long", zeros(10_000_000)).ok()
    assert "--max-result" in client.op("MatrixDiag", diagonal="long").error(413)
    client.op("MatrixDiag", diagonal="long", store_as="square").error(507, "resource_exhausted")
    client.put("hollow", zeros(1 << 60, 0)).ok()
    client.get("hollow").error(413)
    client.put("w", zeros(1 << 40, 1 << 40)).error(400)
    client.put("w", zeros(1 << 50)).error(507)
    assert [entry["name"] for entry in client.listing()] == ["hollow", "long"]


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        pytest.param('{"a":' * 100_000, 400, "limit of 16", id="objects"),
        pytest.param(
            '{"ops": [{"op": "MatrixDiag", "diagonal": ' + "[" * 100_000 + "]" * 100_000 + "}]}",
            400,
            "16",
            id="arrays",
        ),
        pytest.param('{"ops": "' + "x" * 33 * MIB + '"}', 413, "limit", id="envelope"),
        pytest.param(json.dumps({"ops": [{}] * 10_001}), 413, "limit of 10000", id="batch"),
        pytest.param(
            '{"ops": [{"op": "TensorListReserve", "element_dtype": "bool", '
            '"num_elements": 2000000000}]}',
            413,
            "limit of 16777216",
            id="list",
        ),
    ],
)
def test_fixed_limits(client, body, status, named):
    assert named in client.request("POST", "/v1/batch", body).error(status)
    client.batch([]).ok()


@pytest.mark.parametrize(
    "framing", [b"Transfer-Encoding: chunked\r\n\r\n8\r\n", b"Content-Length: 300000000\r\n\r\n"]
)
def test_a_binary_header_past_its_limit_is_refused_in_mid_upload(server, framing):
    head = b"POST /v1/import HTTP/1.1\r\nHost: localhost\r\n" + framing
    status, body = exchange(server, head + (200_000_000).to_bytes(8, "little"))
    assert (status, json.loads(body)["error"]["code"]) == (413, "too_large")


def test_a_full_server_refuses_and_recovers(start_server):
    server = start_server("--max-memory", "32M")
    with server.client() as client:
        count = 0
        for size in (4 * MIB, 64 * 1024, 8 * 1024):
            while (reply := client.put(f"v{count}", zeros(size))).status == 201:
                count += 1
            assert "--max-memory" in reply.error(507, "resource_exhausted")
        client.request("POST", "/v1/batch", b" " * 8 * MIB).error(507)
    with server.client() as client:
        client.request("GET", "/healthz").ok()
        client.op("ScatterAdd", ref="v0", indices=[1], updates=5).ok()
        assert client.get("v0", slice=":2").ok()["data"].tolist() == [0, 5]
        assert len(client.listing()) == count
        client.delete("v0").ok()
        client.put("again", zeros(2 * MIB)).ok()
        assert client.metrics()["tensord_memory_used_bytes"] <= 33 * MIB


def test_keeping_a_variable_needs_no_room_for_a_second(start_server):
    with start_server("--max-memory", "64M").client() as client:
        assert client.put("w", zeros(40 * MIB)).status == 201
        assert client.put("w", zeros(40 * MIB), if_exists="keep").status == 200


def test_a_connection_past_the_limit_is_told_so(start_server):
    server = start_server("--max-connections", "2")
    with server.client() as first, server.client() as second, server.client() as third:
        first.listing()
        second.listing()
        assert "--max-connections" in third.get("w").error(503, "unavailable")
        third.request("GET", "/healthz").ok()
        first.connection.close()
        wait_until(lambda: third.get("w").status == 404)


def is_closed(connection):
    with contextlib.suppress(BlockingIOError):
        try:
            return connection.recv(1, socket.MSG_DONTWAIT) == b""
        except ConnectionError:
            return True
    return False


@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"GET / HTTP/1.1\r\nX: ",
        b"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n",
    ],
)
@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_idle_and_trickling_connections_are_closed(start_server, start, trickle):
    with socket.create_connection(start_server("--timeout", "0.3").address) as connection:
        connection.sendall(start)

        def closed():
            with contextlib.suppress(ConnectionError):
                connection.send(trickle)
            return is_closed(connection)

        wait_until(closed)


def test_abandoned_transfers_give_their_memory_back(start_server):
    server = start_server("--timeout", "1")
    with server.client() as client:
        client.put("w", zeros(64 * MIB)).ok()
        before = client.metrics()["tensord_memory_used_bytes"]
    starts = [
        b"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000000\r\n\r\n{",
        b"GET /v1/variables/w HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /v1/export HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ]

    def is_back():
        with server.client() as client:
            alone = client.metrics()["tensord_connections"] == 1
            return alone and client.metrics()["tensord_memory_used_bytes"] < before + MIB

    with contextlib.ExitStack() as stack:
        for start in starts:
            stack.enter_context(socket.create_connection(server.address)).sendall(start)
            with socket.create_connection(server.address) as closed_at_once:
                closed_at_once.sendall(start)
        wait_until(is_back)


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Length: 11\r\nContent-Length: 12\r\n",
        b"Content-Length: 11\r\nTransfer-Encoding: chunked\r\n",
        b"Transfer-Encoding: gzip\r\n",
        b"Content-Length: 11\r\nContent-Encoding: gzip\r\n",
    ],
)
def test_unclear_framing_is_refused(server, headers):
    text = b"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\n" + headers + b'\r\n{"ops": []}'
    # Recent versions of libmicrohttpd refuse an unknown coding themselves, with 501.
    refusals = (400, 501) if headers.startswith(b"Transfer-Encoding") else (400,)
    assert exchange(server, text)[0] in refusals


def fill_with_scalars(client):
    for first in range(0, 10**6, 500):
        body = pack_safetensors({f"v{i}": np.float32(i) for i in range(first, first + 500)})
        if client.request("POST", "/v1/import", body).status == 507:
            return


def fill_with_shared_elements(client):
    client.put("w", zeros(4, MIB)).ok()
    client.op("TensorListFromTensor", tensor="w", store_as="list").ok()
    for i in range(20):
        client.op("TensorListPushBack", input_handle="list", tensor=1, store_as=f"copy{i}")


def fill_with_unset_elements(client):
    for i in range(40):
        reserve = {"element_dtype": "int8", "num_elements": 100_000, "store_as": f"list{i}"}
        client.op("TensorListReserve", **reserve)


def fill_with_one_element(client):
    element = {"elements": [np.ones(20 * MIB, np.uint8)], "element_dtype": "uint8"}
    client.put("list", element).ok()


@pytest.mark.parametrize("durability", ["snapshot", "sync"])
@pytest.mark.parametrize(
    "fill",
    [fill_with_scalars, fill_with_shared_elements, fill_with_unset_elements, fill_with_one_element],
)
def test_a_full_server_restarts_under_the_same_limit(start_server, tmp_path, fill, durability):
    flags = ["--max-memory", "32M", "--data-dir", tmp_path, "--durability", durability]
    server = start_server(*flags)
    with server.client(SAFETENSORS) as client:
        fill(client)
        before = client.listing()
    assert before
    assert server.stop() == 0
    with start_server(*flags).client() as client:
        assert client.listing() == before


def test_a_refused_list_edit_gives_its_memory_back(start_server):
    with start_server("--max-memory", "128M").client() as client:
        client.put("list", {"element_dtype": "int8", "elements": []}).ok()
        far = {"index": 16_000_000, "item": 1, "resize_if_index_out_of_bounds": True}
        client.op("TensorListSetItem", input_handle="list", **far).error(507)
        client.put("w", zeros(100 * MIB)).ok()
