from support import DTYPES, FLOATS

from ..call import Call
from ..draw import NUMBERS


def gather(draw, _op):
    rows, row = draw.randint(1, 5), draw.row_shape()
    args = {
        "params": draw.data(draw.choice(DTYPES), (rows, *row)),
        "indices": draw.indices(draw.index_shape(0, row), rows),
    }
    return Call(args | draw.flags("validate_indices"), columns=["params"] if row else [])


def gather_v2(draw, _op):
    batch = draw.shape(0, 2) if draw.chance(0.5) else ()
    before, rows, after = draw.shape(0, 1), draw.randint(1, 4), draw.shape(0, 1)
    shape = (*batch, *before, rows, *after)
    indices = draw.indices(batch + draw.shape(0, 2, empty=0.08), rows)
    axis = len(batch) + len(before) - draw.choice([0, len(shape)])
    args = {
        "params": draw.data(draw.choice(DTYPES), shape),
        "indices": indices,
        "axis": draw.integers(draw.randint(-6, 6) if draw.chance(0.08) else axis),
    }
    if batch or draw.chance(0.3):
        args["batch_dims"] = len(batch) - draw.choice([0, 0, indices.ndim])
    if draw.chance(0.05):
        args["batch_dims"] = draw.randint(-4, 4)
    return Call(args)


def bad_indices_policy(draw):
    return {"bad_indices_policy": draw.choice(["", "DEFAULT", "ERROR", "IGNORE", "IGNORE"])}


def gather_nd(draw, _op):
    indexed, row = draw.shape(0 if draw.chance(0.2) else 1, 3), draw.shape(0, 2)
    policy = bad_indices_policy(draw) if draw.chance(0.4) else {}
    args = {
        "params": draw.data(draw.choice(DTYPES), indexed + row),
        "indices": draw.nd_indices(draw.index_shape(0, row), indexed, stray=bool(policy)),
    }
    return Call(args | policy, columns=["params"] if row else [])


def segment_reduction(draw, op):
    dtype = draw.choice(NUMBERS + FLOATS if op == "SparseSegmentSum" else FLOATS)
    rows, row = draw.randint(1, 5), draw.row_shape()
    # TensorFlow sums eight rows at a time, and segments of ten or more take another path.
    count = draw.choice([0, 1, 2, 3, 4, 5, 6, 9, 12, 20])
    segment_ids = sorted(draw.choices(range(draw.randint(1, 4)), k=count))
    if draw.chance(0.06):
        draw.shuffle(segment_ids)
    if draw.chance(0.04):
        segment_ids = [segment - 1 for segment in segment_ids]
    args = {
        "data": draw.operands(dtype, (rows, *row)),
        "indices": draw.indices((count,), rows),
        "segment_ids": draw.integers(segment_ids),
    }
    return Call(args | draw.flags("sparse_gradient"), columns=["data"] if row else [], roundings=1)


MAKERS = {
    "Gather": gather,
    "GatherV2": gather_v2,
    "GatherNd": gather_nd,
    **{f"SparseSegment{kind}": segment_reduction for kind in ("Sum", "Mean", "SqrtN")},
}
