"""Plain HTTP calls on one keep-alive connection. Use one client per thread."""

import http.client
import json
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit

from .wire import (
    JSON,
    SAFETENSORS,
    decode_json,
    decode_safetensors,
    encode_json,
    encode_safetensors,
)


def variable_path(name):
    return "/v1/variables/" + quote(name, safe="")


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        """The body as plain JSON."""
        return json.loads(self.body)

    def ok(self):
        """Asserts success, and returns the document with its tensors as arrays."""
        assert 200 <= self.status < 300, f"{self.status} {self.body[:500]!r}"
        if self.headers.get_content_type() == SAFETENSORS:
            return decode_safetensors(self.body)
        return decode_json(self.body) if self.body else None

    def error(self, status, code=None):
        """Asserts a refusal, and returns its message."""
        assert self.status == status, f"expected {status}, got {self.status} {self.body[:500]!r}"
        assert self.headers.get_content_type() == JSON
        error = self.json()["error"]
        assert code in (None, error["code"]), error
        return error["message"]


class Client:
    def __init__(self, url, wire=JSON, headers=None, timeout=60):
        self.url = url
        self.wire = wire
        self.headers = headers or {}
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=timeout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def request(self, method, path, body=None, headers=None, query=None):
        """Sends bytes or text as they are, and anything else as a document on the client's wire."""
        headers = {"Accept": self.wire, **self.headers, **(headers or {})}
        if isinstance(body, str):
            body = body.encode()
        elif body is not None and not isinstance(body, bytes):
            body = encode_json(body) if self.wire == JSON else encode_safetensors(body)
            headers["Content-Type"] = self.wire
        if query:
            path += "?" + urlencode(query, quote_via=quote)
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        return Reply(response.status, response.headers, response.read())

    def put(self, name, value, headers=None, **query):
        return self.request("PUT", variable_path(name), value, headers, query)

    def get(self, name, headers=None, **query):
        return self.request("GET", variable_path(name), None, headers, query)

    def delete(self, name, headers=None):
        return self.request("DELETE", variable_path(name), None, headers)

    def op(self, op, /, headers=None, query=None, **arguments):
        return self.request("POST", f"/v1/ops/{op}", arguments, headers, query)

    def batch(self, ops, headers=None, **query):
        return self.request("POST", "/v1/batch", {"ops": ops}, headers, query)

    def create(self, **variables):
        for name, value in variables.items():
            self.put(name, value, if_exists="replace").ok()

    def read(self, name):
        """A tensor variable's value."""
        return self.get(name).ok()["data"]

    def listing(self, **query):
        return self.request("GET", "/v1/variables", None, {"Accept": JSON}, query).ok()["variables"]

    def metrics(self):
        """The value of each series, by its name with its labels."""
        lines = self.request("GET", "/metrics").body.decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(value) for series, value in samples}

    def state(self):
        """Every variable with its version and value, to compare with `assert_same`."""
        return {entry["name"]: self.get(entry["name"]).ok() for entry in self.listing()}
