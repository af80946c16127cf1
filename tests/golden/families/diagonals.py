import numpy as np
from support import DTYPES

from .. import oracle
from ..call import Call

ALIGNMENTS = ["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]


def draw_matrices(draw):
    sizes = [0 if draw.chance(0.03) else draw.choice([1, 2, 3, 3, 4, 4, 5, 9]) for _ in range(2)]
    batch = draw.shape(0, 1 if max(sizes) > 4 else 2, empty=0.05)
    return draw.data(draw.choice(DTYPES), (*batch, *sizes))


def draw_band(draw, matrices):
    """Returns `k` and `align`, mostly within the matrices, and their defaults."""
    rows, columns = matrices.shape[-2:]
    slack = draw.chance(0.1)
    lowest, highest = min(1 - rows, 0) - slack, max(columns - 1, 0) + slack
    low, high = sorted((draw.randint(lowest, highest) for _ in range(2)), reverse=draw.chance(0.03))
    args = {"align": draw.choice(ALIGNMENTS)} if draw.chance(0.75) else {}
    if draw.chance(0.1):
        return args, {"k": np.array(0)}
    return args | {"k": draw.integers(draw.choice([low, [high], *[[low, high]] * 4]))}, {}


def add_padding(draw, dtype, args, defaults):
    if draw.chance(0.7):
        args["padding_value"] = draw.data(dtype, ())
    else:
        defaults["padding_value"] = np.zeros((), dtype)


def draw_diagonals(draw, matrices, band):
    """Values in the shape of the matrices' band."""
    args = {"input": matrices, "padding_value": np.zeros((), matrices.dtype), **band}
    try:
        shape = oracle.run("MatrixDiagPartV3", args)["diagonal"].shape
    except oracle.Refused:
        shape = matrices.shape[:-1]
    return draw.data(matrices.dtype, shape)


def matrix_diag(draw, _op):
    length = draw.choice([0, 1, 2, 3, 4, 5, 9])
    batch = draw.shape(0, 1 if length > 3 else 3, empty=0.05)
    return Call({"diagonal": draw.data(draw.choice(DTYPES), (*batch, length))})


def matrix_diag_part(draw, _op):
    return Call({"input": draw_matrices(draw)})


def matrix_set_diag(draw, _op):
    matrices = draw_matrices(draw)
    return Call({"input": matrices, "diagonal": draw_diagonals(draw, matrices, {"k": np.array(0)})})


def matrix_diag_v3(draw, _op):
    matrices = draw_matrices(draw)
    band, defaults = draw_band(draw, matrices)
    args = {"diagonal": draw_diagonals(draw, matrices, defaults | band), **band}
    for name, size in zip(("num_rows", "num_cols"), matrices.shape[-2:], strict=True):
        if draw.chance(0.3):
            defaults[name] = np.array(-1)
        else:
            args[name] = draw.integers(draw.choice([size] * 6 + [-1, size + 1, size - 1]))
    add_padding(draw, matrices.dtype, args, defaults)
    return Call(args, defaults=defaults)


def matrix_diag_part_v3(draw, _op):
    matrices = draw_matrices(draw)
    band, defaults = draw_band(draw, matrices)
    args = {"input": matrices, **band}
    add_padding(draw, matrices.dtype, args, defaults)
    return Call(args, defaults=defaults)


def matrix_set_diag_v3(draw, _op):
    matrices = draw_matrices(draw)
    band, defaults = draw_band(draw, matrices)
    diagonal = draw_diagonals(draw, matrices, defaults | band)
    return Call({"input": matrices, "diagonal": diagonal, **band}, defaults=defaults)


MAKERS = {
    "MatrixDiag": matrix_diag,
    "MatrixDiagPart": matrix_diag_part,
    "MatrixSetDiag": matrix_set_diag,
    "MatrixDiagV3": matrix_diag_v3,
    "MatrixDiagPartV3": matrix_diag_part_v3,
    "MatrixSetDiagV3": matrix_set_diag_v3,
}
