"""The optimizers. Each takes its namesake's arguments, with tables in place of parameters."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from tensord._batch import Batch
from tensord._values import Array
from tensord.errors import InvalidArgument
from tensord.torch._optimizer import Group, Optimizer, Params, Update


class SGD(Optimizer):
    """`torch.optim.SGD`, without momentum or weight decay."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = dict(lr=lr, momentum=momentum, dampening=dampening, nesterov=nesterov)
        how = dict(maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused)
        super().__init__(params, {**defaults, "weight_decay": weight_decay, **how})

    def _apply(self, batch: Batch, update: Update) -> None:
        batch.SparseApplyGradientDescent(
            var=update.table.weight,
            alpha=float(update.group["lr"]),
            delta=update.gradient,
            indices=update.ids,
        )


class Adagrad(Optimizer):
    """`torch.optim.Adagrad`, without weight decay. Its state is under NAME/adagrad/."""

    folder = "adagrad"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = dict(lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps)
        defaults["initial_accumulator_value"] = initial_accumulator_value
        how = dict(maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused)
        super().__init__(params, {**defaults, **how})

    def _slots(self, group: Group) -> dict[str, float]:
        return {"sum": float(group["initial_accumulator_value"])}

    def _needs_step_number(self, group: Group) -> bool:
        return bool(group["lr_decay"])

    def _saved(self, value: Array) -> Tensor | int:
        return super()._saved(value) if value.ndim else torch.tensor(float(value))

    def _apply(self, batch: Batch, update: Update) -> None:
        group, weight = update.group, update.table.weight
        decay = group["lr_decay"] and group["lr_decay"] * (update.step_number() - 1)
        batch.SparseApplyAdagradV2(
            var=weight,
            accum=update.state["sum"],
            lr=float(group["lr"]) / (1 + decay),
            epsilon=_epsilon(group["eps"], update.table.dtype),
            grad=update.gradient,
            indices=update.ids,
        )


class SparseAdam(Optimizer):
    """`torch.optim.SparseAdam`. Its state is under NAME/adam/."""

    folder = "adam"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise InvalidArgument(f"betas = {betas}, expected two numbers in [0, 1)")
        if not group["eps"]:
            raise InvalidArgument(f"eps = {group['eps']}, expected more than 0")

    def _slots(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _needs_step_number(self, group: Group) -> bool:
        return True

    def _apply(self, batch: Batch, update: Update) -> None:
        group, weight, step = update.group, update.table.weight, update.step_number()
        beta1, beta2 = (_decay(beta, update.table.dtype) for beta in group["betas"])
        # The bias is corrected here, in double precision and for the decays as the server has them.
        batch.SparseApplyAdam(
            var=weight,
            m=update.state["exp_avg"],
            v=update.state["exp_avg_sq"],
            beta1_power=0,
            beta2_power=0,
            lr=float(group["lr"]) * math.sqrt(1 - beta2**step) / (1 - beta1**step),
            beta1=beta1,
            beta2=beta2,
            epsilon=_epsilon(group["eps"], update.table.dtype),
            grad=update.gradient,
            indices=update.ids,
        )


def _epsilon(eps: float, dtype: torch.dtype) -> float:
    """Kept from rounding to 0, which would turn a gradient of 0 into NaN."""
    limits = torch.finfo(dtype)
    return eps and max(float(eps), limits.tiny * limits.eps)


def _decay(beta: float, dtype: torch.dtype) -> float:
    """The nearest value of `dtype` below 1, at which a moving mean would never move."""
    return min(
        torch.tensor(float(beta), dtype=dtype, device="cpu").item(), 1 - torch.finfo(dtype).eps / 2
    )
