"""What the optimizers share: finding tables, keeping state on the servers, and the push."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from tensord._batch import Batch
from tensord._handles import Variable
from tensord._values import Array
from tensord.errors import InvalidArgument
from tensord.torch._bridge import Batches, to_numpy, to_torch, uncompiled
from tensord.torch._table import Table, owner_of

Group: TypeAlias = dict[str, Any]
# Modules that are or hold tables, their parameters, or groups of either.
Params: TypeAlias = nn.Module | Iterable[Any]

TOUCHES_ALL = "it would change rows that the step did not use"
ON_SERVER = "the update runs on the server"
UNSUPPORTED = {
    "weight_decay": TOUCHES_ALL,
    "momentum": TOUCHES_ALL,
    "dampening": "it is a part of momentum",
    "nesterov": "it is a kind of momentum",
    "foreach": ON_SERVER,
    "fused": ON_SERVER,
    "differentiable": ON_SERVER,
}


class Update(NamedTuple):
    """One table's part of a step."""

    table: Table
    group: Group
    state: Mapping[str, Variable]
    ids: Array
    gradient: Array

    def step_number(self) -> int:
        """Counted from 1, over the steps of all workers up to this one's last pull."""
        counter, counts = self.state["step"], self.table.step_counts
        if counter.name not in counts:
            counts[counter.name] = int(counter.read())
        return counts[counter.name] + 1


class Optimizer(torch.optim.Optimizer):
    # Where the state is kept, under the table's name. It is one of `STATE_FOLDERS`.
    folder: ClassVar[str]

    def __init__(self, params: Params, defaults: Group) -> None:
        # By sink: its table, and that table's state under torch's names.
        self._remote: dict[Tensor, tuple[Table, dict[str, Variable]]] = {}
        self._check(defaults)
        listed: Iterable[Any] = [params] if isinstance(params, nn.Module) else params
        super().__init__(listed, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_remote": self._remote}

    def _slots(self, group: Group) -> dict[str, float]:
        """The state tensors of a table's shape, with their first values."""
        return {}

    def _needs_step_number(self, group: Group) -> bool:
        return False

    def _apply(self, batch: Batch, update: Update) -> None:
        raise NotImplementedError

    def _check(self, group: Group) -> None:
        for name, reason in UNSUPPORTED.items():
            if group.get(name):
                raise InvalidArgument(f"{name} = {group[name]!r} is not supported: {reason}")
        for name in ("lr", "lr_decay", "eps", "initial_accumulator_value"):
            if not group.get(name, 0) >= 0:
                raise InvalidArgument(f"{name} = {group[name]}, expected 0 or more")

    def add_param_group(self, param_group: Group) -> None:
        self._check(self.defaults | param_group)
        tables = list(dict.fromkeys(_tables_in(param_group["params"])))
        super().add_param_group(param_group | {"params": [table.sink for table in tables]})
        try:
            for table in tables:
                self._remote[table.sink] = table, self._open_state(table, self.param_groups[-1])
        except BaseException:
            self.param_groups.pop()
            raise

    def _open_state(self, table: Table, group: Group) -> dict[str, Variable]:
        def create(key: str, **fields: Any) -> Any:
            name, replicated = f"{table.name}/{self.folder}/{key}", not table.weight.sharded
            return table.client.create(name, if_exists="keep", replicated=replicated, **fields)

        slots = self._slots(group)
        state = {"step": create("step", shape=(), dtype="int64")} if slots else {}
        for key, value in slots.items():
            filled = {"type": "constant", "value": value} if value else "zeros"
            weight = table.weight
            state[key] = create(key, shape=weight.shape, dtype=weight.dtype, initializer=filled)
        if self._needs_step_number(group):
            table.step_counts[state["step"].name] = int(state["step"].read())
        return state

    @uncompiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Sends the gradients of all tables, in one request to each server."""
        with torch.enable_grad():
            loss = closure() if closure else None
        batches, updates = Batches(), self._updates()
        for update in updates:
            batch = batches[update.table.client]
            self._apply(batch, update)
            if update.state:
                batch.AssignAdd(ref=update.state["step"], value=1)
        batches.run()
        for table, _, state, *_ in updates:
            if state and state["step"].name in table.step_counts:
                table.step_counts[state["step"].name] += 1
        return loss

    def _updates(self) -> list[Update]:
        updates = []
        for group in self.param_groups:
            self._check(group)  # schedulers and loaded checkpoints change groups
            # Modules with one name are tied: their gradients add up.
            found: dict[tuple[object, str], tuple[Tensor, Tensor]] = {}
            for sink in group["params"]:
                table = self._remote[sink][0]
                gradient = table.accumulator.gradient_to_apply(table.anchor)
                key = table.client, table.name
                if gradient is not None:
                    found[key] = sink, gradient + found[key][1] if key in found else gradient
            updates += [self._update(group, *pair) for pair in found.values()]
        return updates

    def _update(self, group: Group, sink: Tensor, gradient: Tensor) -> Update:
        table, state = self._remote[sink]
        ids = to_numpy(gradient._indices())[0]
        if (ids[1:] <= ids[:-1]).any():  # autograd does not keep the flag that says so
            gradient = gradient.coalesce()
            ids = to_numpy(gradient._indices())[0]
        values = -gradient._values() if group["maximize"] else gradient._values()
        return Update(table, group, state, ids, to_numpy(values.to(table.dtype)))

    def _numbered(self, groups: Iterable[Group]) -> Iterator[tuple[int, Table, Any]]:
        """Each table and its state, with the number that it has in `groups` of a state dict."""
        for saved, group in zip(groups, self.param_groups, strict=True):
            for number, sink in zip(saved["params"], group["params"], strict=True):
                yield number, *self._remote[sink]

    def state_dict(self) -> dict[str, Any]:
        """As the namesake's, with the state downloaded for tables that are `in_state_dict`."""
        saved = super().state_dict()
        for number, table, state in self._numbered(saved["param_groups"]):
            if state and table.in_state_dict:
                saved["state"][number] = {key: self._saved(state[key].read()) for key in state}
        return saved

    def _saved(self, value: Array) -> Tensor | int:
        return to_torch(value) if value.ndim else int(value)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the namesake's too. State that it does not hold stays as it is on the servers."""
        groups = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in each] for each in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise InvalidArgument(f"the groups have {sizes[0]} tables, expected {sizes[1]}")
        for group in groups:
            self._check(group)
        uploads = [
            (table, state[key], _loaded(state_dict["state"][number], key, state[key]))
            for number, table, state in self._numbered(groups)
            for key in state
            if state_dict["state"].get(number)
        ]
        super().load_state_dict(state_dict | {"state": {}})
        for table, variable, value in uploads:
            table.overwrite(variable, value)
            if variable.name in table.step_counts:
                table.step_counts[variable.name] = int(value)


def _loaded(saved: Mapping[str, Any], key: str, variable: Variable) -> Tensor:
    value = torch.as_tensor(saved[key]) if key in saved else None
    if value is None or value.shape != variable.shape:
        found = "is missing" if value is None else f"has shape {list(value.shape)}"
        raise InvalidArgument(f"{variable.name} {found}, expected shape {list(variable.shape)}")
    return value


def _tables_in(params: Any) -> Iterator[Table]:
    if isinstance(params, set):
        raise TypeError("params is a set, expected something whose order is the same in every run")
    for item in [params] if isinstance(params, nn.Module | Tensor) else params:
        item = item[1] if isinstance(item, tuple) else item  # from named_parameters()
        if isinstance(item, nn.Module):
            tables = [module for module in item.modules() if isinstance(module, Table)]
        else:
            tables = [owner] if (owner := owner_of(item)) else []
        if not tables:
            raise TypeError(
                f"params holds a {torch.typename(item)}, expected tensord's tables or modules "
                "that contain some. Local parameters need an optimizer from torch.optim"
            )
        yield from tables
