"""Plain JSON calls, so that examples show what curl would."""

import http.client
import json
import sys
from typing import Any

Json = dict[str, Any]
Connection = http.client.HTTPConnection


def call(server: Connection, method: str, path: str, body: Json | None = None) -> Any:
    server.request(method, path, None if body is None else json.dumps(body))
    response = server.getresponse()
    reply = response.read().decode()
    if response.status >= 300:
        sys.exit(f"{method} {path} gave {response.status}: {reply}")
    return json.loads(reply) if reply else None
