import inspect
import json
import tracemalloc
import urllib.request

import numpy as np
import pytest
from helpers import assert_same

import tensord
from tensord import _cache, _decode, _encode, _op


def over_json(url, body=None, method=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def assert_matches_json(value, expected):
    if isinstance(value, tensord.Variable | tensord.StoredList):
        assert value.name == expected["name"]
        value = value.read()
    if isinstance(value, tensord.TensorList):
        assert value.element_dtype == expected["element_dtype"]
        for element, other in zip(value.elements, expected["elements"], strict=True):
            assert_matches_json(element, other)
    elif value is None:
        assert expected is None
    else:
        assert_same(value, np.array(expected["data"], expected["dtype"]).reshape(expected["shape"]))


@pytest.mark.parametrize("batched", [False, True])
def test_every_ops_example_gives_what_it_does_over_json(client, batched):
    url = client.urls[0]
    table = over_json(f"{url}/v1/ops")
    assert {op["name"] for op in table["ops"]} == set(_op.OPS)

    def reset():
        for variable in client.variables():
            variable.delete()
        for name, body in table["example_variables"].items():
            over_json(f"{url}/v1/variables/{name}", body, "PUT")

    for op in table["ops"]:
        reset()
        expected = over_json(f"{url}/v1/ops/{op['name']}?return=full", op["example"])
        reset()
        runner = client.batch() if batched else client
        method = getattr(runner.ops, op["name"])
        inspect.signature(method).bind(**op["example"])
        assert method.__doc__.startswith(op["summary"][:20])
        result = method(**op["example"])
        result = runner.run()[0] if batched else result
        results = result if isinstance(result, tuple) else (result,)
        for output, value in zip(op["outputs"], results, strict=True):
            assert_matches_json(value, expected[output["name"]])


def test_calls_that_differ_slightly_are_not_confused(client):
    variable = client.create("v", 0.0)
    for value in [0.0, -0.0, 1, 1.5, np.float32(2), np.inf, -np.inf, np.nan, np.array(3.0)] * 2:
        client.ops.Assign(ref=variable, value=value)
        assert_same(variable.read(), np.array(value, "f8"))
    for shape, dtype in [((2, 3), "f4"), ((3, 2), "f4"), ((3, 2), "i4"), ((2, 3), "f4")]:
        data = np.arange(6, dtype=dtype).reshape(shape)
        assert_same(client.ops.Gather(params=data, indices=range(1, -1, -1)), data[[1, 0]])


def test_results_report_their_own_version(client):
    variable = client.create("v", 0)
    seen = [client.ops.AssignAdd(ref=variable, value=1).version_seen for _ in range(120)]
    assert seen == list(range(2, 122))


def test_results_share_no_memory(client):
    variable = client.create("v", np.arange(10))
    first = client.ops.Gather(params=variable, indices=np.array([1]))
    second = client.ops.Gather(params=variable, indices=np.array([2]))
    first += 10
    assert (first.tolist(), second.tolist(), first.flags.owndata) == ([11], [2], True)


def test_large_arrays_are_not_copied(client):
    data = np.ones((4096, 1024), "f4")
    variable, ids = client.create("v", data), np.arange(4096)
    tracemalloc.start()
    try:
        client.ops.ScatterAdd(ref=variable, indices=ids, updates=data)
        assert tracemalloc.get_traced_memory()[1] < 0.05 * data.nbytes
        rows = client.ops.Gather(params=variable, indices=ids)
        assert tracemalloc.get_traced_memory()[1] < 1.05 * data.nbytes
    finally:
        tracemalloc.stop()
    assert_same(rows, 2 * data)


def test_caches_stay_bounded(client, monkeypatch):
    monkeypatch.setattr(_cache, "BUDGET", 10_000)
    variable = client.create("v", np.arange(300))
    for count in range(300):
        assert client.ops.Gather(params=variable, indices=np.arange(count)).shape == (count,)
    assert len(_encode._calls) < 150 and len(_decode._layouts) < 150


def test_store_as_fails_keeps_or_replaces(either):
    def store(value, if_exists):
        return either.ops.MatrixDiag(diagonal=[value], store_as="d", if_exists=if_exists)

    assert store(1, "keep").read().tolist() == [[1]]
    with pytest.raises(tensord.AlreadyExists):
        store(2, "fail")
    assert store(3, "keep").read().tolist() == [[1]]
    assert store(4, "replace").read().tolist() == [[4]]


def test_store_as_and_list_values(client):
    stored = client.ops.MatrixDiag(diagonal=[1, 2], store_as="d", if_exists="fail")
    assert stored.read().tolist() == [[1, 0], [0, 2]]
    with pytest.raises(tensord.AlreadyExists):
        client.ops.MatrixDiag(diagonal=[1], store_as="d")
    value = client.ops.TensorListScatterV2(tensor=stored, indices=[2, 0])
    assert value[1] is None and value[2].tolist() == [1, 0]
    stacked = client.ops.TensorListStack(input_handle=value, element_dtype=np.int32)
    assert stacked.tolist() == [[0, 2], [0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"indices": [0, 3]}, tensord.InvalidArgument, r"indices\[1\] = 3"),
        ({"updates": np.ones(2)}, tensord.InvalidArgument, "float64"),
        ({"updates": np.ones(2, "U1")}, tensord.InvalidArgument, "updates"),
        ({"updates": [object()]}, tensord.InvalidArgument, "updates"),
        ({"updates": None}, tensord.InvalidArgument, "updates"),
        ({"use_lock": True}, tensord.InvalidArgument, "use_lock"),
        ({"ref": "missing"}, tensord.NotFound, "missing"),
    ],
)
def test_refusals_are_typed_and_change_nothing(either, arguments, error, message):
    variable = either.create("v", shape=3)
    good = {"ref": variable, "indices": [0, 1], "updates": [1, 1]}
    with pytest.raises(error, match=message) as caught:
        either.ops.ScatterAdd(**good | arguments)
    assert (caught.value.code, caught.value.status) == (error.code, error.status)
    assert either.ops.ScatterAdd(**good).read().tolist() == [1, 1, 0]


def test_a_batch_runs_in_order(either):
    variable = either.create("v", shape=(4, 2))
    with either.batch() as batch:
        before = batch.ops.Gather(params=variable, indices=np.array([1, 2], "i1"))
        written = batch.ops.ScatterAdd(ref="v", indices=[1], updates=np.ones((1, 2), "f4"))
        batch.ops.MatrixDiag(diagonal=np.array([5.0]), store_as="d")
        after = batch.ops.Gather(params=variable, indices=[1])
        stored = batch.ops.Gather(params="d", indices=0)
        with pytest.raises(RuntimeError, match="not run yet"):
            after.result()
    assert before.result().tolist() == [[0, 0], [0, 0]]
    assert (written.result().shape, written.result().version_seen) == ((4, 2), 2)
    assert (after.result().tolist(), stored.result().tolist()) == ([[1, 1]], [5])
    assert batch.run() is batch.results and len(batch.results) == 5
    with pytest.raises(RuntimeError, match="already been sent"):
        batch.ops.Gather(params=variable, indices=[1])
    assert either.batch().run() == []


@pytest.mark.parametrize("bad", [{"indices": [4]}, {"indices": [0], "use_locking": 7}])
def test_a_failed_batch_changes_nothing(either, bad):
    variable = either.create("v", shape=4)
    with pytest.raises(tensord.InvalidArgument, match=r"ops.1"), either.batch() as batch:
        batch.ops.AssignAdd(ref=variable, value=[1, 1, 1, 1])
        batch.ops.ScatterAdd(ref=variable, updates=1, **bad)
    with pytest.raises(ZeroDivisionError), either.batch() as batch:
        batch.ops.AssignAdd(ref=variable, value=[1, 1, 1, 1])
        raise ZeroDivisionError
    assert (variable.read().tolist(), variable.version) == ([0, 0, 0, 0], 1)
