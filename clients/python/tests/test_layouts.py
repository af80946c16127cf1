"""A table that another client replaces or reshards is never read or written at other rows."""

import pickle

import numpy as np
import pytest
from helpers import Proxy, assert_same

import tensord

OLD = np.arange(16, dtype="f2").reshape(8, 2)
# What another client puts in its place.
REPLACEMENTS = {
    "another dtype of the same width": {"data": OLD.astype("bfloat16")},
    "wider numbers": {"data": OLD.astype("f8") + 0.1},
    "narrower": {"data": OLD[:, :1] + 1},
    "more rows": {"data": np.arange(34, dtype="f2").reshape(17, 2)},
    "one more row": {"data": np.arange(18, dtype="f2").reshape(9, 2)},
    "fewer rows": {"data": OLD[:5] + 1},
    "another rank": {"data": np.arange(48, dtype="f2").reshape(8, 2, 3)},
    "replicated": {"data": OLD + 1, "replicated": True},
}
INDICES = {
    "last": lambda new: -1,
    "from the end": lambda new: [-1, -2, 0],
    "past the old end": lambda new: [len(new) - 1],
    "slice": lambda new: np.s_[3:],
    "slice that was empty": lambda new: np.s_[8:12],
    "reversed": lambda new: np.s_[::-2],
    "last axis": lambda new: np.s_[..., -1],
    "points": lambda new: ([0, -1], [-1, 0]),
    "mask": lambda new: np.arange(len(new)) % 3 == 1,
}


@pytest.fixture(params=[False, True], ids=["split", "replicated"])
def replace(either, request):
    """Has `either` use a table, and another client then replace it. Gives the old handle."""
    other = tensord.connect(either.urls)

    def run(replacement):
        table = either.create("t", OLD, if_exists="replace", replicated=request.param)
        either.ops.Gather(params="t", indices=[0])
        assert table[0, 0] == 0
        other.create("t", if_exists="replace", **replacement)
        return table

    return run


@pytest.mark.parametrize("replacement", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_an_old_handle_indexes_the_new_table(replace, replacement):
    new = replacement["data"]
    for index in (make(new) for make in INDICES.values()):
        assert_same(replace(replacement)[index], new[index])
        table, expected = replace(replacement), new.copy()
        table[index] = expected[index] = 100.1
        assert_same(table.read(), expected)
    assert_same(replace(replacement).read(), new)
    assert_same(pickle.loads(pickle.dumps(replace(replacement)))[-1], new[-1])


@pytest.mark.parametrize("replacement", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize("by_name", [False, True])
def test_ops_use_the_new_table(either, replace, replacement, by_name):
    def stale():
        table = replace(replacement)
        return table.name if by_name else table

    new = replacement["data"]
    for rows in ([1, 2], [len(new) - 1, 0]):
        expected = new.copy()
        expected[rows] += 100
        assert_same(either.ops.Gather(params=stale(), indices=rows), new[rows])
        assert_same(either.ops.ScatterAdd(ref=stale(), indices=rows, updates=100).read(), expected)
        table = stale()
        with either.batch() as batch:
            batch.ops.ScatterAdd(ref=table, indices=rows, updates=100)
            batch.ops.MatrixDiag(diagonal=[1], store_as="fresh", if_exists="replace")
            batch.ops.Gather(params="fresh", indices=[0])
            pulled = batch.ops.Gather(params=table, indices=range(len(new)))
        assert_same(pulled.result(), expected)
        either.delete("fresh")


def test_an_index_that_only_the_old_table_had_is_refused(either, replace):
    with pytest.raises(IndexError, match="size 5"):
        replace(REPLACEMENTS["fewer rows"])[7] = 0
    with pytest.raises(tensord.InvalidArgument, match=r"\[0, 5\)"):
        either.ops.ScatterAdd(ref=replace(REPLACEMENTS["fewer rows"]), indices=[0, 7], updates=1)
    assert_same(either["t"].read(), REPLACEMENTS["fewer rows"]["data"])
    with pytest.raises(tensord.InvalidArgument, match="list"):
        replace({"data": tensord.TensorList("f2")})[0]


@pytest.mark.parametrize(
    ("before", "after"), [([0], [0, 1]), ([0, 1], [0, 1, 2]), ([0, 1], [1, 0])]
)
def test_a_table_on_another_list_of_servers_is_refused(urls, before, after):
    old, new = (tensord.connect([urls[i] for i in order], wait=0) for order in (before, after))
    table = old.create("t", OLD)
    resharded = new.create("t", OLD, if_exists="replace")
    version = resharded.version
    for call in (
        lambda: table[1],
        lambda: table[[1]],
        lambda: table.__setitem__(1, 0),
        table.read,
        lambda: old["t"],
        old.variables,
        lambda: old.ops.Gather(params="t", indices=[1]),
        lambda: old.ops.ScatterAdd(ref=table, indices=[1], updates=1),
    ):
        with pytest.raises(tensord.ShardMismatch, match=r"all of (its|the table's) servers"):
            call()
    assert resharded.version == version


def test_a_write_that_some_servers_applied_is_not_sent_again(urls):
    with Proxy(urls[1]) as second:
        client = tensord.connect([urls[0], second.url], wait=0)
        client.create("t", np.zeros(4, "f4"))
        tensord.connect(urls[1], check_shards=False).create("t", [7, 7], if_exists="replace")
        before = len(second.requests)
        with pytest.raises(tensord.ShardMismatch, match=r"1 of 2 servers.*not sent again"):
            client.ops.ScatterAdd(ref="t", indices=[0, 1], updates=1)
        assert len(second.requests) == before + 1
    parts = [tensord.connect(url, check_shards=False)["t"].read() for url in urls[:2]]
    assert [part.tolist() for part in parts] == [[1, 0], [7, 7]]


def test_a_write_whose_reply_was_lost_is_not_taken_for_a_refused_one(shards):
    shards.create("t", np.arange(6))
    counter = shards.create("counter", 0)
    with Proxy(shards.urls[0]) as proxy:
        alone = tensord.connect(proxy.url, check_shards=False, timeout=1)
        batch = alone.batch()
        batch.ops.AssignAdd(ref="counter", value=1)
        batch.ops.Gather(params=alone["t"], indices=0)
        proxy.faults.append(lambda: shards.create("t", np.arange(9), if_exists="replace"))
        with pytest.raises(tensord.OutcomeUnknown):
            batch.run()
    assert counter.read() == 1


def test_a_stale_handle_costs_extra_requests_only_once(urls):
    with Proxy(urls[0]) as proxy:
        table = tensord.connect(proxy.url).create("t", [1, 2])
        tensord.connect(urls[0]).create("t", [1, 2, 3], if_exists="replace")
        assert table[-1] == 3
        before = len(proxy.requests)
        assert table[-1] == 3
        assert len(proxy.requests) == before + 1


def test_a_shard_seen_alone_is_a_table_of_its_own_rows(shards):
    shards.create("t", np.arange(8))
    alone = tensord.connect(shards.urls[1], check_shards=False)
    written = alone.ops.ScatterAdd(ref="t", indices=[0], updates=10)
    assert (written.shape, written.sharded) == ((3,), False)
    written[-1] = 70
    with alone.batch() as batch:
        batch.ops.AssignAdd(ref=written, value=[1, 1, 1])
        batch.ops.Gather(params="t", indices=[1], store_as="part")
        batch.ops.Gather(params="part", indices=0)
    assert (batch.results[0].shape, batch.results[2]) == ((3,), 5)
    assert written.read().tolist() == [12, 5, 71]
    assert shards["t"].read().tolist() == [0, 12, 2, 3, 5, 5, 6, 71]
    shards.create("t", np.arange(12), if_exists="replace")
    assert written[-1] == alone.ops.Gather(params="t", indices=3) == 10


def test_connect_sends_one_request_that_lists_nothing(urls):
    tensord.connect(urls[:2]).create("t", np.arange(4))
    with Proxy(urls[0]) as first, Proxy(urls[1]) as second:
        tensord.connect([first.url, second.url])
        for proxy in (first, second):
            assert [request.split()[1] for request in proxy.requests] == [b"/v1/digest"]


def test_connect_refuses_a_server_that_is_in_two_lists(urls):
    tensord.connect(urls[:2]).create("a", np.arange(4))
    tensord.connect(urls[1::-1], check_shards=False).create("b", np.arange(4))
    for order in (urls[:2], urls[1::-1], urls[0]):
        with pytest.raises(tensord.ShardMismatch, match="holds shard"):
            tensord.connect(order)
    tensord.connect(urls[:2], check_shards=False).delete("b")
    assert tensord.connect(urls[:2])["a"][3] == 3
