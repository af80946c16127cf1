"""Inputs that are easy to get wrong, and how ops treat the variables that they name."""

import numpy as np
import pytest
from support import assert_same

F32 = np.float32
A_LIST = {"element_dtype": "int32", "element_shape": [], "elements": [1, 2]}


@pytest.mark.parametrize(
    ("op", "variables", "arguments", "expected"),
    [
        (
            "ScatterNdUpdate",
            {"ref": [1, 2]},
            {"indices": np.zeros((0, 1), int), "updates": []},
            {"ref": [1, 2]},
        ),
        ("ScatterNdUpdate", {"ref": [1, 2]}, {"indices": [], "updates": []}, {"ref": [1, 2]}),
        (
            "ScatterAdd",
            {"ref": [0, 0, 0]},
            {"indices": [1, 1, 1], "updates": [1, 2, 4]},
            {"ref": [0, 7, 0]},
        ),
        (
            "ScatterUpdate",
            {"ref": [0, 0, 0]},
            {"indices": [1, 1, 1], "updates": [1, 2, 4]},
            {"ref": [0, 4, 0]},
        ),
        (
            "StridedSliceAssign",
            {"ref": [0, 0, 0, 0]},
            {"begin": [-1], "end": [-5], "strides": [-1], "value": [1, 2, 3, 4]},
            {"ref": [4, 3, 2, 1]},
        ),
        (
            "SparseApplyAdagrad",
            {"var": [10], "accum": [0]},
            {"lr": 1, "indices": [0, 0], "grad": [3, 4]},
            {"var": [8.2], "accum": [25]},
        ),
        (
            "SparseApplyAdagradV2",
            {"var": [0], "accum": [0]},
            {"lr": 1, "epsilon": 1e-7, "indices": [0], "grad": [1e-4]},
            {"var": [-1 / 1.001], "accum": [1e-8]},
        ),
        # Read-only arguments see the values from before the op.
        (
            "ScatterUpdate",
            {"ref": [1, 2, 3]},
            {"indices": [1, 2, 0], "updates": "ref"},
            {"ref": [3, 1, 2]},
        ),
        (
            "StridedSliceAssign",
            {"ref": [1, 2, 3, 4]},
            {"begin": [-1], "end": [-5], "strides": [-1], "value": "ref"},
            {"ref": [4, 3, 2, 1]},
        ),
        (
            "ApplyMomentum",
            {"var": [1], "accum": [2]},
            {"lr": 1, "grad": "accum", "momentum": 1, "use_nesterov": True},
            {"var": [-5], "accum": [4]},
        ),
    ],
)
def test_known_updates(wire_client, op, variables, arguments, expected):
    wire_client.create(**{name: F32(value) for name, value in variables.items()})
    wire_client.op(op, **{name: name for name in variables}, **arguments).ok()
    for name, value in expected.items():
        assert_same(wire_client.read(name), F32(value), tolerance=(1e-6, 0))


def test_a_variable_may_index_itself(client):
    client.create(w=np.int64([1, 2, 0]))
    client.op("ScatterAdd", ref="w", indices="w", updates=100).ok()
    assert_same(client.read("w"), np.int64([101, 102, 100]))


def test_a_superdiagonal_is_padded_all_round(client):
    reply = client.op("MatrixDiagV3", diagonal=[5, 6], k=1, padding_value=9)
    assert_same(reply.ok(), {"output": np.int32([[9, 5, 9], [9, 9, 6], [9, 9, 9]])})


def test_subnormal_results_are_kept(client):
    tiny = np.finfo(F32).tiny
    client.create(w=F32([tiny]))
    client.op("ScatterDiv", ref="w", indices=[0], updates=4).ok()
    assert_same(client.read("w"), F32([float(tiny) / 4]))


@pytest.mark.parametrize(
    ("op", "arguments", "named"),
    [
        (
            "ScatterUpdate",
            {"ref": "w", "indices": [0, 7], "updates": 0},
            ["indices[1] = 7 is not in [0, 4)"],
        ),
        (
            "Gather",
            {"params": "w", "indices": np.uint64([2**64 - 1])},
            ["indices[0]", str(2**64 - 1)],
        ),
        ("Gather", {"params": "w", "indices": [0.5]}, ["indices", "0.5"]),
        (
            "ScatterNdUpdate",
            {"ref": "five", "indices": [[[2]]], "updates": [7]},
            ["updates", "[1, 1]"],
        ),
        ("ScatterAdd", {"ref": "w", "indices": [0, 1], "updates": [[1, 2], [3]]}, ["updates[1]"]),
        (
            "ScatterDiv",
            {"ref": "five", "indices": [0, 1], "updates": [2, 0]},
            ["updates[1]", "zero"],
        ),
        (
            "SparseApplyAdagrad",
            {"var": "w", "accum": "accum", "lr": 1, "indices": [0, 1], "grad": [1, 2]},
            ["grad", "[2]", "[2, 2]"],
        ),
        (
            "StridedSliceAssign",
            {"ref": "w", "begin": [0], "end": [3], "value": [1, 2]},
            ["value", "[2]", "[3, 2]", "broadcast"],
        ),
        ("MatrixDiagV3", {"diagonal": [1], "align": "UP"}, ["align", "UP", "LEFT_RIGHT"]),
        ("Assign", {"ref": "five", "value": [0] * 5, "use_locking": "yes"}, ["use_locking", "yes"]),
        ("Gather", {"params": "pair", "indices": [0]}, ["params", "list"]),
        ("TensorListLength", {"input_handle": "w"}, ["input_handle", "list"]),
    ],
)
def test_a_refusal_names_the_argument_and_its_value(wire_client, op, arguments, named):
    table = np.ones((4, 2), F32)
    wire_client.create(w=table, accum=table, five=np.full(5, 8), pair=A_LIST)
    before = wire_client.state()
    message = wire_client.op(op, **arguments).error(400, "invalid_argument")
    assert all(words in message for words in named), message
    assert_same(wire_client.state(), before)


def test_store_as_needs_leave_to_replace(client):
    assert client.op("MatrixDiag", diagonal=[1], store_as="m").ok()["output"]["version"] == 1
    client.op("MatrixDiag", diagonal=[2], store_as="m").error(409, "already_exists")
    assert_same(client.read("m"), np.int32([[1]]))
    client.op("MatrixDiag", diagonal=[2], store_as="m", if_exists="replace").ok()
    assert_same(client.get("m").ok(), {"name": "m", "version": 2, "data": np.int32([[2]])})


def test_stored_values_share_nothing_with_their_source(client):
    client.create(w=np.int32([1, 2]), same=np.int32([0, 0]), items=A_LIST | {"element_shape": -1})
    client.op("StridedSlice", input="w", begin=[], end=[], store_as="copy").ok()
    client.op("Assign", ref="same", value="w").ok()
    client.op("AssignAdd", ref="w", value=[0, 0], store_as="output").ok()
    client.op("TensorListPushBack", input_handle="items", tensor="w").ok()
    client.op("TensorListGetItem", input_handle="items", index=2, store_as="item").ok()
    names = ["w", "same", "copy", "output", "item"]
    for name in names:
        client.op("ScatterAdd", ref=name, indices=[0], updates=[10]).ok()
    assert_same([client.read(name) for name in names], [np.int32([11, 2])] * len(names))
    assert_same(client.get("items").ok()["elements"][2], np.int32([1, 2]))


def test_a_stored_list_changes_in_place_unless_stored_elsewhere(wire_client):
    def contents(name):
        stored = wire_client.get(name).ok()
        return stored["version"], [int(element) for element in stored["elements"]]

    wire_client.create(first=A_LIST)
    wire_client.op("TensorListPushBack", input_handle="first", tensor=3).ok()
    wire_client.op("TensorListPopBack", input_handle="first", store_as="second").ok()
    wire_client.op("TensorListSetItem", input_handle="second", index=0, item=9).ok()
    assert (contents("first"), contents("second")) == ((2, [1, 2, 3]), (2, [9, 2]))
