"""Requests and replies as safetensors files, checked with the safetensors library."""

import json
import struct

import numpy as np
import pytest
from safetensors.numpy import load, save
from support import JSON, SAFETENSORS, assert_same

SENDS = {"Content-Type": SAFETENSORS}
TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)


def message(document, **tensors):
    return save(tensors, {"json": json.dumps(document)})


def header_of(body):
    return json.loads(body[8 : 8 + struct.unpack_from("<Q", body)[0]])


def test_the_document_is_optional(client):
    client.put("w", save({"any name": TABLE}), SENDS).ok()
    assert_same(client.read("w"), TABLE)
    body = save({"params": TABLE, "indices": np.uint8([2])})
    assert_same(client.request("POST", "/v1/ops/Gather", body, SENDS).ok(), {"output": TABLE[[2]]})


def test_a_variable_is_the_tensor_named_data(client):
    client.create(w=TABLE)
    reply = client.get("w", {"Accept": SAFETENSORS})
    assert_same(load(reply.body), {"data": TABLE})
    assert json.loads(header_of(reply.body)["__metadata__"]["json"]) == {"name": "w", "version": 1}


def test_tensors_travel_under_their_dotted_paths(client):
    client.create(flags=np.array([True, False, True]))
    ops = [
        {"op": "Gather", "params": "flags"},
        {"op": "TensorListScatterV2", "indices": [1]},
        {"op": "MatrixDiag", "diagonal": [2**40]},
    ]
    tensors = {"ops.0.indices": np.int64([1]), "ops.1.tensor": TABLE[:1]}
    headers = SENDS | {"Accept": SAFETENSORS}
    reply = client.request("POST", "/v1/batch", message({"ops": ops}, **tensors), headers)
    expected = {
        "results.0.output": np.array([False]),
        "results.1.output_handle.elements.1": TABLE[0],
        "results.2.output": np.int64([[2**40]]),
    }
    assert_same(load(reply.body), expected)
    assert struct.unpack_from("<Q", reply.body)[0] % 8 == 0
    for name, array in expected.items():
        assert header_of(reply.body)[name]["data_offsets"][0] % array.itemsize == 0


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (message({"params": "w", "indices": [0]}, indices=np.int32([1])), "indices"),
        (message({"params": "w", "indices": [0]}, extra=np.int32([1])), "extra"),
        (message({"params": "w"}, indices=np.float32([1])), "float32"),
        (save({"indices": np.int32([1])}, {"json": "{"}), "JSON"),
    ],
    ids=["given twice", "no argument", "wrong dtype", "bad document"],
)
def test_a_bad_message_gets_an_error_in_json(client, body, named):
    client.create(w=TABLE)
    reply = client.request("POST", "/v1/ops/Gather", body, SENDS | {"Accept": SAFETENSORS})
    assert reply.headers.get_content_type() == JSON
    assert named in reply.error(400, "invalid_argument")


def test_a_file_of_the_wrong_length_is_refused(client):
    body = save({"data": TABLE})
    for damaged in [*(body[:length] for length in range(len(body))), body + b"\0"]:
        client.put("w", damaged, SENDS).error(400, "invalid_argument")
    assert client.listing() == []


def test_put_takes_only_one_tensor(client):
    client.put("w", save({"a": TABLE, "b": TABLE}), SENDS).error(400, "invalid_argument")
