"""Runs one op in TensorFlow. Arguments are arrays, lists in the contract's form, and attributes."""

import re
from functools import cache

import numpy as np
import tensorflow as tf
from support import FLOATS
from tensorflow.python.framework import kernels, op_def_registry

from . import tensor_lists

# Arguments that take any integer dtype here, and only int32 or int64 in TensorFlow.
INTEGER_ARGUMENTS = {
    *("indices", "segment_ids", "axis", "begin", "end", "strides", "k", "num_rows", "num_cols"),
    *("index", "element_shape", "num_elements"),
}


class Refused(Exception):
    pass


def signature(op):
    """The two ops that TensorFlow lacks have their dense op's outputs and variables."""
    return op_def_registry.get(op) or op_def_registry.get(op.removeprefix("Sparse"))


def mutated_arguments(op):
    return [argument.name for argument in signature(op).input_arg if argument.is_ref]


def value_arguments(args):
    """The tensors and lists that share the op's dtype. The first one sets it."""
    return [
        name
        for name, value in args.items()
        if isinstance(value, np.ndarray | dict) and name not in INTEGER_ARGUMENTS
    ]


def run(op, args):
    """Returns the outputs by name, or the new values of the arguments that the op mutates."""
    inputs, attributes, dtype = _prepare(op, args)
    try:
        execute = _run_on_variables if mutated_arguments(op) else _run_eagerly
        results = execute(op, inputs, attributes)
    except tf.errors.OpError as error:
        raise Refused(_gist(error.message)) from None
    if dtype is None:
        return results
    with np.errstate(over="ignore"):
        return {name: np.asarray(value).astype(dtype) for name, value in results.items()}


def check_shapes(op, args):
    """Applies TensorFlow's shape function, which refuses malformed shapes that kernels let by."""
    if op_def_registry.get(op) is None:
        return
    inputs, attributes, _ = _prepare(op, args)
    attributes.pop("broadcast", None)
    with tf.Graph().as_default():
        try:
            operands = {name: _operand(op, name, value) for name, value in inputs.items()}
            getattr(tf.raw_ops, op)(**operands, **attributes)
        except ValueError as error:
            raise Refused(_gist(str(error))) from None


def _gist(message):
    """TensorFlow's reason, without the node and the stack around it."""
    reason = re.split(r"Node: '.*'\n", message)[-1].partition(" for '{{node")[0]
    return re.sub(r"\{\{.*?\}\} | \[Op:.*", "", reason).splitlines()[0][:100]


def _prepare(op, args):
    """Returns inputs and attributes as TensorFlow takes them, and the dtype to convert back to."""
    inputs, attributes, dtype = {}, dict(args), None
    for argument in signature(op).input_arg:
        value = attributes.pop(argument.name)
        if argument.name in INTEGER_ARGUMENTS:
            value = _as_int32(value)
        elif isinstance(value, np.ndarray) and _carrier(op, value.dtype) != value.dtype:
            dtype = value.dtype
            value = value.astype(_carrier(op, dtype))
        inputs[argument.name] = value
    return inputs, attributes, dtype


def _as_int32(array):
    """Saturates: what was out of range stays so, and slice bounds clamp anyway."""
    return np.array(np.clip(array.astype(np.float64), -(2**31), 2**31 - 1), np.int32)


@cache
def _carrier(op, dtype):
    """The dtype in which TensorFlow does the work."""
    if op.startswith("TensorList"):
        return dtype
    if dtype in FLOATS:
        return np.promote_types(dtype, np.float32)
    on_cpu = [k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type == "CPU"]
    if _allow(signature(op).attr, dtype) and any(_allow(k.constraint, dtype) for k in on_cpu):
        return dtype
    return np.dtype(np.int64)


def _allow(attributes, dtype):
    lists = [a.allowed_values.list.type for a in attributes if a.name in ("T", "Tparams")]
    return all(tf.as_dtype(dtype).as_datatype_enum in types for types in lists if types)


def _run_eagerly(op, inputs, attributes):
    operands = {
        name: tensor_lists.to_tensorflow(value) if isinstance(value, dict) else tf.constant(value)
        for name, value in inputs.items()
    }
    results = getattr(tf.raw_ops, op)(**operands, **attributes)
    names = [output.name for output in signature(op).output_arg]
    return {
        name: tensor_lists.from_tensorflow(x) if x.dtype == tf.variant else np.asarray(x.numpy())
        for name, x in zip(names, results if len(names) > 1 else [results], strict=True)
    }


def _run_on_variables(op, inputs, attributes):
    dtypes = tuple((name, value.dtype) for name, value in inputs.items())
    step = _compile(op, dtypes, tuple(attributes.items()))
    # TensorFlow may update a fed buffer in place.
    results = step(*(np.array(value) for value in inputs.values()))
    return dict(zip(mutated_arguments(op), map(np.array, results), strict=True))


@cache
def _compile(op, dtypes, attributes):
    """Ops on reference variables run only in a graph. With its shapes unknown, one serves many."""
    with tf.Graph().as_default() as graph:
        feeds = {name: tf.compat.v1.placeholder(dtype) for name, dtype in dtypes}
        variables = {name: _variable(feeds[name]) for name in mutated_arguments(op)}
        update = getattr(tf.raw_ops, op)(**(feeds | variables), **dict(attributes))
        with tf.control_dependencies([update]):
            results = [tf.identity(variable) for variable in variables.values()]
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.intra_op_parallelism_threads = 1
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=config).make_callable(
        results, [*feeds.values()]
    )


def _variable(value):
    reference = tf.raw_ops.VariableV2(shape=value.shape, dtype=value.dtype)
    return tf.raw_ops.Assign(ref=reference, value=value, validate_shape=False)


def _operand(op, name, value):
    if isinstance(value, dict):
        return tf.compat.v1.placeholder(tf.variant, ())
    if name == "element_shape":
        return tf.constant(value)
    if name in mutated_arguments(op):
        return tf.raw_ops.VariableV2(shape=value.shape, dtype=value.dtype)
    return tf.compat.v1.placeholder(value.dtype, value.shape)
