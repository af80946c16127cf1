"""Many clients at once."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import JSON, SAFETENSORS, assert_same
from support.wire import pack_safetensors, unpack_safetensors

CLIENTS = 8


@pytest.fixture
def server(start_server):
    return start_server("--threads", 4)


def together(server, work):
    """Runs work(client, number) in each of the clients, half of them on each wire."""

    def run(number):
        with server.client(SAFETENSORS if number % 2 else JSON) as client:
            return work(client, number)

    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(run, range(CLIENTS)))


@pytest.mark.parametrize(("rows", "steps"), [(4, 300), (20_000, 20)])
def test_no_update_is_lost(server, client, rows, steps):
    client.create(w=np.zeros((rows, 33), np.int32), rows=np.arange(rows))

    def add(client, _number):
        replies = (
            client.op("ScatterAdd", ref="w", indices="rows", updates=1) for _ in range(steps)
        )
        return [reply.ok()["output_ref"]["version"] for reply in replies]

    versions = np.concatenate(together(server, add))
    assert sorted(versions) == list(range(2, 2 + CLIENTS * steps))
    assert_same(client.read("w"), np.full((rows, 33), CLIENTS * steps, np.int32))


@pytest.mark.parametrize("durability", ["none", "sync"])
def test_an_update_is_whole_for_everyone_once_it_is_answered(start_server, tmp_path, durability):
    """At this size the reply leaves before the arithmetic is done."""
    server = start_server("--threads", 2, "--durability", durability, "--data-dir", tmp_path)
    with server.client(SAFETENSORS) as writer, server.client(SAFETENSORS) as reader:
        writer.create(w=np.zeros((500, 1000), np.int32), rows=np.arange(500))
        for count in range(1, 101):
            writer.op("ScatterAdd", ref="w", indices="rows", updates=1).ok()
            corners = reader.op("GatherNd", params="w", indices=[[499, 999], [0, 0]])
            assert corners.ok()["output"].tolist() == [count, count]


def test_if_match_makes_read_then_write_safe(server, client):
    client.create(counter=np.int32(0))

    def count(client, _number):
        successes = 0
        for _ in range(100):
            seen = client.get("counter")
            condition = {"If-Match": seen.headers["ETag"]}
            reply = client.op("Assign", condition, ref="counter", value=seen.ok()["data"] + 1)
            assert reply.status in (200, 412)
            successes += reply.status == 200
        return successes

    assert sum(together(server, count)) == client.read("counter") > 0


def test_one_creator_wins(server):
    def create(client, number):
        return [client.put(f"v{n}", np.int32(number), if_exists="keep") for n in range(50)]

    for replies in zip(*together(server, create), strict=True):
        assert sorted(reply.status for reply in replies) == [200] * (CLIENTS - 1) + [201]
        assert len({int(reply.ok()["data"]) for reply in replies}) == 1


def test_no_push_to_a_list_is_lost(server, client):
    client.op("TensorListReserve", num_elements=0, element_dtype="int32", store_as="log").ok()

    def push(client, number):
        for value in range(number * 100, number * 100 + 100):
            client.op(
                "TensorListPushBack", query={"return": "none"}, input_handle="log", tensor=value
            ).ok()

    together(server, push)
    stacked = client.op("TensorListStack", input_handle="log").ok()["tensor"]
    assert sorted(stacked) == list(range(CLIENTS * 100))


def test_batches_are_isolated_in_whatever_order_they_name_variables(server, client):
    accounts = [f"account{n}" for n in range(5)]
    client.create(**dict.fromkeys(accounts, np.zeros(500, np.int64)))

    def transfer_and_audit(client, number):
        rng = random.Random(number)
        for _ in range(100):
            source, target = rng.sample(accounts, 2)
            amount = np.full(500, rng.randint(1, 9))
            ops = [
                {"op": "AssignSub", "ref": source, "value": amount},
                {"op": "AssignAdd", "ref": target, "value": amount},
            ]
            if rng.random() < 0.3:
                ops.insert(1, {"op": "Gather", "params": source, "indices": [500]})
            assert client.batch(ops).status == (200 if len(ops) == 2 else 400)
            reads = [
                {"op": "Gather", "params": a, "indices": [0, 499]} for a in rng.sample(accounts, 5)
            ]
            assert not sum(result["output"] for result in client.batch(reads).ok()["results"]).any()
            exported, _ = unpack_safetensors(client.request("GET", "/v1/export").body)
            assert not sum(exported.values()).any()

    together(server, transfer_and_audit)


def test_variables_may_come_and_go_under_ops(server):
    def churn(client, number):
        rng = random.Random(number)
        for _ in range(200):
            a, b = rng.sample("xyz", 2)
            copy = {"input": a, "begin": [], "end": [], "store_as": b, "if_exists": "replace"}
            client.put(a, np.ones(300, np.int32), if_exists="replace").ok()
            assert client.op("StridedSlice", **copy).status in (200, 404)
            assert client.op("AssignAdd", ref=a, value=b).status in (200, 404)
            reply = client.get(b)
            assert reply.status == 404 or len(set(reply.ok()["data"])) == 1
            assert client.delete(a).status in (204, 404)

    together(server, churn)


def test_a_listing_never_shows_half_an_import(server):
    body = pack_safetensors({f"v{i}": np.zeros(1) for i in range(300)})

    def import_or_list(client, number):
        for _ in range(30):
            if number < 2:
                client.request("POST", "/v1/import?if_exists=replace", body).ok()
            else:
                versions = [entry["version"] for entry in client.listing()]
                assert versions in ([], versions[:1] * 300)

    together(server, import_or_list)
