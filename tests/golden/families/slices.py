import numpy as np
from support import DTYPES

from .. import oracle
from ..call import Call

MASK_DENSITIES = {
    "begin_mask": 0.35,
    "end_mask": 0.35,
    "ellipsis_mask": 0.1,
    "new_axis_mask": 0.12,
    "shrink_axis_mask": 0.15,
}
FAR_BOUNDS = [100, -100, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]


def draw_slice(draw):
    """Returns a tensor, the arguments that slice it, and their defaults."""
    shape = (
        draw.shape(0, 1) + draw.row_shape() if draw.chance(0.5) else draw.shape(1, 5, empty=0.03)
    )
    length = draw.randint(0, len(shape) + 1) if draw.chance(0.3) else len(shape)
    strides = draw.choices([1, -1, 2, -2, 3, -3, 100, 0], [50, 15, 12, 8, 4, 3, 1, 1], k=length)
    args, defaults = {}, {}
    if draw.chance(0.15):
        strides = [1] * length
        defaults["strides"] = np.ones(length, np.int32)
    else:
        args["strides"] = draw.integers(strides)
    bounds = [draw_range(draw, *pair) for pair in zip((*shape, 1), strides, strict=False)]
    args["begin"], args["end"] = (draw.integers([pair[i] for pair in bounds]) for i in (0, 1))
    for name, density in MASK_DENSITIES.items():
        mask = sum(draw.chance(density) << bit for bit in range(length + draw.chance(0.05)))
        if mask or draw.chance(0.1):
            args[name] = mask
    return draw.data(draw.choice(DTYPES), shape), args, defaults


def draw_range(draw, size, stride):
    """Mostly runs the stride's way, since other ranges are empty."""
    low, high = draw.randint(0, max(size - 1, 0) // 2), draw.randint(size // 2 + 1, size + 1)
    bounds = [low, high] if stride > 0 else [high - 1, low - 1 - size]
    if draw.chance(0.25):
        bounds[0] -= size
    if draw.chance(0.15):
        bounds[draw.randrange(2)] = draw.choice([*FAR_BOUNDS, *range(-5, 6)])
    return bounds


def strided_slice(draw, _op):
    tensor, args, defaults = draw_slice(draw)
    return Call({"input": tensor, **args}, defaults=defaults)


def strided_slice_assign(draw, _op):
    tensor, args, defaults = draw_slice(draw)
    try:
        shape = slice_shape(tensor, defaults | args)
    except oracle.Refused:
        shape = ()
    flags = draw.flags("broadcast")
    if draw.chance(0.7 if flags.get("broadcast") else 0.15):
        shape = [1 if draw.chance(0.4) else size for size in shape][draw.randint(0, len(shape)) :]
        shape = [1] * draw.choice([0, 0, 0, 1, 2]) + shape
    args = {"ref": tensor, **args, "value": draw.data(tensor.dtype, tuple(shape)), **flags}
    return Call(args, assign_exactly_or_broadcast, defaults)


def slice_shape(tensor, args):
    spec = {
        name: args[name] for name in ("begin", "end", "strides", *MASK_DENSITIES) if name in args
    }
    return oracle.run("StridedSlice", {"input": tensor, **spec})["output"].shape


def assign_exactly_or_broadcast(op, args):
    shape, value = slice_shape(args["ref"], args), args["value"]
    if not args.pop("broadcast", False) and value.shape != shape:
        raise oracle.Refused(f"value is {value.shape} and the slice {shape}")
    if 0 in shape:
        # TensorFlow does not look at the value for an empty slice.
        try:
            np.empty(shape, value.dtype)[...] = value
        except ValueError as error:
            raise oracle.Refused(error) from None
    return oracle.run(op, args)


MAKERS = {"StridedSlice": strided_slice, "StridedSliceAssign": strided_slice_assign}
