"""Every op agrees with the cases recorded from TensorFlow."""

import pytest
from golden.cases import read_cases
from golden.run import failures


@pytest.fixture(scope="module")
def cases():
    return read_cases()


@pytest.mark.parametrize("batched", [False, True], ids=["alone", "batched"])
def test_ops_agree_with_tensorflow(wire_client, cases, batched):
    assert list(failures(wire_client, cases, batched)) == []


def test_every_op_has_cases(client, cases):
    ops = {op["name"] for op in client.request("GET", "/v1/ops").json()["ops"]}
    assert {case["op"] for case in cases if "outputs" in case} == ops
