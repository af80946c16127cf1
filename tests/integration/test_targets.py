"""The other forms of a request's target: a name in the query, and a whole URL."""

import numpy as np
import pytest
from support import assert_same

ONE = np.float32([1])


def test_a_name_in_the_query_is_the_same_as_in_the_path(client):
    query, key = {"name": "a//b+c d%2F"}, {"Idempotency-Key": "k"}
    assert client.request("PUT", "/v1/variable", ONE, key, query).status == 201
    assert client.put(query["name"], ONE, key).headers["Idempotent-Replay"] == "true"
    client.request("PUT", "/v1/variable", ONE, key, {"name": "other"}).error(409, "conflict")
    read = client.request("GET", "/v1/variable", query=query | {"slice": "0"}).ok()
    assert (read["name"], read["data"]) == (query["name"], 1)
    assert_same(client.read(query["name"]), ONE)
    assert client.metrics()['tensord_requests_total{op="get",status="200"}'] == 2
    assert client.request("DELETE", "/v1/variable", query=query).status == 204
    assert client.listing() == []


@pytest.mark.parametrize(
    "target",
    [
        "variable",
        "variable?name=",
        "variable?name=w%00",
        "variable?name=./w",
        "variable?name=w&name=w",
        "variables/w?name=w",
    ],
)
def test_a_missing_or_unclear_name_is_refused(client, target):
    client.create(w=ONE)
    assert "name" in client.request("DELETE", f"/v1/{target}").error(400)
    assert_same(client.read("w"), ONE)


def test_a_whole_url_finds_its_route(client):
    client.create(**{"a/b": ONE})
    for start in (client.url, "HTTPS://localhost"):
        assert client.request("GET", f"{start}/v1/variables/a%2Fb?slice=0").ok()["data"] == 1
        assert client.request("GET", start).json()["name"] == "tensord"
    for start in ("http://", "http://user@localhost", "http://localhost:1@example.test"):
        client.request("GET", f"{start}/v1/variables", None, {"Host": "localhost"}).error(400)


def test_the_authority_of_a_whole_url_takes_the_place_of_host(client):
    def get(authority, **headers):
        return client.request("GET", f"http://{authority}/v1/variables", None, headers)

    assert "example.test" in get("example.test", Host="localhost").error(403)
    get("localhost", Host="example.test").ok()
    get("localhost:1", Host="localhost:2", Origin="http://localhost:1").ok()
    assert "Origin" in get("localhost:1", Host="localhost:2", Origin="http://localhost:2").error(
        403
    )
