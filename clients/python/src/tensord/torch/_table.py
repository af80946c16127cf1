"""A module whose weight is on the servers."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Mapping
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tensord._client import Client
from tensord._handles import Variable
from tensord._op import IfExists
from tensord.errors import Conflict, InvalidArgument, NotFound
from tensord.torch._bridge import TORCH_DTYPES, table_dtype, to_numpy, to_torch
from tensord.torch._stand_in import Accumulator

# Under a table's name, each optimizer has a folder for its state.
STATE_FOLDERS = ("adagrad", "adam")

_owners: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()


class TableOptions(TypedDict, total=False):
    """The keywords that the modules take beyond those of their namesakes."""

    initializer: Mapping[str, Any] | str | Tensor | None
    if_exists: IfExists
    in_state_dict: bool


class Table(nn.Module):
    def __init__(
        self,
        client: Client,
        name: str,
        shape: tuple[int, int],
        padding_idx: int | None,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
        *,
        initializer: Mapping[str, Any] | str | Tensor | None = None,
        if_exists: IfExists = "keep",
        in_state_dict: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(client, Client):
            raise TypeError(f"client is {client!r}, expected the result of tensord.connect")
        self.client, self.name, self.in_state_dict = client, name, in_state_dict
        self.num_embeddings, self.embedding_dim = shape = _checked_shape(shape)
        self.padding_idx = _checked_padding(padding_idx, self.num_embeddings)
        self.weight = self._open(shape, dtype, initializer, if_exists)
        self.dtype = TORCH_DTYPES[self.weight.dtype]
        self.anchor = nn.Parameter(torch.zeros(1, device=device, dtype=self.dtype))
        wide = torch.promote_types(self.dtype, torch.float32)
        self.sink = torch.zeros((), device="cpu", dtype=wide).expand(shape).requires_grad_()
        # The step counts that optimizers depend on, by variable. Each pull brings them up to date.
        self.step_counts: dict[str, int] = {}
        self.accumulator = Accumulator(self.sink)
        _owners[id(self.anchor)] = _owners[id(self.sink)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _owners[id(self.anchor)] = _owners[id(self.sink)] = self

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.name!r}, {self.num_embeddings}, {self.embedding_dim}{padding}"

    def _open(
        self,
        shape: tuple[int, int],
        dtype: torch.dtype | None,
        initializer: Mapping[str, Any] | str | Tensor | None,
        if_exists: IfExists,
    ) -> Variable:
        contents = _contents(shape, dtype, initializer)
        existing = self._existing() if if_exists == "keep" else None
        if existing is not None:
            self._check_existing(existing, shape, dtype)
            return existing
        weight = self.client.create(self.name, if_exists=if_exists, **contents)
        assert isinstance(weight, Variable)
        if self.padding_idx is not None and "data" not in contents:
            weight[self.padding_idx] = 0
        if if_exists == "replace":
            for folder in STATE_FOLDERS:
                for state in self.client.variables(f"{self.name}/{folder}/"):
                    self.client.delete(state, missing_ok=True)
        return weight

    def _existing(self) -> Variable | None:
        try:
            return self.client.variable(self.name)
        except NotFound:
            return None

    def _check_existing(
        self, weight: Variable, shape: tuple[int, int], dtype: torch.dtype | None
    ) -> None:
        dtypes = list(TORCH_DTYPES) if dtype is None else [table_dtype(dtype)]
        if weight.shape != shape or weight.dtype not in dtypes:
            raise Conflict(
                f"{self.name} exists as {weight.dtype}{list(weight.shape)}, expected "
                f"{'floats' if dtype is None else dtypes[0]} of shape {list(shape)}"
            )

    def overwrite(self, variable: Variable, value: Tensor) -> None:
        """Streams `value` into the weight or a tensor of its optimizer's state."""
        data = to_numpy(value.to(TORCH_DTYPES.get(variable.dtype, torch.int64)))
        replicated = not variable.sharded
        self.client.create(variable.name, data, if_exists="replace", replicated=replicated)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.in_state_dict:
            destination[prefix + "weight"] = to_torch(self.weight.read())

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + "weight"
        unexpected_keys += [
            other for other in state_dict if other.startswith(prefix) and other != key
        ]
        if key not in state_dict:
            missing_keys += [key] * self.in_state_dict
        elif state_dict[key].shape != self.weight.shape:
            shapes = f"{list(state_dict[key].shape)}, expected {list(self.weight.shape)}"
            error_msgs.append(f"size mismatch for {key}: it has shape {shapes}")
        else:
            self.overwrite(self.weight, state_dict[key])


def owner_of(tensor: object) -> Table | None:
    """The table that `tensor` stands in for."""
    table = _owners.get(id(tensor))
    return table if table and (tensor is table.anchor or tensor is table.sink) else None


def _before_any_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A dense optimizer that was given `model.parameters()` holds anchors too.

    The `zero_grad()` that follows its step is meant for its own parameters.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (table := owner_of(parameter)) and parameter is table.anchor:
                table.accumulator.protect(parameter)


register_optimizer_step_pre_hook(_before_any_step)


def _checked_shape(shape: tuple[int, int]) -> tuple[int, int]:
    rows, width = map(operator.index, shape)
    for argument, size in (("num_embeddings", rows), ("embedding_dim", width)):
        if size < 1:
            raise InvalidArgument(f"{argument} = {size}, expected 1 or more")
    return rows, width


def _checked_padding(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise InvalidArgument(f"padding_idx = {padding_idx} is not in [{-rows}, {rows})")
    return operator.index(padding_idx) % rows


def _contents(
    shape: tuple[int, int],
    dtype: torch.dtype | None,
    initializer: Mapping[str, Any] | str | Tensor | None,
) -> dict[str, Any]:
    """The arguments of `Client.create` for a new table."""
    if isinstance(initializer, Tensor):
        stored = table_dtype(dtype or initializer.dtype)
        return {"shape": shape, "dtype": stored, "data": to_numpy(initializer)}
    if initializer is None or isinstance(initializer, str):
        initializer = {"type": initializer or "normal"}
    if initializer.get("type") not in ("zeros", "constant"):
        # Drawn even if the table exists, so that what is initialized next comes out the same.
        seed = int(torch.randint(2**62, (), device="cpu"))
        if initializer.get("seed") is None:
            initializer = {**initializer, "seed": seed}
    stored = table_dtype(dtype or torch.get_default_dtype())
    return {"shape": shape, "dtype": stored, "initializer": initializer}
