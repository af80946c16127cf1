"""Rewrites the op reference, the OpenAPI file and the Python signatures from a private server:
$TENSORD_BINARY, or else the tensord on the PATH, or else build/release/tensord.
"""

import argparse
import json
import os
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from tensord import testing

from . import reference, stubs
from .api import Connection, call

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "build/release/tensord"
OPS_PAGE = ROOT / "docs/ops.md"
OPENAPI_FILE = ROOT / "docs/openapi.json"
STUBS_FILE = ROOT / "clients/python/src/tensord/_ops.py"


def find_binary() -> str | Path:
    try:
        return testing.find_binary()
    except FileNotFoundError as error:
        if os.environ.get("TENSORD_BINARY") or not BUILT.exists():
            sys.exit(f"scripts/generate: {error}")
        return BUILT


def generate(server: Connection) -> dict[Path, str]:
    catalog = call(server, "GET", "/v1/ops")
    return {
        OPS_PAGE: reference.render(server, catalog, OPS_PAGE.read_text(encoding="utf-8")),
        OPENAPI_FILE: json.dumps(call(server, "GET", "/openapi.json"), indent=1) + "\n",
        STUBS_FILE: stubs.render(catalog["ops"]),
    }


def holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text(encoding="utf-8") == text


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    options = parser.parse_args()
    with (
        testing.server(binary=find_binary()) as server,
        closing(Connection(urlsplit(server.url).netloc)) as connection,
    ):
        stale = {path: text for path, text in generate(connection).items() if not holds(path, text)}
    if options.check and stale:
        names = ", ".join(str(path.relative_to(ROOT)) for path in stale)
        sys.exit(f"stale: {names}; run scripts/generate")
    for path, text in stale.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
