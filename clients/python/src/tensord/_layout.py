"""What the client takes a stored tensor to be.

Routing and indexing work out rows from a dtype and a shape that another client may since have
replaced. So such an op names its variable together with that layout, and the server refuses it if
the variable is anything else.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tensord._values import DType, Shape
from tensord.errors import ShardMismatch


class Reference(str):
    """The JSON text of an argument that names a variable together with its layout."""

    __slots__ = ()


class PartlyApplied(ShardMismatch):
    """Some servers applied a write and others refused its layout, so it cannot be sent again."""


@dataclass(frozen=True, eq=False)
class Layout:
    name: str
    dtype: DType
    shape: Shape  # as this client indexes it
    servers: int = 0  # over which this client splits it, or 0 if it does not
    shard: dict[str, Any] | None = None  # as the server gives it, for a shard that is seen alone

    @cached_property
    def references(self) -> list[Reference]:
        """One for each server that it is split over, or else just one."""
        places: list[dict[str, Any]] = [
            {"shard": {"index": index, "count": self.servers, "shape": self.shape}}
            for index in range(self.servers)
        ] or [{"shard": self.shard} if self.shard else {"shape": self.shape}]
        common = {"name": self.name, "dtype": self.dtype.name}
        return [Reference(json.dumps(common | place, separators=(",", ":"))) for place in places]
