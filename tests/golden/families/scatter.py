import numpy as np
from support import DTYPES, FLOATS

from .. import oracle
from ..call import Call, in_order
from ..draw import NUMBERS
from .gather import bad_indices_policy


def values_for(draw, op):
    """A function from a shape to values of one dtype that the op takes."""
    if op.endswith("Update"):
        dtype, make = draw.choice(DTYPES), draw.data
    else:
        dtype, make = draw.choice(NUMBERS + FLOATS), draw.operands
    return lambda shape: make(dtype, shape)


def scatter(draw, op):
    values, rows, row = values_for(draw, op), draw.randint(1, 5), draw.row_shape()
    indices = draw.indices(draw.index_shape(0, row), rows)
    updates = values(() if draw.chance(0.15) else indices.shape + row)
    if op == "ScatterDiv" and updates.dtype not in FLOATS:
        updates = np.where(updates == 0, updates.dtype.type(3), updates)
        if indices.size and draw.chance(0.2):
            updates.flat[draw.randrange(updates.size)] = 0
    args = {"ref": values((rows, *row)), "indices": indices, "updates": updates}
    columns = ["ref", "updates"] if row and updates.ndim else []
    return Call(args | draw.flags("use_locking"), scatter_in_order, columns=columns)


def scatter_nd(draw, op):
    values, indexed, row = values_for(draw, op), draw.shape(1, 2), draw.row_shape()
    outer = draw.index_shape(0 if draw.chance(0.15) else 1, row)
    policy = bad_indices_policy(draw) if draw.chance(0.4) else {}
    args = {
        "ref": values(indexed + row),
        "indices": draw.nd_indices(outer, indexed, stray=bool(policy)),
        "updates": values(outer + row),
    }
    columns = ["ref", "updates"] if row else []
    return Call(args | policy | draw.flags("use_locking"), scatter_in_order, columns=columns)


def scatter_in_order(op, args):
    run, dtype = oracle.run, args["updates"].dtype
    if "Nd" in op and args["indices"].ndim == 1:
        # The shape function reads a vector as one position, and the kernel as several.
        oracle.check_shapes(op, args)
    if op == "ScatterDiv" and dtype not in FLOATS and args["indices"].size and 0 in args["updates"]:
        raise oracle.Refused("integer division by zero")
    if op == "ScatterDiv" and dtype.kind == "i":
        run = wrapping_division
    elif op in ("ScatterMin", "ScatterMax") and dtype == np.uint64:
        run = unsigned_comparison
    return in_order(run, op, args, "updates", nd="Nd" in op)


def wrapping_division(op, args):
    """The lowest integer over -1 would trap, so -1 multiplies instead."""
    divisors = args["updates"]
    one = divisors.dtype.type(1)
    quotients = oracle.run(op, args | {"updates": np.where(divisors == -1, one, divisors)})
    signs = {"updates": np.where(divisors == -1, -one, one)}
    return oracle.run("ScatterMul", args | quotients | signs)


def unsigned_comparison(op, args):
    """TensorFlow compares these as int64, which orders them right once their top bit is flipped."""
    top = np.uint64(2**63)
    flipped = {name: np.asarray(args[name] ^ top) for name in ("ref", "updates")}
    return {"ref": oracle.run(op, args | flipped)["ref"] ^ top}


MAKERS = {
    **{f"Scatter{how}": scatter for how in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")},
    **{f"ScatterNd{how}": scatter_nd for how in ("Update", "Add", "Sub")},
}
