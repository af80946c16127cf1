"""Between PyTorch and the client: tensors, batches and the compiler."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from tensord._batch import Batch
from tensord._client import Client
from tensord._values import Array, DType, dtype_named
from tensord.errors import InvalidArgument

Function = TypeVar("Function", bound=Callable[..., Any])

NUMPY_DTYPES: dict[torch.dtype, DType] = {
    getattr(torch, name): dtype_named(name)
    for name in ("float16", "bfloat16", "float32", "float64")
}
BFLOAT16 = NUMPY_DTYPES[torch.bfloat16]
TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


def table_dtype(dtype: torch.dtype) -> DType:
    if dtype not in NUMPY_DTYPES:
        raise InvalidArgument(f"dtype is {dtype}, expected float16, bfloat16, float32 or float64")
    return NUMPY_DTYPES[dtype]


def to_numpy(tensor: Tensor) -> Array:
    """Shares memory with a tensor on the CPU."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    return tensor.numpy(force=True)


def to_torch(array: Array) -> Tensor:
    """Shares memory with the array."""
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def uncompiled(function: Function) -> Function:
    """torch.compile cannot trace a request, so it compiles what is around it."""
    disable: Callable[[Function], Function] = torch.compiler.disable
    return disable(function)


class Batches(dict[Client, Batch]):
    """A batch for each client, so that its tables share one request to each server."""

    def __missing__(self, client: Client) -> Batch:
        batch = self[client] = client.batch()
        return batch

    def run(self) -> None:
        for batch in self.values():
            batch.run()
