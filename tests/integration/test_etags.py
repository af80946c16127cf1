"""ETag, and requests made conditional with If-Match or If-None-Match."""

import numpy as np
import pytest
from support import SAFETENSORS, assert_same

ONE = np.float32([1])
CHANGES = {
    "put": lambda client, headers: client.put("w", ONE + 1, headers, if_exists="replace"),
    "delete": lambda client, headers: client.delete("w", headers),
    "op": lambda client, headers: client.op("AssignAdd", headers, ref="w", value=[1]),
    "first variable": lambda client, headers: client.op(
        "ApplyAdagrad", headers, var="w", accum="other", lr=1, grad=[1]
    ),
    "store_as": lambda client, headers: client.op(
        "MatrixDiag", headers, diagonal="other", store_as="w", if_exists="replace"
    ),
}


def etag(client, name="w"):
    return client.get(name).headers["ETag"]


def test_a_write_gives_the_etag_that_reads_then_give(client):
    created = client.put("w", ONE).headers["ETag"]
    assert created.startswith('"') and created.endswith('"')
    assert created == etag(client) == client.get("w", slice="0").headers["ETag"]
    assert client.op("AssignAdd", ref="w", value=[0]).headers["ETag"] == etag(client) != created


def test_an_etag_never_recurs_for_a_name(start_server):
    seen = []
    for _ in range(2):
        with start_server().client() as client:
            for _ in range(3):
                seen.append(client.put("w", ONE).headers["ETag"])
                seen.append(client.put("w", ONE, if_exists="replace").headers["ETag"])
                client.delete("w").ok()
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_needs_the_current_etag(client, change):
    client.create(w=ONE, other=ONE)
    stale = etag(client)
    client.create(w=ONE)
    before, current = client.state(), etag(client)
    for wrong in (stale, '"something"', f"W/{current}"):
        change(client, {"If-Match": wrong}).error(412, "failed_precondition")
    assert_same(client.state(), before)
    assert etag(client) == current
    change(client, {"If-Match": current}).ok()
    assert etag(client) != current


def test_if_match_takes_a_list_or_a_star(client):
    client.put("w", ONE, {"If-Match": "*"}, if_exists="replace").error(412)
    client.create(w=ONE)
    CHANGES["op"](client, {"If-Match": "*"}).ok()
    CHANGES["op"](client, {"If-Match": f'"other", {etag(client)}'}).ok()
    assert_same(client.read("w"), ONE + 2)


def test_a_batch_refuses_if_match_rather_than_ignore_it(client):
    client.create(w=ONE)
    ops = [{"op": "AssignAdd", "ref": "w", "value": [1]}]
    assert "If-Match" in client.batch(ops, {"If-Match": '"something"'}).error(400)
    assert_same(client.read("w"), ONE)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_if_none_match_refuses_a_change_to_what_it_lists(client, change):
    client.create(w=ONE, other=ONE)
    before, current = client.state(), etag(client)
    for listed in ("*", current, f"W/{current}", f'"other", {current}'):
        change(client, {"If-None-Match": listed}).error(412, "failed_precondition")
    change(client, {"If-Match": current, "If-None-Match": current}).error(412)
    assert_same(client.state(), before)
    change(client, {"If-None-Match": '"other", "*"'}).ok()
    assert etag(client) != current


@pytest.mark.parametrize("change", ["put", "store_as"])
def test_if_none_match_with_a_star_only_creates_and_can_be_retried(client, change):
    client.create(other=ONE)
    headers = {"If-None-Match": "*", "Idempotency-Key": "k"}
    CHANGES[change](client, headers).ok()
    assert CHANGES[change](client, headers).headers["Idempotent-Replay"] == "true"
    CHANGES[change](client, {"Idempotency-Key": "k"}).error(409, "conflict")
    CHANGES[change](client, {"If-None-Match": "*"}).error(412)
    assert client.get("w").ok()["version"] == 1


def test_if_none_match_is_refused_where_it_has_no_one_variable(client):
    client.create(w=ONE)
    headers, file = {"If-None-Match": "*"}, client.request("GET", "/v1/export").body
    for reply in (
        client.batch([{"op": "AssignAdd", "ref": "w", "value": [1]}], headers),
        client.request("POST", "/v1/import?if_exists=replace", file, headers),
    ):
        assert "If-None-Match" in reply.error(400)
    assert client.get("w").ok()["version"] == 1


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("size", [1, 100_000])
def test_a_read_of_what_the_client_has_is_304(wire_client, method, size):
    def read(listed, name="w"):
        return wire_client.request(method, f"/v1/variables/{name}", None, {"If-None-Match": listed})

    wire_client.create(w=np.zeros(size, "f4"))
    full = read('"other"')
    current = full.headers["ETag"]
    assert (full.status, full.headers["Vary"]) == (200, "Accept")
    for listed in ("*", current, f'"other", W/{current}'):
        reply = read(listed)
        assert (reply.status, reply.body) == (304, b"")
        for header in ("ETag", "Vary", "Cache-Control", "Content-Length"):
            assert reply.headers[header] == full.headers[header]
    assert read("*", "missing").status == 404
    wire_client.op("ScatterAdd", ref="w", indices=[0], updates=1).ok()
    assert read(current).status == 200


def test_a_list_header_may_take_several_lines(client):
    def get(header, *values):
        client.connection.putrequest("GET", "/v1/variables/w")
        for value in values:
            client.connection.putheader(header, value)
        client.connection.endheaders()
        with client.connection.getresponse() as response:
            response.read()
            return response

    client.create(w=ONE)
    assert get("If-None-Match", '"other"', etag(client), '"third"').status == 304
    assert get("If-Match", '"other"', etag(client)).status == 200
    assert get("Accept", "text/html", SAFETENSORS).headers["Content-Type"] == SAFETENSORS
