"""The modules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor, nn

from tensord._client import Client
from tensord.errors import InvalidArgument
from tensord.torch._bridge import uncompiled
from tensord.torch._ids import bag_bounds, checked_ids
from tensord.torch._lookup import BagLookup, Lookup, pull
from tensord.torch._table import Table, TableOptions

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# The ids, or the arguments of a table's `forward`.
Feature: TypeAlias = Tensor | tuple[Tensor | None, ...]


class _Embeddings(Table):
    @classmethod
    def from_pretrained(
        cls, client: Client, name: str, embeddings: Tensor, freeze: bool = True, **options: Any
    ) -> Self:
        """Uploads `embeddings`, unless `name` exists and `if_exists` is left at "keep"."""
        embeddings = torch.as_tensor(embeddings)
        if embeddings.ndim != 2:
            raise InvalidArgument(
                f"embeddings has shape {list(embeddings.shape)}, expected a matrix"
            )
        make: Callable[..., Self] = cls
        module = make(client, name, *embeddings.shape, initializer=embeddings, **options)
        return module.requires_grad_(not freeze)


def _refuse_unsupported(max_norm: float | None, scale_grad_by_freq: bool) -> None:
    if max_norm is not None:
        raise InvalidArgument(f"max_norm = {max_norm} is not supported: a lookup writes no rows")
    if scale_grad_by_freq:
        raise InvalidArgument("scale_grad_by_freq is not supported, as for any sparse gradient")


class Embedding(_Embeddings):
    """`torch.nn.Embedding`, with its weight on the servers under `name`.

    Args:
        sparse: Gradients are always sparse. The optimizers' results are the same either way.
        initializer: As in `Client.create`, or a tensor. Defaults to the standard normal
            distribution. A missing seed is drawn from torch's generator.
        if_exists: "keep" attaches to a table that exists. "replace" overwrites it and deletes its
            optimizers' state. "fail" refuses.
        in_state_dict: Whether `state_dict()` downloads the table, and its optimizer's the state.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        _refuse_unsupported(max_norm, scale_grad_by_freq)
        shape = num_embeddings, embedding_dim
        super().__init__(client, name, shape, padding_idx, device, dtype, **options)

    def lookup(self, input: Tensor) -> Lookup:
        return Lookup(self, checked_ids(input, self.weight), input.shape, input.device)

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        return pull([self.lookup(input)])[0]


class EmbeddingBag(_Embeddings):
    """`torch.nn.EmbeddingBag` in the modes "sum" and "mean". The rest is as in `Embedding`."""

    def __init__(
        self,
        client: Client,
        name: str,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        _refuse_unsupported(max_norm, scale_grad_by_freq)
        if mode not in ("sum", "mean"):
            raise InvalidArgument(f"mode = {mode!r} is not supported: expected 'sum' or 'mean'")
        shape = num_embeddings, embedding_dim
        super().__init__(client, name, shape, padding_idx, device, dtype, **options)
        self.mode, self.include_last_offset = mode, include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def lookup(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Lookup:
        ids = checked_ids(input, self.weight)
        weights = self._flat_weights(per_sample_weights, input)
        if weights is None and self.padding_idx is None and _one_each(input, offsets):
            return Lookup(self, ids, [len(ids)], input.device)
        bounds = bag_bounds(input, offsets, self.include_last_offset)
        if self.padding_idx is not None or bounds[-1] < len(ids):
            kept = np.flatnonzero(ids[: bounds[-1]] != self.padding_idx)
            ids, bounds = ids[kept], kept.searchsorted(bounds)
            weights = None if weights is None else weights[torch.from_numpy(kept)]
        return BagLookup(self, ids, bounds, self.mode, weights, input.device)

    def _flat_weights(self, weights: Tensor | None, input: Tensor) -> Tensor | None:
        if weights is None:
            return None
        if self.mode != "sum":
            raise InvalidArgument(f"per_sample_weights needs mode 'sum', and mode is {self.mode!r}")
        if weights.shape != input.shape or not weights.is_floating_point():
            raise InvalidArgument(
                f"per_sample_weights is {weights.dtype}{list(weights.shape)}, "
                f"expected floats of shape {list(input.shape)} as in input"
            )
        return weights.reshape(-1).to(input.device, self.sink.dtype)

    @uncompiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return pull([self.lookup(input, offsets, per_sample_weights)])[0]


def _one_each(input: Tensor, offsets: Tensor | None) -> bool:
    return offsets is None and input.shape[1:] == (1,)


class EmbeddingCollection(nn.ModuleDict):
    """Tables that are looked up together, in one request to each server.

    It is made from a mapping, or from a list of tables, whose keys are then "0", "1" and so on.
    """

    def __init__(self, tables: Mapping[str, nn.Module] | Iterable[nn.Module] = ()) -> None:
        if not isinstance(tables, Mapping | nn.ModuleDict):
            tables = {str(position): table for position, table in enumerate(tables)}
        super().__init__(dict(tables.items()))

    def add_module(self, name: str, module: nn.Module | None) -> None:
        if not isinstance(module, _Embeddings):
            kind = torch.typename(module)
            raise TypeError(f"{name} is a {kind}, expected tensord's Embedding or EmbeddingBag")
        super().add_module(name, module)

    @overload
    def forward(self, features: Mapping[str, Feature]) -> dict[str, Tensor]: ...

    @overload
    def forward(self, features: Iterable[Feature]) -> list[Tensor]: ...

    @uncompiled
    def forward(self, features: Mapping[str, Feature] | Iterable[Feature]) -> Any:
        """Takes a feature for some keys and gives a dict, or one for each table and gives a list.

        A feature is a tensor of ids, or a tuple of the arguments of its table's `forward`.
        """
        if isinstance(features, Mapping):
            return dict(zip(features, self._pull(features.items()), strict=True))
        listed = list(features)
        if len(listed) != len(self):
            raise InvalidArgument(f"got {len(listed)} features, expected {len(self)}: one a table")
        return self._pull(zip(self, listed, strict=True))

    def _pull(self, features: Iterable[tuple[str, Feature]]) -> list[Tensor]:
        lookups = []
        for key, feature in features:
            if key not in self:
                raise KeyError(f"there is no table {key!r}, expected one of {', '.join(self)}")
            table: Any = self[key]
            lookups.append(table.lookup(*(feature if isinstance(feature, tuple) else [feature])))
        return pull(lookups)
