"""Writes docs/ops.md below its opening, running each op's example for its reply."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from .api import Connection, Json, call

MARKER = "<!-- scripts/generate writes the rest of this page. -->"
DTYPE_SETS = {13: "any dtype", 12: "any dtype but `bool`", 4: "the four float dtypes"}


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


def reference_sections(server: Connection, catalog: Json) -> Iterator[str]:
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


def render(server: Connection, catalog: Json, old_page: str) -> str:
    opening = old_page.partition(MARKER)[0]
    return opening + "\n\n".join([MARKER, *reference_sections(server, catalog)]) + "\n"
