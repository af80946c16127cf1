"""The values that travel: arrays of the thirteen dtypes, and lists of them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensord.errors import InvalidArgument

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

# NumPy's name for each of safetensors'.
NAMES = {
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "BOOL": "bool",
}
# bfloat16 joins these on first use, since ml_dtypes takes several times as long to import as NumPy.
CODES: dict[DType, str] = {np.dtype(name): code for code, name in NAMES.items() if code != "BF16"}
_BY_NAME = {dtype.name: dtype for dtype in CODES}


def dtype_named(name: str) -> DType:
    if name == "bfloat16" and name not in _BY_NAME:
        from ml_dtypes import bfloat16

        CODES[np.dtype(bfloat16)] = "BF16"
        _BY_NAME[name] = np.dtype(bfloat16)
    return _BY_NAME[name]


def as_dtype(dtype: DTypeLike, argument: str = "dtype") -> DType:
    """One of the server's dtypes, in native byte order."""
    if isinstance(dtype, np.dtype) and dtype in CODES:
        return dtype
    try:
        unknown_to_numpy = isinstance(dtype, str) and dtype == "bfloat16"
        return dtype_named("bfloat16" if unknown_to_numpy else np.dtype(dtype).name)
    except (TypeError, KeyError):
        expected = ", ".join(NAMES.values())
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
    if not is_literal(value) or array.dtype.kind == "b":
        raise InvalidArgument(f"{argument} has dtype {array.dtype}, expected {dtype}")
    exact = dtype.kind in "iub"
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if exact and array.dtype.kind == "f" and (abs(array) >= 2**53).any():
            # NumPy reads [2**63, 1] as floats, and rounds it.
            array = np.array(value, object)
            with contextlib.suppress(OverflowError, ValueError):
                converted = array.astype(dtype)
    lost = converted != array if exact else np.isfinite(array) & ~np.isfinite(converted)
    if np.any(lost):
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
