"""The packed form of a list, as the manual gives it."""

import json

import numpy as np
import pytest
from support.wire import SAFETENSORS, pack_safetensors, unpack_safetensors

PATH = "/v1/variables/l"
DATA = np.arange(2003, dtype="i2")
RUNS = [2, -1, 1000, 1, 2, 3, 0]  # two unset elements, a thousand pairs, and three scalars


def put(client, runs=RUNS, data=DATA, **fields):
    tensors = {"elements.runs": np.asarray(runs), "elements.data": data}
    document = {"element_dtype": "int16", "elements": {}} | fields
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    body = pack_safetensors(given, {"json": json.dumps(document)})
    return client.request("PUT", PATH, body, {"Content-Type": SAFETENSORS})


def get(client, accept):
    reply = client.request("GET", PATH, None, {"Accept": accept})
    assert reply.headers["Content-Type"] == SAFETENSORS
    tensors, metadata = unpack_safetensors(reply.body)
    return tensors, json.loads(metadata["json"])["elements"]


def test_a_reply_is_packed_only_when_that_is_asked_for(client):
    assert put(client).status == 201
    tensors, elements = get(client, f"{SAFETENSORS}; lists=packed")
    assert elements == {}
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "elements.runs": RUNS,
        "elements.data": DATA.tolist(),
    }
    tensors, elements = get(client, SAFETENSORS)
    assert elements == [None] * 1005
    assert (len(tensors), tensors["elements.3"].tolist(), tensors["elements.1004"]) == (
        1003,
        [2, 3],
        2002,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"runs": [2003]}, "runs[0] does not start a run"),
        ({"runs": [2003, 0, 0, 0]}, "runs[2] does not start a run"),
        ({"runs": [-1, 0]}, "runs[0] does not start a run"),
        ({"runs": [2**62, -1] * 4}, "runs[0] does not start a run"),
        ({"runs": [1, -2]}, "runs[0] does not start a run"),
        ({"runs": [1, 2, 2003]}, "runs[0] does not start a run"),
        ({"runs": [1, 17] + [1] * 17}, "runs[0] does not start a run"),
        ({"runs": [1, 1, -5]}, "-5"),
        ({"runs": [2004, 0]}, "more than the 4006 bytes"),
        ({"runs": [2**24, 1, 2**40]}, "more than the 4006 bytes"),
        ({"runs": [2002, 0]}, "2 bytes more"),
        ({"runs": [2**24, -1, 2003, 0]}, "16777216"),
        ({"runs": np.array(RUNS, "i4")}, "runs is int32"),
        ({"data": DATA.astype("u2")}, "data is uint16"),
        ({"data": None}, "runs and data"),
        ({"elements": {"runs": RUNS}}, "an empty object"),
        ({"element_shape": [2]}, "element_shape is [2]"),
    ],
)
def test_a_malformed_packed_list_is_refused(client, changes, message):
    reply = put(client, **changes)
    assert reply.status in (400, 413)
    assert message in json.loads(reply.body)["error"]["message"]
    assert client.request("GET", PATH).status == 404
