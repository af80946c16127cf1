"""What each of the server's options costs the training step.

The servers take turns of a tenth of a second, so that a difference of a few percent shows through
the machine's noise. Each turn is set against the plain server's in the same round.
"""

from __future__ import annotations

import argparse
import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import print_table
from step import SIZES, rates_at
from step_systems import System, tensord_server

TURN_SECONDS = 0.1
CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key "
    "-out cert -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
)


@contextlib.contextmanager
def start_all(other_binary: Path | None) -> Iterator[dict[str, System]]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        token, cert, key = (folder / name for name in ("token", "cert", "key"))
        token.write_text("secret")
        subprocess.run(CERTIFY.split(), cwd=folder, check=True, capture_output=True)
        servers = {
            "none": tensord_server(),
            "`--durability snapshot`": tensord_server("--durability", "snapshot"),
            "`--token-file`": tensord_server("--token-file", token, token="secret"),
            "`--access-log`": tensord_server("--access-log"),
            "`--tls-cert`": tensord_server("--tls-cert", cert, "--tls-key", key, ca_file=cert),
        }
        if other_binary:
            servers[other_binary.name] = tensord_server(binary=other_binary)
        yield {name: stack.enter_context(server) for name, server in servers.items()}


def changes_at(systems: list[System], size: int, rounds: int) -> list[str]:
    turns = [rates_at(system, size, TURN_SECONDS) for system in systems]
    rates = np.array([[next(turn) for turn in turns] for _ in range(rounds)])
    return [f"{ratio - 1:+.1%}" for ratio in np.median(rates[:, 1:] / rates[:, :1], 0)]


def report(rounds: int, other_binary: Path | None) -> None:
    with start_all(other_binary) as systems:
        columns = [changes_at(list(systems.values()), size, rounds) for size in SIZES]
    heads = ["Option", *(f"{size:,} rows" for size in SIZES)]
    print_table("Change in steps per second", heads, zip([*systems][1:], *columns, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--binary", type=Path, help="also compare this other build")
    options = parser.parse_args()
    report(options.rounds, options.binary)
