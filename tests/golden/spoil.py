"""Ways to damage a call. Each edits `args`, and raises Refused where the contract alone decides."""

import numpy as np
from support import DTYPES, FLOATS

from . import oracle

STRAY_INDICES = [-1, -2, -128, 6, 7, 127, 2**31 - 1, 2**32, -(2**32), -(2**63)]


def spoil(draw, op, args):
    ways = [reshape, reshape, reshape, mistype]
    if "indices" in args and not op.startswith("TensorList"):
        ways += [stray_index, stray_index]
    draw.choice(ways)(draw, op, args)


def tensors(args):
    return [name for name, value in args.items() if isinstance(value, np.ndarray)]


def reshape(draw, op, args):
    """TensorFlow may well accept the new shape, and then the case is one more valid one."""
    names = [name for name in tensors(args) if name != "element_shape"]
    if not names:
        return
    name = draw.choice(names)
    shape = list(args[name].shape)
    axis = draw.randrange(len(shape) + 1)
    if axis == len(shape):
        shape.insert(draw.randint(0, axis), draw.choice([1, 1, 2]))
    elif draw.chance(0.3):
        del shape[axis]
    else:
        shape[axis] += 1
    args[name] = np.resize(args[name], shape).astype(args[name].dtype)
    oracle.check_shapes(op, args)


def stray_index(draw, _op, args):
    if args["indices"].size:
        indices = args["indices"].astype(np.int64)
        indices.flat[draw.randrange(indices.size)] = draw.choice(STRAY_INDICES)
        args["indices"] = draw.integers(indices)


def mistype(draw, _op, args):
    """The result is sent typed, so there is no literal to take the right dtype."""
    tied = oracle.value_arguments(args)[1:]
    names = [name for name in tensors(args) if name in oracle.INTEGER_ARGUMENTS or name in tied]
    if names:
        name = draw.choice(names)
        others = [t for t in DTYPES if t != args[name].dtype] if name in tied else FLOATS
        args[name] = np.ones(args[name].shape, draw.choice(others))
        raise Mistyped(f"{name} is {args[name].dtype}")


class Mistyped(oracle.Refused):
    pass
