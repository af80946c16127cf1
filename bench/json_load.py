"""JSON requests per second, beside a Python server on Starlette, uvloop, orjson and NumPy.

Each server is pinned to one core, and wrk sends ready-made bodies over 8 connections from another.
"""

from __future__ import annotations

import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from common import UNIFORM, child, connect_when_open, free_port, print_table

import tensord.testing

ROWS, WIDTH, ROUNDS = 100_000, 64, 3
SERVER_CORE, *_, LOAD_CORE = [*sorted(os.sched_getaffinity(0))] * 2


def serve_python(port: int) -> None:
    import orjson
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    variables = {}

    def reply(document: object) -> Any:
        text = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(text, media_type="application/json")

    async def create(request: Any) -> Any:
        shape = orjson.loads(await request.body())["shape"]
        variables[request.path_params["name"]] = np.random.default_rng(1).random(shape, np.float32)
        return reply({})

    async def gather(request: Any) -> Any:
        given = orjson.loads(await request.body())
        rows = variables[given["params"]].take(given["indices"], axis=0)
        return reply({"output": {"dtype": "float32", "shape": rows.shape, "data": rows}})

    async def scatter(request: Any) -> Any:
        given = orjson.loads(await request.body())
        variables[given["ref"]][given["indices"]] = np.array(given["updates"], np.float32)
        return reply({"output_ref": {"name": given["ref"]}})

    routes = [
        Route("/v1/variables/{name}", create, methods=["PUT"]),
        Route("/v1/ops/Gather", gather, methods=["POST"]),
        Route("/v1/ops/ScatterUpdate", scatter, methods=["POST"]),
    ]
    uvicorn.run(Starlette(routes=routes), port=port, log_level="error", access_log=False)


def pin(pid: int) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {SERVER_CORE})


def call(url: str, method: str, document: object) -> Any:
    request = urllib.request.Request(url, json.dumps(document).encode(), method=method)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def rate(url: str, document: object) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(document)}]==]', file=script)
        script.flush()
        wrk = ["taskset", "-c", str(LOAD_CORE), "wrk", "-t1", "-c8", "-d2s", "-s", script.name, url]
        output = subprocess.check_output(wrk, text=True)
    found = re.search(r"Requests/sec:\s+([\d.]+)", output)
    assert found and "Non-2xx" not in output, output
    return float(found[1])


def measure(url: str) -> dict[str, float]:
    draw = random.Random(1)
    table = {"dtype": "float32", "shape": [ROWS, WIDTH], "initializer": UNIFORM}
    call(f"{url}/v1/variables/load?if_exists=replace", "PUT", table)
    rates = {}
    for count in (1, 1024):
        indices = draw.sample(range(ROWS), count)
        updates = [[draw.gauss(0, 1) for _ in range(WIDTH)] for _ in indices]
        scatter = {"ref": "load", "indices": indices, "updates": updates}
        gather = {"params": "load", "indices": indices}
        rates[f"ScatterUpdate, {count:,} x 64"] = rate(f"{url}/v1/ops/ScatterUpdate", scatter)
        rates[f"Gather, {count:,} x 64"] = rate(f"{url}/v1/ops/Gather", gather)
        stored = call(f"{url}/v1/ops/Gather", "POST", gather)["output"]["data"]
        np.testing.assert_allclose(stored, updates, rtol=1e-6)
    return rates


def report() -> None:
    port = free_port()
    with tensord.testing.server("--threads", "1") as server, child(serve_python, port) as peer:
        connect_when_open(port).close()
        pin(server.process.pid)
        pin(peer)
        runs = [(measure(server.url), measure(f"http://127.0.0.1:{port}")) for _ in range(ROUNDS)]
    rows = []
    for name in runs[0][0]:
        ours, theirs = (statistics.median(run[side][name] for run in runs) for side in (0, 1))
        rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"])
    print_table("JSON requests per second", ["Request", "tensord", "orjson server", "Ratio"], rows)


if __name__ == "__main__":
    report()
