"""Creating, reading, listing and deleting variables."""

import numpy as np
import pytest
from support import DTYPES, assert_same

TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)
LIST = {"element_dtype": "int8", "element_shape": [-1], "elements": [np.int8([1, 2]), None]}


def test_a_curl_session(client):
    form = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "*/*"}
    created = client.put("w", '{"dtype": "float32", "data": [[1, 2], [3, 4], [5, 6]]}', form)
    assert created.status == 201
    update = '{"ref": "w", "indices": [2], "updates": [[9, 9]]}'
    data = [[1.0, 2.0], [3.0, 4.0], [9.0, 9.0]]
    variable = {"name": "w", "version": 2, "dtype": "float32", "shape": [3, 2], "data": data}
    reply = client.request("POST", "/v1/ops/ScatterUpdate", update, form)
    assert_same(reply.json(), {"output_ref": variable})
    assert_same(client.get("w").json(), variable)
    assert client.delete("w").status == 204
    assert "w" in client.get("w").error(404, "not_found")
    client.delete("w").error(404, "not_found")


@pytest.mark.parametrize("shape", [(), (5,), (0,), (2, 0, 3), (2, 3, 2), (1,) * 16])
def test_every_dtype_comes_back_as_it_went(wire_client, shape):
    for dtype in DTYPES:
        value = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        expected = {"name": dtype.name, "version": 1, "data": value}
        assert_same(wire_client.put(dtype.name, value).ok(), expected)
        assert_same(wire_client.get(dtype.name).ok(), expected)


@pytest.mark.parametrize("value", [TABLE, np.zeros((0, 3), np.int8), np.array(True), LIST])
def test_put_takes_what_get_gives(wire_client, value):
    wire_client.create(original=value)
    reply = wire_client.get("original")
    wire_client.put("copy", reply.body, {"Content-Type": reply.headers["Content-Type"]}).ok()
    assert_same(wire_client.get("copy").ok(), reply.ok() | {"name": "copy"})


def test_an_existing_name_is_refused(client):
    client.create(w=TABLE)
    for value in (TABLE + 1, LIST):
        assert "w" in client.put("w", value).error(409, "already_exists")
    assert_same(client.read("w"), TABLE)


def test_keep_leaves_a_matching_variable_untouched(client):
    assert client.put("w", TABLE, if_exists="keep").status == 201
    kept = client.put("w", TABLE + 1, if_exists="keep")
    assert kept.status == 200
    for other in (TABLE.T, TABLE.astype(np.float64), LIST):
        client.put("w", other, if_exists="keep").error(409)
    assert_same([kept.ok(), client.get("w").ok()], [{"name": "w", "version": 1, "data": TABLE}] * 2)


def test_replace_takes_any_value_and_raises_the_version(client):
    assert client.put("w", TABLE, if_exists="replace").status == 201
    for version, value in enumerate([np.int8([1]), LIST, TABLE], start=2):
        reply = client.put("w", value, if_exists="replace")
        assert (reply.status, reply.ok()["version"]) == (200, version)
    assert_same(client.read("w"), TABLE)


@pytest.mark.parametrize(
    ("size", "query", "has_data"),
    [
        (4096, {}, True),
        (4097, {}, False),
        (4097, {"return": "full"}, True),
        (1, {"return": "none"}, False),
    ],
)
def test_a_written_variable_comes_back_if_small_or_asked_for(wire_client, size, query, has_data):
    value, add = np.ones(size, np.int8), {"ref": "w", "value": np.zeros(size, np.int8)}
    store = {"params": "w", "indices": np.arange(size), "store_as": "copy"}
    replies = [
        wire_client.put("w", value, **query).ok(),
        wire_client.op("AssignAdd", query=query, **add).ok()["output_ref"],
        wire_client.batch([{"op": "AssignAdd", **add}], **query).ok()["results"][0]["output_ref"],
        wire_client.op("Gather", query=query, **store).ok()["output"],
    ]
    omitted = {"dtype": "int8", "shape": [size], "data_omitted": True}
    for reply in replies:
        del reply["name"], reply["version"]
        assert_same(reply, {"data": value} if has_data else omitted)


def test_reads_come_whole(wire_client):
    value = np.arange(300_000, dtype=np.int32)
    wire_client.create(w=value)
    assert_same(wire_client.read("w"), value)
    gathered = wire_client.op("Gather", query={"return": "none"}, params="w", indices=value)
    assert_same(gathered.ok(), {"output": value})
    assert wire_client.get("w", **{"return": "none"}).ok()["data_omitted"] is True


def test_the_listing_is_sorted_and_filtered(client):
    assert client.listing() == []
    client.create(**{"b/2": TABLE, "é": TABLE, "b/1": LIST, "a": TABLE, "B": TABLE})
    assert [entry["name"] for entry in client.listing()] == ["B", "a", "b/1", "b/2", "é"]
    a_list = {"element_dtype": "int8", "element_shape": [-1], "length": 2, "bytes": 2}
    assert client.listing(prefix="b/") == [
        {"name": "b/1", "version": 1, **a_list},
        {"name": "b/2", "version": 1, "dtype": "float32", "shape": [3, 2], "bytes": 24},
    ]
    assert client.listing(prefix="c") == []


@pytest.mark.parametrize(
    "name",
    [
        "dense/kernel:0",
        "a b+c",
        "100%",
        "%2F",
        "a?b#c&d=e",
        '"\\',
        "重み🙂",
        "...",
        "a..b",
        "x" * 255,
    ],
)
def test_names_stay_as_given(wire_client, name):
    assert wire_client.put(name, TABLE).ok()["name"] == name
    assert [entry["name"] for entry in wire_client.listing(prefix=name[:2])] == [name]
    assert wire_client.op("AssignAdd", ref=name, value=TABLE).ok()["output_ref"]["name"] == name
    assert wire_client.delete(name).status == 204


def test_a_name_needs_no_escape_for_a_slash_or_plus(client):
    client.request("PUT", "/v1/variables/dense/a+b:0", TABLE).ok()
    assert_same(client.read("dense/a+b:0"), TABLE)


@pytest.mark.parametrize(
    "name",
    [
        "__metadata__",
        ".",
        "..",
        "a/../b",
        "./a",
        "a/.",
        "a\nb",
        "a\0b",
        "\x7f",
        "\x85",
        "x" * 256,
        "é" * 128,
    ],
)
def test_bad_names_are_refused(client, name):
    client.put(name, TABLE).error(400, "invalid_argument")
    client.op("MatrixDiag", diagonal=[1], store_as=name).error(400, "invalid_argument")
    assert client.listing() == []


@pytest.mark.parametrize("escaped", ["%ff", "%c0%af", "%ed%a0%80"])
def test_names_that_are_not_utf8_are_refused(client, escaped):
    client.request("PUT", f"/v1/variables/{escaped}", TABLE).error(400, "invalid_argument")


@pytest.mark.parametrize(
    ("query", "named"),
    [("if_exists=maybe", "maybe"), ("return=some", "some"), ("if_exist=keep", "if_exist")],
)
def test_a_bad_query_is_refused(client, query, named):
    assert named in client.request("PUT", f"/v1/variables/w?{query}", TABLE).error(400)
    assert client.listing() == []


def test_wrong_routes_and_methods_are_told_apart(client):
    client.request("GET", "/v2/variables").error(404, "not_found")
    reply = client.request("POST", "/v1/variables/w", TABLE)
    reply.error(405, "method_not_allowed")
    assert "PUT" in reply.headers["Allow"]
    client.request("GET", "/v1/batch").error(405, "method_not_allowed")
