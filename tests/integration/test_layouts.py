"""An op says what it takes a variable to be, and the digest says what a server holds."""

import numpy as np
import pytest
from support import assert_same

ROWS = np.float32([[1, 1], [3, 3]])
SHARD = {"index": 1, "count": 2, "shape": [5, 2]}
PART = {"dtype": "float32", "data": ROWS.tolist(), "shard": SHARD}
LIST = {"element_dtype": "float32", "elements": []}


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        ("part", "only shard 1 of 2 of a table of shape [5, 2]"),
        ({"name": "part", "shape": [2, 2]}, "?shard=1/2"),
        ({"name": "part", "shard": SHARD | {"index": 0}}, "is for shard 0 of 2"),
        ({"name": "part", "shard": SHARD | {"count": 3}}, "is for shard 1 of 3"),
        ({"name": "part", "shard": SHARD | {"shape": [4, 2]}}, "[5, 2], but the request is for [4"),
        ({"name": "part", "shard": SHARD, "dtype": "int32"}, "float32, but the request is for int"),
        ({"name": "part", "shard": SHARD, "shape": [2]}, "[2, 2], but the request is for [2]"),
        ({"name": "whole", "shard": SHARD}, "is a whole variable"),
        ({"name": "whole", "shape": [2, 2, 1]}, "has shape [2, 2]"),
        ({"name": "list", "dtype": "float32"}, "is a list"),
    ],
)
def test_an_op_for_another_layout_changes_nothing(wire_client, operand, message):
    client = wire_client
    client.create(part=PART, whole=ROWS, other=ROWS, list=LIST)
    before = client.state()
    first = {"op": "ScatterAdd", "ref": "other", "indices": [0], "updates": 1}
    for reply in (
        client.op("Gather", params=operand, indices=[1]),
        client.op("ScatterAdd", ref=operand, indices=[1], updates=1),
        client.op("ApplyAdagrad", var="other", accum=operand, lr=1, grad=ROWS),
        client.op("Assign", ref="other", value=operand),
        client.batch([first, first | {"ref": operand}]),
    ):
        assert message in reply.error(409, "layout_mismatch")
    assert_same(client.state(), before)


@pytest.mark.parametrize("value", [PART, ROWS], ids=["shard", "whole"])
def test_any_description_of_a_variable_stands_for_it(wire_client, value):
    client = wire_client
    client.create(t=value)
    for described in (client.get("t", **{"return": "none"}).ok(), client.listing()[0]):
        client.op("ScatterAdd", ref=described, indices=[1], updates=1).ok()
    assert_same(client.op("Gather", params=described, indices=1).ok()["output"], ROWS[1] + 2)


def test_a_description_with_data_is_still_a_tensor(wire_client):
    wire_client.create(t=ROWS)
    given = {"name": "t", "version": 1, "dtype": "float32", "data": [7, 8]}
    assert wire_client.op("Gather", params=given, indices=1).ok()["output"] == 8


def test_each_op_of_a_batch_is_checked_against_that_moment(client):
    client.create(t=PART)
    replace = {"op": "MatrixDiag", "diagonal": [1, 2], "store_as": "t", "if_exists": "replace"}
    as_shard = {"op": "Gather", "params": {"name": "t", "shard": SHARD}, "indices": 1}
    assert "ops[1]" in client.batch([replace, as_shard]).error(409, "layout_mismatch")
    client.batch([as_shard, replace, as_shard | {"params": "t"}]).ok()


@pytest.mark.parametrize(
    "operand",
    [
        {"name": 3},
        {"name": "t", "shards": SHARD},
        {"name": "t", "shard": {"index": 1, "count": 2}},
        {"name": "t", "shard": SHARD | {"count": 1}},
        {"name": "t", "shard": SHARD | {"index": -1}},
        {"name": "t", "shape": [-1, 2]},
    ],
)
def test_a_malformed_description_is_refused(client, operand):
    client.create(t=PART)
    assert "params" in client.op("Gather", params=operand, indices=0).error(400)


def test_a_slice_of_a_shard_must_say_which(client):
    client.create(part=PART, whole=ROWS)
    assert_same(client.get("part", slice="1", shard="1/2").ok()["data"], ROWS[1])
    assert_same(client.get("whole", slice="1", shard="0/1").ok()["data"], ROWS[1])
    assert client.get("part").ok()["shard"] == SHARD
    for query in ({"slice": "1"}, {"slice": "9"}, {"slice": "1", "shard": "0/2"}, {"shard": "0/1"}):
        client.get("part", **query).error(409, "layout_mismatch")
    client.get("whole", shard="1/2").error(409, "layout_mismatch")
    for malformed in ("", "1", "1/", "/2", "2/2", "-1/2", "1/2/3", "0/0", f"1/{2**63}"):
        assert "?shard=" in client.get("part", shard=malformed).error(400)


def test_ops_on_a_shard_replay_and_repeat(start_server, tmp_path):
    def add(client):
        ref = {"name": "t", "shard": SHARD}
        client.op("ScatterAdd", {"Idempotency-Key": "k"}, ref=ref, indices=[1], updates=1).ok()

    first = start_server("--data-dir", tmp_path)
    with first.client() as client:
        client.create(t=PART)
        add(client)
        before = digest(client)
    first.kill()
    with start_server("--data-dir", tmp_path).client() as client:
        add(client)
        assert client.read("t").tolist() == [[1, 1], [4, 4]]
        assert digest(client) == before


def digest(client):
    return client.request("GET", "/v1/digest").json()


def test_the_digest_tells_tables_apart_but_not_their_shards(client):
    def after(**variables):
        client.create(**variables)
        return digest(client)["digest"]

    empty = digest(client)
    assert empty["shards"] == 0 and "shard" not in empty
    table = {"dtype": "float32", "shape": [5, 2], "initializer": {"type": "zeros"}}
    values = [PART, PART | {"dtype": "int32"}, PART | {"shard": SHARD | {"shape": [4, 2]}}]
    seen = [after(t=value) for value in [*values, table, ROWS, LIST]]
    assert len({empty["digest"], *seen}) == len(seen) + 1
    assert after(t=table | {"shape": [3, 2], "shard": SHARD | {"index": 0}}) == seen[0]
    client.delete("t").ok()
    assert digest(client) == empty
    assert after(u=PART) != seen[0]


def test_the_digest_gives_a_position_only_if_all_shards_have_it(client):
    def part(index):
        return {"dtype": "int8", "data": [0], "shard": {"index": index, "count": 3, "shape": [3]}}

    client.create(a=part(1), b=part(1), whole=ROWS)
    assert digest(client)["shard"] == {"index": 1, "count": 3}
    client.create(c=part(0), d=part(2))  # the mean is still 1
    assert digest(client)["shards"] == 4 and "shard" not in digest(client)
    client.create(c=ROWS, d=part(1))
    assert digest(client)["shards"] == 3 and digest(client)["shard"] == {"index": 1, "count": 3}
