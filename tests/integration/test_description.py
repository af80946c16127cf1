"""The server's description of itself, and the reference made from it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import openapi_spec_validator
import pytest
from jsonschema import Draft202012Validator

ROOT = Path(__file__).parents[2]


@pytest.fixture
def catalog(client):
    return client.request("GET", "/v1/ops").json()


@pytest.fixture
def openapi(client):
    return client.request("GET", "/openapi.json").json()


def test_the_root_tells_where_to_look(client):
    reply = client.request("GET", "/")
    assert reply.status == 200
    assert b"/v1/ops" in reply.body and b"/openapi.json" in reply.body


def test_each_op_is_described_alone_too(client, catalog):
    assert catalog["ops"]
    for op in catalog["ops"]:
        assert client.request("GET", f"/v1/ops/{op['name']}").json() == op


def test_a_misspelt_op_gets_the_nearest_name(client, catalog):
    for name in (op["name"] for op in catalog["ops"]):
        for misspelt in (name.lower(), name[:2] + name[3:]):
            hint = f'did you mean "{name}"'
            assert hint in client.op(misspelt).error(404, "not_found")
            assert hint in client.batch([{"op": misspelt}]).error(404, "not_found")


def check_generated_files(root):
    """Runs what `scripts/generate --check` does, in this Python."""
    path = os.pathsep.join([str(root / "scripts"), str(ROOT / "clients/python/src")])
    command = [sys.executable, "-m", "generators", "--check"]
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_generated_files_are_current():
    run = check_generated_files(ROOT)
    assert run.returncode == 0, run.stderr


def test_stale_and_missing_files_are_named_and_left_alone(tmp_path):
    for folder in ("scripts", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "docs/ops.md").write_text("old")
    run = check_generated_files(tmp_path)
    assert run.returncode == 1
    assert "stale: docs/ops.md, clients/python/src/tensord/_ops.py;" in run.stderr
    assert (tmp_path / "docs/ops.md").read_text() == "old"


def test_the_openapi_document_is_valid(openapi):
    openapi_spec_validator.validate(openapi)


@pytest.mark.parametrize("kind", ["uniform", "normal", "truncated_normal"])
def test_the_schema_asks_for_no_seed(openapi, kind):
    schema = {"$ref": "#/components/schemas/Initializer", "components": openapi["components"]}
    assert Draft202012Validator(schema).is_valid({"type": kind})


def test_examples_and_their_replies_fit_their_schemas(client, catalog, openapi):
    def validator(message):
        schema = message["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": openapi["components"]})

    batch = openapi["paths"]["/v1/batch"]["post"]
    for op in catalog["ops"]:
        operation = openapi["paths"][f"/v1/ops/{op['name']}"]["post"]
        single = (f"/v1/ops/{op['name']}", operation, op["example"])
        batched = ("/v1/batch", batch, {"ops": [{"op": op["name"], **op["example"]}]})
        for path, described, body in (single, batched):
            for entry in client.listing():
                client.delete(entry["name"]).ok()
            client.create(**catalog["example_variables"])
            validator(described["requestBody"]).validate(body)
            assert not validator(described["requestBody"]).is_valid(body | {"unknown": 1})
            validator(described["responses"]["200"]).validate(
                client.request("POST", path, body).json()
            )


def test_generated_requests_get_no_reply_outside_the_schema(server, client, catalog, tmp_path):
    client.create(**catalog["example_variables"])
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"]
    command += ["run", f"{server.url}/openapi.json", "--seed=1", "--max-examples=3"]
    command += ["--phases=examples,fuzzing", "--suppress-health-check=all"]
    command += ["--checks=not_a_server_error,content_type_conformance,response_schema_conformance"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
