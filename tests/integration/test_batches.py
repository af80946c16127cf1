"""A batch gives what its ops would give one by one, or else changes nothing."""

import random

import numpy as np
import pytest
from support import assert_same

ROWS, WIDTH = 40, 30
TABLES, LISTS = ["a", "b", "c"], ["p", "q"]


def create_variables(client):
    table = np.arange(1, ROWS * WIDTH + 1, dtype=np.float32).reshape(ROWS, WIDTH)
    a_list = {"element_dtype": "float32", "element_shape": [WIDTH], "elements": [table[0], None]}
    client.create(**dict.fromkeys(TABLES, table), **dict.fromkeys(LISTS, a_list))
    client.create(ids=np.int32([0, 1]), divisors=np.int32([1, 1]))


def random_op(rng):
    """An op that is usually valid. Some write what others use as indices or divisors."""
    table, other = rng.sample(TABLES, 2)
    new_name = rng.choice(["new", "newer"])
    indices = rng.choice(["ids", [rng.randrange(ROWS), rng.randrange(ROWS)]])
    rows = np.full((2, WIDTH), rng.randint(1, 9), np.float32)
    ref, handle = {"ref": table}, {"input_handle": rng.choice(LISTS)}
    band = {"begin": [rng.randrange(ROWS), 3], "end": [0, WIDTH], "strides": [-3, 2]}

    def into(*names):
        return {"store_as": rng.choice(names), "if_exists": "replace"}

    choices = [
        ("ScatterAdd", ref | {"indices": indices, "updates": rows}),
        ("ScatterNdUpdate", ref | {"indices": [[rng.randrange(ROWS), 2]], "updates": [5]}),
        ("ScatterDiv", {"ref": "ids", "indices": [0, 1], "updates": "divisors"}),
        ("AssignAdd", ref | {"value": other}),
        ("Assign", {"ref": rng.choice(["ids", "divisors"]), "value": [rng.randrange(3), 5]}),
        ("Assign", {"ref": new_name, "value": rows[0], "validate_shape": False}),
        ("StridedSliceAssign", ref | band | {"value": 7, "broadcast": True}),
        (
            "SparseApplyAdagrad",
            {"var": table, "accum": other, "lr": 1, "grad": rows, "indices": indices},
        ),
        ("Gather", {"params": rng.choice([table, new_name]), "indices": indices}),
        ("Gather", {"params": table, "indices": indices, **into(new_name)}),
        ("StridedSlice", {"input": table, "begin": [], "end": [], **into(*TABLES)}),
        ("TensorListPushBack", handle | {"tensor": rows[0]}),
        ("TensorListPushBack", handle | {"tensor": rows[0], **into(*LISTS, new_name)}),
        ("TensorListPopBack", handle),
        ("TensorListSetItem", handle | {"index": rng.randrange(2), "item": rows[0]}),
        ("TensorListScatterIntoExistingList", handle | {"tensor": rows, "indices": indices}),
        ("TensorListFromTensor", {"tensor": rows, **into(*LISTS)}),
        ("TensorListStack", handle),
    ]
    op, arguments = rng.choice(choices)
    return {"op": op, **arguments}


FAILING_OPS = [
    (400, {"op": "ScatterUpdate", "ref": "a", "indices": [0, ROWS], "updates": 0}),
    (400, {"op": "ScatterDiv", "ref": "ids", "indices": [0, 1], "updates": [1, 0]}),
    (400, {"op": "TensorListGetItem", "input_handle": "p", "index": 1000}),
    (400, {"op": "AssignAdd", "ref": "a", "value": np.zeros(1)}),
    (400, {"op": "Gather", "params": "a", "indexes": [0]}),
    (404, {"op": "Gather", "params": "missing", "indices": [0]}),
    (409, {"op": "MatrixDiag", "diagonal": [1], "store_as": "b"}),
]


def run_alone(client, op):
    return client.op(op["op"], **{key: value for key, value in op.items() if key != "op"})


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_is_its_ops_one_by_one_or_nothing(wire_client, start_server, seed):
    rng = random.Random(seed)
    with start_server().client(wire_client.wire) as model:
        create_variables(model)
        create_variables(wire_client)
        before = wire_client.state()
        ops, results, failing = [], [], [rng.choice(FAILING_OPS)]
        while len(ops) < 14:
            op = random_op(rng)
            reply = run_alone(model, op)
            if reply.status == 200:
                ops.append(op)
                results.append(reply.ok())
                failing.append(rng.choice(FAILING_OPS))
            else:
                failing[-1] = (reply.status, op)
        for position, (status, op) in enumerate(failing):
            message = wire_client.batch([*ops[:position], op, *ops[position:]]).error(status)
            assert f"ops[{position}]" in message
            assert_same(wire_client.state(), before)
        assert_same(wire_client.batch(ops).ok(), {"results": results})
        assert_same(wire_client.state(), model.state())


def test_a_failed_batch_keeps_the_etag(client):
    create_variables(client)
    etag = client.get("a").headers["ETag"]
    client.batch([{"op": "AssignAdd", "ref": "a", "value": "b"}, FAILING_OPS[0][1]]).error(400)
    assert client.get("a").headers["ETag"] == etag


def test_a_push_and_the_next_pull(wire_client):
    wire_client.create(w=np.float32([[1], [2]]))
    push = {
        "op": "SparseApplyGradientDescent",
        "var": "w",
        "alpha": 2,
        "delta": [[3]],
        "indices": [1],
    }
    pull = {"op": "Gather", "params": "w", "indices": [1, 0]}
    pushed, pulled = wire_client.batch([push, pull], **{"return": "none"}).ok()["results"]
    assert (pushed["out"]["version"], pushed["out"]["data_omitted"]) == (2, True)
    assert_same(pulled, {"output": np.float32([[-4], [1]])})


def test_an_empty_batch_has_no_results(wire_client):
    assert wire_client.batch([]).ok() == {"results": []}


@pytest.mark.parametrize(
    "body", ["{}", "[]", '{"ops": {}}', '{"ops": [1]}', '{"ops": [{}]}', '{"ops": [], "x": 1}']
)
def test_a_malformed_batch_is_refused(client, body):
    client.request("POST", "/v1/batch", body).error(400, "invalid_argument")
