"""Tensors as JSON text: their forms, exact numbers, and what is refused."""

import json

import numpy as np
import pytest
from support import FLOATS, INTEGERS, SAFETENSORS, assert_same


def echo(client, literal):
    """What the server makes of a literal with nothing to tie it to."""
    body = f'{{"input": {literal}, "begin": [], "end": []}}'
    return client.request("POST", "/v1/ops/StridedSlice", body).ok()["output"]


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("[true, false]", np.array([True, False])),
        ("[1, -2147483648]", np.int32([1, -(2**31)])),
        ("[1, 2147483648]", np.int64([1, 2**31])),
        ("[1, 2.0]", np.float32([1, 2])),
        ("[1e2]", np.float32([100])),
        ("[]", np.float32([])),
        ("[[], []]", np.float32([[], []])),
        ('[1, "NaN", "-Infinity"]', np.float32([1, np.nan, -np.inf])),
        ("[NaN, Infinity, -Infinity]", np.float32([np.nan, np.inf, -np.inf])),
        ('{"data": [[1], [2]]}', np.int32([[1], [2]])),
        ('{"data": [1, 2], "shape": [2, 1]}', np.int32([[1], [2]])),
        ('{"data": [[1], [2]], "shape": [2, 1], "dtype": "uint8"}', np.uint8([[1], [2]])),
        ('{"dtype": "int8", "data": [2.0, 1e2, -0.0]}', np.int8([2, 100, 0])),
        ('{"dtype": "float32", "data": [-0, 0.1, 1e-60]}', np.float32([-0.0, 0.1, 0])),
        # Just above a tie, where rounding to float64 first would land on it.
        ('{"dtype": "float16", "data": [2049.0000000000000001]}', np.float16([2050])),
    ],
)
def test_a_literal_has_its_dtype_and_value(client, literal, expected):
    assert_same(echo(client, literal), expected)


def test_integer_extremes_survive(client):
    for dtype in INTEGERS:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        reply = client.put(dtype.name, {"dtype": dtype.name, "data": extremes})
        assert_same(reply.json()["data"], extremes)
        for beyond in (extremes[0] - 1, extremes[1] + 1):
            assert str(beyond) in client.put("x", {"dtype": dtype.name, "data": [beyond]}).error(
                400
            )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_survive_bit_for_bit(server, client, dtype):
    values = np.frombuffer(np.random.default_rng(1).bytes(400_000), dtype)
    with server.client(SAFETENSORS) as binary:
        binary.create(original=values)
        client.put("copy", client.get("original").body).ok()
        assert_same(binary.read("copy"), values)


def test_floats_are_written_short_and_as_valid_json(client):
    for dtype in FLOATS:
        body = {"dtype": dtype.name, "data": [0.1, 3, np.nan, np.inf, -np.inf]}
        reply = json.loads(client.put(dtype.name, body).body, parse_constant=pytest.fail)
        assert_same(reply["data"], [0.1, 3.0, "NaN", "Infinity", "-Infinity"])


@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "BOM"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_files_read_as_editors_save_them(client, start, newline):
    def saved(document):
        return start + (json.dumps(document, indent="\t") + "\n").replace("\n", newline)

    client.put("w", saved({"dtype": "int32", "data": [[1, 2], [3, 4]]})).ok()
    add = {"ref": "w", "indices": [1], "updates": [[10, 20]]}
    client.request("POST", "/v1/ops/ScatterAdd", saved(add)).ok()
    client.request("POST", "/v1/batch", saved({"ops": [{"op": "ScatterAdd", **add}]})).ok()
    assert_same(client.read("w"), np.int32([[1, 2], [23, 44]]))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("[1, 2]", ["dtype"]),
        ('{"data": [1, 2]}', ["dtype"]),
        ('{"dtype": "int8"}', ["data"]),
        ('{"dtype": "float", "data": 1}', ["dtype", "float"]),
        ('{"dtype": "int8", "data": [1, 2.5]}', ["[1]", "2.5", "int8"]),
        ('{"dtype": "int8", "data": [[1], [300]]}', ["300", "int8"]),
        ('{"dtype": "int8", "data": [NaN]}', ["NaN", "int8"]),
        ('{"dtype": "int8", "data": [true]}', ["true", "int8"]),
        ('{"dtype": "bool", "data": [2]}', ["2", "bool"]),
        ('{"dtype": "float32", "data": [1e300]}', ["1e300", "float32"]),
        ('{"dtype": "float16", "data": [65520]}', ["65520", "float16"]),
        ('{"dtype": "float64", "data": [1e999]}', ["1e999", "float64"]),
        ('{"dtype": "float32", "data": [[1, 2], [3]]}', ["[1]"]),
        ('{"dtype": "float32", "data": [1, [2]]}', ["[1]"]),
        ('{"dtype": "float32", "data": [1, null]}', ["null"]),
        ('{"dtype": "float32", "data": ["1"]}', ["data"]),
        ('{"dtype": "float32", "shape": [3], "data": [1, 2]}', ["[3]", "2"]),
        ('{"dtype": "float32", "shape": [1, 2], "data": [[1], [2]]}', ["[1, 2]", "[2, 1]"]),
        ('{"dtype": "float32", "shape": [-1], "data": [1]}', ["shape", "-1"]),
        ('{"dtype": "float32", "data": ' + "[" * 17 + "1" + "]" * 17 + "}", ["16"]),
        ('{"dtype": "float32", "data": 1, "data": 2}', ["data"]),
        ('{"dtype": "float32", "data": 1, "shap": []}', ["shap", '"shape"']),
    ],
)
def test_a_bad_tensor_is_refused_by_name_and_value(client, body, named):
    message = client.put("w", body).error(400, "invalid_argument")
    assert all(word in message for word in named), message
    assert client.listing() == []


@pytest.mark.parametrize(
    "data",
    [
        "[1,]",
        "[,1]",
        "[1 2]",
        "[01]",
        "[1.]",
        "[.5]",
        "[+1]",
        "[1e]",
        "[0x1]",
        "[nan]",
        "[1]]",
        "[[1]",
    ],
)
def test_malformed_numbers_and_arrays_are_refused(client, data):
    client.put("w", f'{{"dtype": "float32", "data": {data}}}').error(400, "invalid_argument")


def test_every_truncated_body_is_refused(client):
    client.create(w=np.zeros((2, 2), np.float32))
    body = '{"ref": "w", "indices": [0], "updates": {"data": [[1.5e0, NaN]]}, "use_locking": true}'
    for cut in [*(body[:length] for length in range(len(body))), body + "x", body + body]:
        client.request("POST", "/v1/ops/ScatterAdd", cut).error(400, "invalid_argument")
    assert client.request("POST", "/v1/ops/ScatterAdd", body).ok()["output_ref"]["version"] == 2


def test_a_syntax_error_is_placed_in_the_text_as_sent(client):
    body = '{"data": [\n1,\n2,\n3],\n"dtype" "int8"}'
    assert "line 5" in client.put("w", body).error(400)
