import math

import numpy as np
from support import FLOATS

from .. import oracle
from ..call import Call, distinct_runs, in_order

SIGNED_SLOTS = {"var", "mom", "m", "linear"}
HYPERPARAMETERS = {
    "alpha": [0.0, 0.01, 0.1, 0.5, 1.0, -0.25],
    "lr": [0.1, 0.25, 0.3, 0.5, 1.0],
    "momentum": [0.0, 0.5, 0.9],
    "epsilon": [1e-4, 1e-3, 0.1, 1.0],
    "rho": [0.0, 0.5, 0.9, 0.99],
    "beta1": [0.0, 0.5, 0.9],
    "beta2": [0.5, 0.9, 0.99],
    "beta1_power": [0.0, 0.25, 0.81, 0.9],
    "beta2_power": [0.0, 0.25, 0.98],
    "l1": [0.0, 0.1, 1.0],
    "l2": [0.0, 0.1, 1.0],
    "lr_power": [-0.5, -0.5, -0.5, -0.25, -1.0, 0.0],
}
LACKING = ("SparseApplyGradientDescent", "SparseApplyAdam")


def gradient_name(op):
    return "delta" if op.endswith("GradientDescent") else "grad"


def optimizer(draw, op):
    dtype, row, sparse = draw.choice(FLOATS), draw.row_shape(), op.startswith("Sparse")
    shape = (draw.randint(1, 3), *row) if sparse or draw.chance(0.3) else row
    signature, slots = oracle.signature(op), oracle.mutated_arguments(op)
    args = {}
    for name in slots:
        signed = name in SIGNED_SLOTS or op.endswith("Momentum")
        args[name] = draw.reals(dtype, shape, -2 if signed else 0.1, 2)
    for name in (argument.name for argument in signature.input_arg):
        if name in HYPERPARAMETERS:
            args[name] = np.array(draw.choice(HYPERPARAMETERS[name]), dtype)
    if op == "SparseApplyFtrl" and draw.chance(0.15):
        name = draw.choice(["lr", "l1", "l2", "lr_power"])
        args[name] = np.array(draw.choice([-0.5, 0.0, 0.5]), dtype)
    steps = 1
    if sparse:
        args["indices"] = draw.indices((draw.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4]),), shape[0])
        steps = len(list(distinct_runs(args["indices"].tolist())))
    gradient = draw.reals(dtype, args["indices"].shape + row if sparse else shape, -2, 2)
    if draw.chance(0.15):
        gradient = draw.sprinkle(gradient, [math.nan, math.inf, -math.inf, 0.0])
    args[gradient_name(op)] = gradient
    args |= draw.flags(
        *(attribute.name for attribute in signature.attr if attribute.type == "bool")
    )
    columns = [*slots, gradient_name(op)] if row else []
    return Call(args, step_in_order if sparse else oracle.run, columns=columns, roundings=steps)


def step_in_order(op, args):
    return in_order(
        dense_step_on_rows if op in LACKING else oracle.run, op, args, gradient_name(op)
    )


def dense_step_on_rows(op, args):
    """Gathers the rows, gives them TensorFlow's dense step, and scatters them back."""
    dense, args, slots = op.removeprefix("Sparse"), dict(args), oracle.mutated_arguments(op)
    indices = args.pop("indices")
    if indices.ndim != 1:
        raise oracle.Refused("indices must be a vector")
    if len({args[name].shape for name in slots}) > 1:
        raise oracle.Refused("the variables differ in shape")
    rows = {
        n: oracle.run("Gather", {"params": args[n], "indices": indices})["output"] for n in slots
    }
    return {
        n: oracle.run("ScatterUpdate", {"ref": args[n], "indices": indices, "updates": new})["ref"]
        for n, new in oracle.run(dense, args | rows).items()
    }


MAKERS = {
    f"{kind}Apply{rule}": optimizer
    for kind in ("", "Sparse")
    for rule in ("GradientDescent", "Momentum", "Adagrad", "AdagradV2", "RMSProp", "Adam", "Ftrl")
}
