"""Each kind of mistake, made in the example of every op that it can be made in."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

OPENAPI = json.loads((Path(__file__).parents[2] / "docs" / "openapi.json").read_text())
# Only to choose the ops that each test applies to. test_description.py keeps it current.
ARGUMENTS = {
    path["post"]["operationId"]: set(
        path["post"]["requestBody"]["content"]["application/json"]["example"]
    )
    for name, path in OPENAPI["paths"].items()
    if name.startswith("/v1/ops/") and "post" in path
}
UPDATES = {"updates", "grad", "delta", "value"}
OTHER_VALUES = {
    "ref",
    "var",
    "input",
    "diagonal",
    "padding_value",
    "input_handle",
    "item",
    "tensor",
}
TENSOR_KINDS = ("tensor", "scalar", "variable")


def for_ops(condition=lambda arguments: True):
    ops = [op for op, arguments in ARGUMENTS.items() if condition(arguments)]
    return pytest.mark.parametrize("example", ops, indirect=True)


def updates_rows(arguments):
    return "indices" in arguments and bool(UPDATES & arguments)


def ties_dtypes(arguments):
    return len(arguments & {*UPDATES, *OTHER_VALUES}) > 1


class Example:
    """An op's example, with every tensor in it typed."""

    def __init__(self, client, op):
        self.client = client
        self.op = op
        self.variables = client.request("GET", "/v1/ops").json()["example_variables"]
        client.create(**self.variables)
        self.signature = client.request("GET", f"/v1/ops/{op}").json()
        self.kinds = {entry["name"]: entry["kind"] for entry in self.signature["arguments"]}
        self.arguments = dict(self.signature["example"])
        self.dtype = self._dtype()
        for name in self.named("tensor", "scalar", "indices"):
            self.arguments[name] = self.value(name)

    def _dtype(self):
        for name in self.named(*TENSOR_KINDS, "list"):
            given = self.arguments[name]
            described = self.variables[given] if isinstance(given, str) else given
            if isinstance(described, dict):
                return described.get("dtype") or described["element_dtype"]
        return "float32"

    def named(self, *kinds):
        return [name for name in self.arguments if self.kinds.get(name) in kinds]

    def value(self, name):
        given = self.arguments[name]
        if isinstance(given, str):
            return self.client.read(given)
        return np.array(given, np.int64 if self.kinds[name] == "indices" else self.dtype)

    def call(self, **changes):
        arguments = {k: v for k, v in (self.arguments | changes).items() if v is not None}
        return self.client.op(self.op, **arguments)

    def refuses(self, status=400, **changes):
        """Checks that nothing changed, and returns the message."""
        before = self.client.state()
        message = self.call(**changes).error(status)
        assert_same(self.client.state(), before)
        return message

    def values(self):
        return [self.value(name) for name in self.named("variable")]

    def repeated(self, count):
        """Arguments that name the example's first index `count` times, with differing updates."""
        (name,) = UPDATES & set(self.arguments)
        indices, updates = self.arguments["indices"], self.arguments[name]
        table = self.values()[0]
        depth = indices.shape[-1] if "Nd" in self.op else 1
        index = indices.reshape(-1, depth)[:1] if "Nd" in self.op else indices.ravel()[:1]
        rows = np.multiply.outer(np.arange(count) + 2, np.ones(table.shape[depth:]))
        return {"indices": index.repeat(count, axis=0), name: rows.astype(updates.dtype)}


@pytest.fixture
def example(client, request):
    return Example(client, request.param)


@for_ops()
def test_the_example_runs_on_both_wires(example, wire_client):
    assert wire_client.op(example.op, **example.signature["example"]).ok().keys() == {
        output["name"] for output in example.signature["outputs"]
    }


@for_ops()
def test_a_wrong_argument_is_named(example):
    for name in example.named("tensor", "scalar", "variable", "list", "indices", "integer"):
        assert "missing one" in example.refuses(404, **{name: "missing one"})
    for argument in example.signature["arguments"]:
        name = argument["name"]
        assert name in example.refuses(**{name: {"what": 1}})
        assert f'did you mean "{name}"' in example.refuses(**{name: None, name + name[-1]: 1})
        if argument["required"]:
            assert name in example.refuses(**{name: None})
    for name in example.named("scalar", "integer"):
        assert name in example.refuses(**{name: [1, 1]})
    for name in example.named("indices", "integer"):
        assert name in example.refuses(**{name: example.value(name).astype(np.float32)})


@for_ops(ties_dtypes)
def test_no_tensor_is_cast(example):
    for name in example.named(*TENSOR_KINDS):
        example.client.create(wide=example.value(name).astype(np.float64))
        message = example.refuses(**{name: "wide"})
        assert name in message and "float64" in message and example.dtype in message


@for_ops(lambda arguments: bool(UPDATES & arguments))
def test_updates_and_variables_must_fit(example):
    (updates,) = UPDATES & set(example.arguments)
    value = example.value(updates)
    assert updates in example.refuses(**{updates: np.stack([value] * 7, axis=-1)})
    first, *slots = example.named("variable")
    assert first in example.refuses(**{first: example.value(first)})
    for slot in slots:
        taken = example.arguments[first]
        assert f'"{taken}"' in example.refuses(**{slot: taken})
        example.client.create(longer=np.concatenate([example.value(slot)] * 2))
        assert slot in example.refuses(**{slot: "longer"})


@for_ops(lambda arguments: "indices" in arguments)
def test_a_bad_last_index_leaves_the_first_row_untouched(example):
    # A list grows to take a large index.
    for bad in [-1] if "TensorListScatter" in example.op else [-1, 1000, 2**32, -(2**63)]:
        indices = example.value("indices")
        indices.flat[-1] = bad
        message = example.refuses(indices=indices)
        assert "indices" in message and str(bad) in message


@for_ops(updates_rows)
def test_no_indices_change_no_value(example):
    before = example.values()
    example.call(**example.repeated(0)).ok()
    assert_same(example.values(), before)


@for_ops(updates_rows)
def test_repeated_indices_apply_in_order(example):
    repeated = example.repeated(40)
    example.call(**repeated).ok()
    at_once = example.values()
    example.client.create(**example.variables)
    for step in range(40):
        example.call(**{name: value[step : step + 1] for name, value in repeated.items()}).ok()
    assert_same(at_once, example.values())
