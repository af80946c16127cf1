from support import DTYPES

from ..call import Call
from ..draw import NUMBERS


def assign(draw, _op):
    dtype, shape = draw.choice(DTYPES), draw.shape(0, 1, empty=0.1) + draw.row_shape()
    flags = draw.flags("validate_shape", "use_locking")
    reshapes = flags.get("validate_shape") is False and draw.chance(0.8)
    value = draw.data(dtype, draw.shape(0, 3, empty=0.1) if reshapes else shape)
    return Call({"ref": draw.data(dtype, shape), "value": value, **flags})


def accumulate(draw, _op):
    dtype, shape = draw.choice(NUMBERS), draw.shape(0, 1, empty=0.1) + draw.row_shape()
    args = {"ref": draw.operands(dtype, shape), "value": draw.operands(dtype, shape)}
    return Call(args | draw.flags("use_locking"))


MAKERS = {"Assign": assign, "AssignAdd": accumulate, "AssignSub": accumulate}
