#!/usr/bin/env python3
"""Writes docs/openapi.json, and docs/ops.md below its opening, from a private server's replies."""

import argparse
import http.client
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

ROOT = Path(__file__).resolve().parents[1]
OPS_PAGE = ROOT / "docs" / "ops.md"
OPENAPI_FILE = ROOT / "docs" / "openapi.json"
MARKER = "<!-- scripts/generate_reference.py writes the rest of this page. -->"
DTYPE_SETS = {13: "any dtype", 12: "any dtype but `bool`", 4: "the four float dtypes"}

Json = dict[str, Any]
Connection = http.client.HTTPConnection


@contextmanager
def private_server(binary: str) -> Iterator[Connection]:
    command = [binary, "--listen", "127.0.0.1:0", "--durability", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={}) as process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line:
                sys.exit(f"{binary} did not start")
            with closing(Connection(urlsplit(line.split()[-1]).netloc)) as connection:
                yield connection
        finally:
            process.terminate()


def call(server: Connection, method: str, path: str, body: Json | None = None) -> Any:
    server.request(method, path, None if body is None else json.dumps(body))
    response = server.getresponse()
    reply = response.read().decode()
    if response.status >= 300:
        sys.exit(f"{method} {path} gave {response.status}: {reply}")
    return json.loads(reply) if reply else None


def run_example(server: Connection, op: Json, variables: Json) -> Any:
    for entry in call(server, "GET", "/v1/variables")["variables"]:
        call(server, "DELETE", f"/v1/variables/{quote(entry['name'])}")
    for name, body in variables.items():
        call(server, "PUT", f"/v1/variables/{quote(name)}", body)
    return call(server, "POST", f"/v1/ops/{op['name']}", op["example"])


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)


def code(value: object) -> str:
    return f"`{json.dumps(value)}`"


def argument_row(argument: Json) -> list[str]:
    kind = ", ".join(map(code, argument.get("choices", []))) or argument["kind"]
    default = "required" if argument["required"] else "optional"
    if "default" in argument:
        default = code(argument["default"])
    return [f"`{argument['name']}`", kind, default, argument["summary"]]


def op_section(op: Json, reply: Json) -> str:
    outputs = " and ".join(f"`{output['name']}`" for output in op["outputs"])
    dtypes = DTYPE_SETS.get(len(op["dtypes"]), ", ".join(op["dtypes"]))
    rows = [argument_row(argument) for argument in op["arguments"]]
    return f"""### {op["name"]}

{op["summary"]} Takes {dtypes}, and gives {outputs}.

{table(["Argument", "Kind", "Default", "Meaning"], rows)}

```sh
curl localhost:8470/v1/ops/{op["name"]} -d '{json.dumps(op["example"])}'
# {json.dumps(reply)}
```"""


def reference_sections(server: Connection) -> Iterator[str]:
    catalog = call(server, "GET", "/v1/ops")
    variables = catalog["example_variables"]
    families: dict[str, list[Json]] = {}
    for op in catalog["ops"]:
        families.setdefault(op["family"], []).append(op)

    yield "## All ops"
    links = {op["name"]: f"[{op['name']}](#{op['name'].lower()})" for op in catalog["ops"]}
    rows = [[name, ", ".join(links[op["name"]] for op in ops)] for name, ops in families.items()]
    yield table(["Family", "Ops"], rows)
    yield "Each example starts from these variables, newly created:"
    command = "curl -X PUT localhost:8470/v1/variables/{} -d '{}'"
    commands = [command.format(quote(name), json.dumps(body)) for name, body in variables.items()]
    yield "\n".join(["```sh", *commands, "```"])
    for name, ops in families.items():
        yield f"## {name} ops"
        for op in ops:
            yield op_section(op, run_example(server, op, variables))


def generate(server: Connection) -> dict[Path, str]:
    opening = OPS_PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return {
        OPS_PAGE: opening + "\n\n".join([MARKER, *reference_sections(server)]) + "\n",
        OPENAPI_FILE: json.dumps(call(server, "GET", "/openapi.json"), indent=1) + "\n",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TENSORD_BINARY", ROOT / "build" / "tensord")
    parser.add_argument("binary", nargs="?", default=default, help="default: %(default)s")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    options = parser.parse_args()
    if not os.path.isfile(options.binary):
        parser.error(f"there is no program at {options.binary}; build tensord, and give its path")
    with private_server(os.path.abspath(options.binary)) as server:
        files = generate(server)
    for path, text in files.items():
        if not options.check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is stale; run scripts/generate_reference.py")


if __name__ == "__main__":
    main()
