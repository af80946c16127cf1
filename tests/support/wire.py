"""Documents to bytes and back, written apart from the Python client so that each checks the other.

In a document a tensor is a NumPy array, and a variable is {"name", "version", "data": array}.
"""

import json
import struct

import numpy as np

from .values import DTYPES, FLOATS

JSON = "application/json"
SAFETENSORS = "application/x-safetensors"
NPY = "application/x-npy"
WIRES = {"json": JSON, "safetensors": SAFETENSORS}

_CODES = ["F16", "BF16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BOOL"]
_CODE_OF_DTYPE = dict(zip(DTYPES, _CODES, strict=True))
_DTYPE_OF_CODE = dict(zip(_CODES, DTYPES, strict=True))


def encode_json(document):
    return json.dumps(document, default=_typed_tensor, separators=(",", ":")).encode()


def decode_json(body):
    return json.loads(body, object_hook=_restore_tensor)


def _typed_tensor(value):
    array = np.asarray(value)
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}


def _restore_tensor(fields):
    if not (isinstance(fields.get("dtype"), str) and "shape" in fields and "data" in fields):
        return fields
    dtype = np.dtype(fields.pop("dtype"))
    array = np.array(fields.pop("data"), np.float64 if dtype in FLOATS else dtype)
    array = array.astype(dtype).reshape(fields.pop("shape"))
    return {**fields, "data": array} if fields else array


def pack_safetensors(tensors, metadata=None):
    header = {"__metadata__": metadata} if metadata else {}
    offset = 0
    for name, array in tensors.items():
        span = [offset, offset + array.nbytes]
        code = _CODE_OF_DTYPE[array.dtype]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    text = json.dumps(header).encode()
    return b"".join([struct.pack("<Q", len(text)), text, *(a.tobytes() for a in tensors.values())])


def unpack_safetensors(body):
    """Returns the tensors by name, and the metadata."""
    start = 8 + struct.unpack_from("<Q", body)[0]
    header = json.loads(body[8:start])
    metadata = header.pop("__metadata__", {})
    data = memoryview(body)[start:]
    tensors = {}
    for name, entry in header.items():
        flat = np.frombuffer(data[slice(*entry["data_offsets"])], _DTYPE_OF_CODE[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"])
    return tensors, metadata


def encode_safetensors(document):
    if _is_tensor(document):
        return pack_safetensors({"data": np.asarray(document)})
    tensors = {}
    rest = _lift(document, "", tensors)
    return pack_safetensors(tensors, {"json": json.dumps(rest)})


def decode_safetensors(body):
    tensors, metadata = unpack_safetensors(body)
    document = json.loads(metadata["json"])
    for path, array in tensors.items():
        _put_back(document, path.split("."), array)
    return document


def _is_tensor(value):
    return isinstance(value, np.ndarray | np.generic)


def _lift(node, prefix, tensors):
    if _is_tensor(node):
        tensors[prefix[:-1]] = np.asarray(node)
        return None
    if isinstance(node, list):
        return [_lift(item, f"{prefix}{i}.", tensors) for i, item in enumerate(node)]
    if isinstance(node, dict):
        rest = {key: _lift(item, f"{prefix}{key}.", tensors) for key, item in node.items()}
        return {key: item for key, item in rest.items() if not _is_tensor(node[key])}
    return node


def _put_back(node, path, array):
    for step in path[:-1]:
        node = node[int(step)] if isinstance(node, list) else node[step]
    if isinstance(node, list):
        node[int(path[-1])] = array
        return
    if isinstance(node.get(path[-1]), dict):
        node, path = node[path[-1]], ["data"]
    if path[-1] == "data" and "name" in node:
        node.pop("dtype", None)
        node.pop("shape", None)
    node[path[-1]] = array
