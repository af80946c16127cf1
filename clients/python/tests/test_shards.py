import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import FLOATS, Proxy, assert_same

import tensord

ROWS, WIDTH = 11, 3
ADAM = {"beta1_power": 0.9, "beta2_power": 0.99, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-7}
# For each optimizer, its state and its scalars.
OPTIMIZERS = {
    "Momentum": (["accum"], {"lr": 0.1, "momentum": 0.9, "use_nesterov": True}),
    "Adagrad": (["accum"], {"lr": 0.1}),
    "AdagradV2": (["accum"], {"lr": 0.1, "epsilon": 1e-7}),
    "RMSProp": (["ms", "mom"], {"lr": 0.1, "rho": 0.9, "momentum": 0.5, "epsilon": 1e-7}),
    "Ftrl": (["accum", "linear"], {"lr": 0.1, "l1": 0.01, "l2": 0.1, "lr_power": -0.5}),
    "Adam": (["m", "v"], {"lr": 0.1, **ADAM}),
}


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype("f4")


def ids(*shape):
    return np.random.default_rng(1).integers(ROWS, size=shape)


def cases():
    for indices in (ids(20), ids(2, 4).astype("u1"), 4, [], [3, 3, 6]):
        values = floats(*np.shape(indices), WIDTH)
        yield "Gather", ["params"], {"indices": indices}
        yield "GatherV2", ["params"], {"indices": indices, "axis": -2}
        for name in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
            yield f"Scatter{name}", ["ref"], {"indices": indices, "updates": values}
        yield "ScatterAdd", ["ref"], {"indices": indices, "updates": 1.5}
    for indices, updates in [(ids(9, 2) % [ROWS, WIDTH], floats(9)), ([[7]], [[1, 2, 3]])]:
        yield "GatherNd", ["params"], {"indices": indices}
        for name in ("Update", "Add", "Sub"):
            yield f"ScatterNd{name}", ["ref"], {"indices": indices, "updates": updates}
    yield "ScatterNdUpdate", ["ref"], {"indices": [], "updates": []}
    for name in ("Assign", "AssignAdd", "AssignSub"):
        yield name, ["ref"], {"value": floats(ROWS, WIDTH, seed=5)}
        yield name, ["ref", "value"], {}
    sparse = {"grad": floats(20, WIDTH), "indices": ids(20)}
    yield "ApplyGradientDescent", ["var"], {"alpha": 0.1, "delta": floats(ROWS, WIDTH)}
    yield (
        "SparseApplyGradientDescent",
        ["var"],
        {"alpha": 0.1, "delta": floats(20, WIDTH), "indices": ids(20)},
    )
    for name, (state, scalars) in OPTIMIZERS.items():
        yield f"Apply{name}", ["var", *state], scalars | {"grad": floats(ROWS, WIDTH)}
        yield f"SparseApply{name}", ["var", *state], scalars | sparse


@pytest.mark.parametrize("batched", [False, True])
def test_ops_give_the_same_bits_as_on_one_server(client, shards, batched):
    def run(where, op, tables, arguments):
        handles = {
            name: where.create(name, floats(ROWS, WIDTH, seed=seed), if_exists="replace")
            for seed, name in enumerate(tables)
        }
        runner = where.batch() if batched else where
        result = getattr(runner.ops, op)(**handles, **arguments)
        result = runner.run()[0] if batched else result
        return [np.asarray(value) for value in (result, *handles.values())]

    for case in cases():
        for actual, expected in zip(run(shards, *case), run(client, *case), strict=True):
            assert_same(actual, expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"])
def test_pooled_lookups_agree_with_one_server(client, shards, op, dtype):
    tables = [where.create("t", floats(ROWS, WIDTH), dtype=dtype) for where in (client, shards)]
    for segments in (np.sort(ids(40)) * 2 + 1, [0], []):
        expected, actual = (
            getattr(where.ops, op)(data=table, indices=ids(len(segments)), segment_ids=segments)
            for where, table in zip((client, shards), tables, strict=True)
        )
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        tolerance = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-14}[dtype]
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance)


def test_row_r_lives_on_server_r_mod_n(shards):
    assert shards.create("t", np.arange(7)).sharded
    alone = [tensord.connect(url, check_shards=False) for url in shards.urls]
    assert [one["t"][:].tolist() for one in alone] == [[0, 3, 6], [1, 4], [2, 5]]


@pytest.mark.parametrize("kind", ["uniform", "normal", "truncated_normal"])
def test_a_seeded_table_is_the_same_on_1_3_and_4_shards(urls, kind):
    tables = []
    for count in (1, 3, 4):
        initializer = {"type": kind, "seed": 7}
        table = tensord.connect(urls[:count]).create("t", shape=(1001, 5), initializer=initializer)
        tables.append(table.read())
        table.delete()
    assert len(np.unique(tables[0])) > 4000
    assert_same(tables[1], tables[0])
    assert_same(tables[2], tables[0])


def test_replicas_draw_the_same_values_when_the_seed_is_none(shards):
    initializer = {"type": "normal", "seed": None}
    shards.create("noise", shape=4, initializer=initializer, replicated=True)
    first, second = (tensord.connect(url).variable("noise").read() for url in shards.urls[:2])
    assert_same(first, second)


def test_replicated_variables_follow_every_write(shards):
    table = shards.create("t", np.ones((3, 1), "f4"))
    rate = shards.create("rate", 0.25, dtype="float32")
    noise = shards.create("noise", shape=4, initializer="normal", replicated=True)
    with shards.batch() as batch:
        batch.ops.AssignAdd(ref=rate, value=0.25)
        batch.ops.SparseApplyGradientDescent(
            var=table, alpha=rate, delta=[[1]] * 3, indices=[0, 1, 2]
        )
    noise[1:3] = 0
    noise[[0]] = 5
    assert table.read().tolist() == [[0.5]] * 3
    for url in shards.urls:
        alone = tensord.connect(url, check_shards=False)
        assert alone["rate"].read() == 0.5
        assert alone["noise"].read().tolist() == [5, 0, 0, noise[3]]


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        (
            "ScatterAdd",
            {"indices": [0, 1, 4], "updates": 1},
            r"indices\[2\] = 4 is not in \[0, 4\)",
        ),
        ("ScatterAdd", {"indices": [[0], [-1]], "updates": 1}, r"indices\[1, 0\] = -1"),
        ("ScatterAdd", {"indices": np.array([2**63], "u8"), "updates": 1}, str(2**63)),
        ("ScatterAdd", {"indices": [0.5], "updates": 1}, "0.5"),
        ("ScatterAdd", {"indices": [True], "updates": 1}, "bool"),
        ("ScatterAdd", {"indices": np.zeros(1), "updates": 1}, "float64"),
        ("ScatterAdd", {"indices": [0, 1], "updates": [[1, 1]]}, r"\[1, 2\], expected \[2, 2\]"),
        ("ScatterAdd", {"indices": [0, 1], "updates": [[1, 1], [1, 2.5]]}, "2.5"),
        ("ScatterDiv", {"indices": [0, 1], "updates": [[2, 2], [2, 0]]}, "zero"),
        ("ScatterNdAdd", {"indices": [[0, 0], [1, 2]], "updates": [1, 1]}, r"2 is not in \[0, 2\)"),
        ("ScatterNdAdd", {"indices": [0, 0], "updates": 1}, "rank 2"),
        ("AssignAdd", {"value": np.ones((5, 2), "i4")}, r"\[5, 2\], expected \[4, 2\]"),
    ],
)
def test_what_one_server_would_refuse_reaches_none(shards, op, arguments, message):
    table = shards.create("t", np.full((4, 2), 8, "i4"))
    with pytest.raises(tensord.InvalidArgument, match=message):
        getattr(shards.ops, op)(ref=table, **arguments)
    assert table.version == 1


def test_state_must_be_sharded_as_its_table_is(shards):
    table = shards.create("t", shape=(4, 2))
    longer = shards.create("longer", shape=(5, 2))
    whole = shards.create("whole", shape=(2, 2), replicated=True)
    for var, accum in [(table, longer), (table, whole), (whole, table)]:
        with pytest.raises(tensord.InvalidArgument):
            shards.ops.SparseApplyAdagrad(var=var, accum=accum, lr=1, grad=[[1, 1]], indices=[0])
    assert table.version == whole.version == 1


def test_other_ops_and_options_refuse_clearly(shards):
    table = shards.create("t", shape=(4, 4))
    for call in (
        lambda: shards.ops.MatrixDiagPart(input=table),
        lambda: shards.ops.StridedSlice(input="t", begin=[0], end=[1]),
        lambda: shards.ops.TensorListFromTensor(tensor=table),
        lambda: shards.ops.GatherV2(params=table, indices=[0], axis=1),
        lambda: shards.ops.Gather(params=table, indices=[0], store_as="x"),
        lambda: shards.ops.Gather(params=[1, 2], indices=table),
        lambda: shards.ops.ScatterAdd(ref=table, indices=[0], updates=1, if_match='"1"'),
        lambda: shards.ops.ScatterAdd(ref=table, indices=[0], updates=table),
        lambda: shards.ops.Assign(ref=table, value=[1], validate_shape=False),
        lambda: table.etag,
    ):
        with pytest.raises(tensord.UnsupportedOnShards, match="shard"):
            call()


@pytest.mark.parametrize(
    "order", [(1, 0, 2), (0, 1), (0,), (0, 1, 3), (3, 1, 2), (0, 1, 2, 3), (0, 1, 1)]
)
def test_wrong_missing_or_reordered_servers_are_refused(urls, shards, client, order):
    table = shards.create("t", np.arange(6))
    wrong = [urls[index] for index in order]
    with pytest.raises(tensord.ShardMismatch):
        tensord.connect(wrong, wait=0)
    if len(order) == len(set(order)) > 1:
        unchecked = tensord.connect(wrong, wait=0, check_shards=False)
        for call in (
            lambda: unchecked.create("t", np.arange(6), if_exists="keep"),
            lambda: unchecked.ops.ScatterAdd(ref="t", indices=[0], updates=1),
            lambda: unchecked.ops.Gather(params=table, indices=[0]),
        ):
            with pytest.raises(tensord.ShardMismatch):
                call()
    assert (table.version, client.variables()) == (1, [])


def test_one_server_under_two_names_is_refused(urls):
    twice = tensord.connect([urls[0], urls[0].replace("127.0.0.1", "localhost")])
    with pytest.raises(tensord.ShardMismatch):
        twice.create("t", shape=4, if_exists="replace")


def test_a_table_with_a_lost_shard_can_be_replaced(shards):
    shards.create("t", np.arange(6))
    tensord.connect(shards.urls[1], check_shards=False).delete("t")
    with pytest.raises(tensord.ShardMismatch, match="missing"):
        tensord.connect(shards.urls, wait=0)
    tensord.connect(shards.urls, check_shards=False).create("t", np.arange(6), if_exists="replace")
    assert tensord.connect(",".join(shards.urls))["t"][4] == 4


def test_workers_can_create_the_same_tables_at_once(urls):
    def start_worker(_):
        client = tensord.connect(urls)
        for index in range(10):
            table = client.create(f"t{index}", shape=(8, 2), if_exists="keep")
            client.ops.ScatterAdd(ref=table, indices=range(8), updates=1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start_worker, range(4)))
    assert [table.read().min() for table in tensord.connect(urls).variables()] == [4] * 10


def test_a_batch_is_one_request_to_each_server_and_all_are_sent_before_any_reply(urls):
    with Proxy(urls[0]) as first, Proxy(urls[1]) as second:
        client = tensord.connect([first.url, second.url], timeout=0.5)
        tables = [client.create(f"t{index}", np.arange(4) + index) for index in range(26)]
        batch = client.batch()
        for table in tables:
            batch.ops.Gather(params=table, indices=[3, 0])
        before = len(second.requests)
        overlapped = []

        def hold_back():
            threading.Event().wait(0.3)
            overlapped.append(len(second.requests) == before + 1)

        first.faults.append(hold_back)
        assert [rows.tolist() for rows in batch.run()] == [[3 + i, i] for i in range(26)]
        assert overlapped == [True]
