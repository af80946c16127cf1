"""The Python client of the tensord parameter server. Start with `connect`."""

import importlib
from types import ModuleType

from tensord._batch import Batch, Pending
from tensord._client import Client, connect
from tensord._handles import StoredList, Variable
from tensord._values import TensorList
from tensord.errors import (
    AlreadyExists,
    Conflict,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    ProtocolError,
    ResourceExhausted,
    ShardMismatch,
    TensordError,
    TlsError,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnsupportedOnShards,
)

__version__ = "0.1.0"

__all__ = [
    "AlreadyExists",
    "Batch",
    "Client",
    "Conflict",
    "FailedPrecondition",
    "InvalidArgument",
    "NotFound",
    "OutcomeUnknown",
    "Pending",
    "PermissionDenied",
    "ProtocolError",
    "ResourceExhausted",
    "ShardMismatch",
    "StoredList",
    "TensorList",
    "TensordError",
    "TlsError",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnsupportedOnShards",
    "Variable",
    "connect",
]


def __getattr__(name: str) -> ModuleType:
    """Imports the submodules with heavy dependencies on first use."""
    if name in ("ray", "testing", "torch"):
        return importlib.import_module(f"tensord.{name}")
    raise AttributeError(f"module 'tensord' has no attribute {name!r}")
