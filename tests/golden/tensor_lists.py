"""Lists in the contract's form, to and from TensorFlow's variant tensors."""

import numpy as np
import tensorflow as tf
from google.protobuf.internal.decoder import _DecodeVarint
from tensorflow.core.framework.tensor_pb2 import TensorProto, VariantTensorDataProto
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto


def to_tensorflow(value):
    handle = tf.raw_ops.TensorListReserve(
        element_shape=tf.constant(value["element_shape"], tf.int32),
        num_elements=len(value["elements"]),
        element_dtype=value["element_dtype"],
    )
    for index, item in enumerate(value["elements"]):
        if item is not None:
            handle = tf.raw_ops.TensorListSetItem(input_handle=handle, index=index, item=item)
    return handle


def from_tensorflow(handle):
    """No op tells an unset element from zeros, but the serialized list does.

    Its metadata is varints (the count of unset elements, their positions, the dtype and the
    greatest length), then the element shape.
    """
    content = TensorProto.FromString(tf.io.serialize_tensor(handle).numpy()).tensor_content
    _length, start = _DecodeVarint(content, 0)
    encoded = VariantTensorDataProto.FromString(content[start:])
    count, offset = _DecodeVarint(encoded.metadata, 0)
    numbers = []
    for _ in range(count + 2):
        number, offset = _DecodeVarint(encoded.metadata, offset)
        numbers.append(number)
    *unset, dtype, _ = numbers
    shape = TensorShapeProto.FromString(encoded.metadata[offset:])
    elements = [np.asarray(tf.make_ndarray(tensor)) for tensor in encoded.tensors]
    for position in unset:
        elements.insert(position, None)
    return {
        "element_dtype": tf.as_dtype(dtype).name,
        "element_shape": -1 if shape.unknown_rank else [dim.size for dim in shape.dim],
        "elements": elements,
    }
