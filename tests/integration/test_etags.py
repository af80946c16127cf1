"""ETag, and changes made conditional with If-Match."""

import numpy as np
import pytest
from support import assert_same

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
