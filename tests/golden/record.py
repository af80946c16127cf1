"""Turns a drawn call into a case: finds its results, and picks a form for each argument."""

import ml_dtypes
import numpy as np
from support import FLOATS

from . import oracle
from .spoil import Mistyped, spoil

# The dtypes that an untyped literal takes by itself, whatever its values.
NATURAL_DTYPES = ("bool", "float32", "int32")


def record(draw, op, call):
    args = dict(call.args)
    spoiled = draw.chance(0.25) and not any(map(is_empty, args.values()))
    try:
        if spoiled:
            complete = args | call.defaults
            try:
                spoil(draw, op, complete)
            finally:
                args = {k: v for k, v in complete.items() if v is not call.defaults.get(k)}
        results = call.rule(op, call.defaults | args)
    except oracle.Refused as refusal:
        request = present(draw, op, args, typed=isinstance(refusal, Mistyped))
        return request | {"refused": str(refusal)}
    if call.columns and not spoiled and draw.chance(0.06):
        # TensorFlow refuses or aborts on some rows of width zero, so they are cut from its results.
        args |= {name: args[name][..., :0] for name in call.columns}
        results = {name: value[..., :0] for name, value in results.items()}
    case = present(draw, op, args)
    case |= expect(draw, op, case, results)
    if call.roundings:
        case |= tolerance(args, results, call.roundings)
    return case


def is_empty(value):
    return isinstance(value, np.ndarray) and value.size == 0


def present(draw, op, args, typed=False):
    """Sends each tensor and list as a stored variable, typed, or as an untyped literal."""
    request, variables = {}, {}
    untied = oracle.value_arguments(args)[:1]
    for name, value in args.items():
        stored = 0.5 if name in untied else 0.1
        if not isinstance(value, np.ndarray | dict):
            request[name] = value
        elif name in oracle.mutated_arguments(op) or draw.chance(stored):
            request[name] = name
            variables[name] = value
        elif not typed and may_be_untyped(value, tied=name not in untied) and draw.chance(0.5):
            request[name] = literal(draw, value)
        else:
            request[name] = value
    return {"args": request, "variables": variables}


def may_be_untyped(value, tied):
    if isinstance(value, dict):
        return False
    return tied or (value.dtype.name in NATURAL_DTYPES and value.size > 0)


def literal(draw, array):
    nests = 0 not in array.shape[:-1] and (array.ndim > 0 or np.isfinite(array))
    if nests and draw.chance(0.85):
        return array.tolist()
    return {"shape": array.shape, "data": array.ravel().tolist()}


def expect(draw, op, case, results):
    """May also add `store_as` to the request."""
    first = oracle.signature(op).output_arg[0].name
    mutated = oracle.mutated_arguments(op)
    if mutated:
        return {"outputs": {first: mutated[0]}, "written": results}
    if draw.chance(0.15):
        place = case["args"]["store_as"] = draw.choice(["stored", "stored", *case["variables"]])
        if place in case["variables"]:
            case["args"]["if_exists"] = "replace"
    elif first == "output_handle" and "input_handle" in case["variables"]:
        place = "input_handle"
    else:
        return {"outputs": results}
    return {"outputs": results | {first: place}, "written": {place: results[first]}}


def tolerance(args, results, roundings):
    """A few units in the last place of the working dtype, at the scale of the largest value.

    A 16-bit result may then fall on the other side of one rounding, and the next step on the same
    row starts from there.
    """
    dtype = next(iter(results.values())).dtype
    if dtype not in FLOATS:
        return {}
    arrays = [args[name] for name in oracle.value_arguments(args)] + list(results.values())
    values = np.concatenate([np.abs(array.astype(np.float64)).ravel() for array in arrays])
    scale = values[np.isfinite(values)].max(initial=0)
    working = 8 * roundings * float(np.finfo(np.promote_types(dtype, np.float32)).eps)
    stored = float(ml_dtypes.finfo(dtype).eps)
    rtol, atol = max(working, stored), max(working, stored * (roundings > 1)) * scale
    return {"tolerance": [float(f"{bound * 1.05:.1e}") for bound in (rtol, atol)]}
