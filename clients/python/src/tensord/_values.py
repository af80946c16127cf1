"""The values that travel: arrays of the thirteen dtypes, and lists of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import DTypeLike, NDArray

from tensord.errors import InvalidArgument

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

# Keyed by safetensors' names.
DTYPES: dict[str, DType] = {
    "F16": np.dtype("float16"),
    "BF16": np.dtype(bfloat16),
    "F32": np.dtype("float32"),
    "F64": np.dtype("float64"),
    "I8": np.dtype("int8"),
    "I16": np.dtype("int16"),
    "I32": np.dtype("int32"),
    "I64": np.dtype("int64"),
    "U8": np.dtype("uint8"),
    "U16": np.dtype("uint16"),
    "U32": np.dtype("uint32"),
    "U64": np.dtype("uint64"),
    "BOOL": np.dtype("bool"),
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def as_dtype(dtype: DTypeLike, argument: str = "dtype") -> DType:
    """One of the server's dtypes, in native byte order."""
    try:
        native: DType = np.dtype(dtype)
        if not native.isnative:
            native = native.newbyteorder()
        return DTYPES[CODES[native]]
    except (TypeError, KeyError):
        expected = ", ".join(known.name for known in CODES)
        raise InvalidArgument(f"{argument}: {dtype} is not one of {expected}") from None


def as_array(value: object, argument: str) -> Array:
    """`value` as an array of one of the server's dtypes; copied only to swap its bytes."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgument(f"{argument} is not a tensor: {error}") from None
    return array.astype(as_dtype(array.dtype, argument), copy=False)


def as_tied(value: Any, dtype: DType, argument: str) -> Array:
    """`value` as the server would read it for `dtype`: literals convert, arrays must match."""
    array = as_array(value, argument)
    if array.dtype == dtype:
        return array
    if not is_literal(value):
        raise InvalidArgument(f"{argument} has dtype {array.dtype}, expected {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    exact = dtype.kind in "iub"
    lost = converted != array if exact else np.isfinite(array) & ~np.isfinite(converted)
    if lost.any():
        raise InvalidArgument(f"{argument} holds {array[lost][0]}, which is not a valid {dtype}")
    return converted


def is_literal(value: object) -> bool:
    """Whether `value` has no dtype of its own, and takes the one that the op ties it to."""
    return isinstance(value, int | float | list | tuple | range | np.generic)


def raw_bytes(buffer: Array | bytes) -> memoryview:
    """The bytes of a contiguous array. Python's own cast knows no bfloat16 or empty arrays."""
    if isinstance(buffer, bytes):
        return memoryview(buffer)
    return buffer.reshape(-1).view(np.uint8).data


@dataclass(eq=False)
class TensorList:
    """The value of a list. An element is None where it is unset.

    In `element_shape`, -1 is an unknown dimension and a bare -1 an unknown rank.
    """

    element_dtype: DTypeLike
    element_shape: Sequence[int] | int = -1
    elements: Sequence[Any] = ()

    def __len__(self) -> int:
        return len(self.elements)

    def __getitem__(self, index: int) -> Any:
        return self.elements[index]
