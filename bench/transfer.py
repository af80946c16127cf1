"""Large bodies: 256 MB each way beside a bare socket, and the memory that a 5 GB import takes."""

from __future__ import annotations

import hashlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.numpy
from common import (
    SAFETENSORS,
    RawClient,
    bare_socket,
    http_request,
    median_seconds,
    memory_of,
    port_of,
    print_table,
)

import tensord.testing

BYTES = 256 << 20
CHECKPOINT_BYTES = 5_000_000_000


def report_speed() -> None:
    data = np.random.default_rng(1).random(BYTES // 4, np.float32)
    body = safetensors.numpy.save({"data": data})
    put = http_request("PUT", "/v1/variables/w?if_exists=replace", body, SAFETENSORS)
    get = http_request("GET", "/v1/variables/w", b"", SAFETENSORS)
    with tensord.testing.server() as server, bare_socket() as bare:
        raw, client = RawClient(port_of(server)), server.connect()
        variable = client.create("w", data)
        cases = {
            "PUT": (lambda: raw.send(put), BYTES, 0),
            "GET": (lambda: raw.send(get), 0, BYTES),
            "PUT from Python": (lambda: client.create("w", data, if_exists="replace"), BYTES, 0),
            "GET into a new array": (lambda: variable[...], 0, BYTES),
        }
        rows = []
        for name, (run, sent, received) in cases.items():
            pairs = [(median_seconds(run), bare(sent, received)) for _ in range(5)]
            ours, floor = np.median(pairs, axis=0)
            speeds = (f"{BYTES / seconds / 1e9:.1f}" for seconds in (ours, floor))
            rows.append([name, *speeds, f"{floor / ours:.0%}"])
    print_table("256 MB, in GB/s", ["Request", "tensord", "Bare socket", "Share"], rows)


def write_checkpoint(path: Path) -> None:
    entry = {"dtype": "U8", "shape": [CHECKPOINT_BYTES], "data_offsets": [0, CHECKPOINT_BYTES]}
    header = json.dumps({"big": entry}).encode()
    random = np.random.default_rng(1)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _ in range(100):
            file.write(random.bytes(CHECKPOINT_BYTES // 100))


def digest(path: Path) -> str:
    """Of the tensor, as the safetensors library reads it."""
    total = hashlib.sha1()
    with safetensors.safe_open(path, "numpy") as file:
        for start in range(0, CHECKPOINT_BYTES, 100_000_000):
            total.update(file.get_slice("big")[start : start + 100_000_000])
    return total.hexdigest()


def curl_seconds(*arguments: str | Path) -> str:
    start = time.perf_counter()
    subprocess.run(["curl", "-sSf", *arguments], check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.1f} s"


def report_checkpoint() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        original, exported = Path(folder, "in"), Path(folder, "out")
        write_checkpoint(original)
        for durability in ("none", "sync"):
            with tensord.testing.server("--durability", durability) as server:
                into = curl_seconds("-XPOST", "-T", original, f"{server.url}/v1/import")
                out = curl_seconds("-o", exported, f"{server.url}/v1/export")
                extra = memory_of(server.process.pid, "VmHWM") - CHECKPOINT_BYTES
            assert digest(exported) == digest(original)
            rows.append([durability, into, out, f"{extra / 1e6:.0f} MB"])
    heads = ["Durability", "Import", "Export", "Peak memory beyond the tensor"]
    print_table("A 5 GB tensor through curl, from and to disk", heads, rows)


def report() -> None:
    report_speed()
    report_checkpoint()


if __name__ == "__main__":
    report()
