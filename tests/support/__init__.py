"""What the tests of the real binary share: starting it, and calling it on either wire."""

from .client import Client, Reply, variable_path
from .server import Server, binary_path, is_sanitized
from .values import DTYPES, FLOATS, INTEGERS, assert_same
from .waiting import wait_until
from .wire import JSON, NPY, SAFETENSORS, WIRES

__all__ = [
    "DTYPES",
    "FLOATS",
    "INTEGERS",
    "JSON",
    "NPY",
    "SAFETENSORS",
    "WIRES",
    "Client",
    "Reply",
    "Server",
    "assert_same",
    "binary_path",
    "is_sanitized",
    "variable_path",
    "wait_until",
]
