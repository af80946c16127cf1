"""One use of a table: what it asks of the servers, its output, and its gradient.

A lookup multiplies the distinct rows by a sparse matrix, and its gradient multiplies by the
transpose. `embedding_bag` does either product in one pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from tensord._batch import Batch, Pending, on_arrival
from tensord._values import Array
from tensord.torch._bridge import Batches, to_torch
from tensord.torch._ids import deduplicate
from tensord.torch._table import Table

ID_BYTES = 8
NO_AXES: list[int] = []


class Lookup:
    """An output row for each id."""

    weights: Tensor | None = None

    def __init__(self, table: Table, ids: Array, shape: Sequence[int], device: torch.device):
        self.table, self.shape, self.device = table, shape, device
        self.distinct = deduplicate(ids, table.num_embeddings)

    def request(self, batch: Batch) -> Pending[Array]:
        return batch.Gather(params=self.table.weight, indices=self.distinct.ids)

    def output(self, rows: Tensor) -> Tensor:
        output = rows.new_empty((*self.shape, rows.shape[1]))  # no view, so it can be edited
        inverse = self._moved(self.distinct.inverse())
        torch.index_select(rows, 0, inverse, out=output.view(-1, rows.shape[1]))
        return output

    def table_gradient(self, gradient: Tensor, weights: Tensor | None) -> Tensor:
        """Sparse, with the gradients of a repeated id summed."""
        ids, _, bounds = self.distinct
        sources, scales = self._transposed(gradient, weights)
        rows, spacing = _contiguous_rows(gradient)
        sums = self._pool(rows, sources * spacing, bounds, "sum", scales).cpu()
        if self.table.padding_idx is not None:
            kept = ids != self.table.padding_idx
            if not kept.all():
                ids, sums = ids[kept], sums[torch.from_numpy(kept)]
        indices = torch.from_numpy(ids[None])
        return torch.sparse_coo_tensor(
            indices, sums, self.table.weight.shape, device="cpu", check_invariants=False
        )

    def _transposed(self, gradient: Tensor, weights: Tensor | None) -> tuple[Array, Tensor | None]:
        """For each id, group by group: the output row that it went to, and by what factor."""
        return self.distinct.order, None

    def _pool(
        self, rows: Tensor, picks: Array, bounds: Array, mode: str, scales: Tensor | None
    ) -> Tensor:
        starts = self._moved(bounds[:-1])
        return functional.embedding_bag(
            self._moved(picks), rows, starts, mode=mode, per_sample_weights=scales
        )

    def _moved(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


class BagLookup(Lookup):
    """An output row for each bag of ids. The servers pool them, where that moves fewer bytes."""

    def __init__(
        self,
        table: Table,
        ids: Array,
        bounds: Array,
        mode: str,
        weights: Tensor | None,
        device: torch.device,
    ) -> None:
        super().__init__(table, ids, [len(bounds) - 1], device)
        self.ids, self.bounds, self.mode, self.weights = ids, bounds, mode, weights
        self.sizes = np.diff(bounds)
        self.bags = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.on_server = weights is None and self._pooling_moves_less()

    def _pooling_moves_less(self) -> bool:
        weight = self.table.weight
        if weight.sharded and weight.dtype.itemsize == 2:
            return False  # partial sums would be rounded to 16 bits
        servers = len(self.table.client.urls) if weight.sharded else 1
        row_bytes = weight.shape[1] * weight.dtype.itemsize
        pooled = servers * len(self.sizes) * row_bytes + 2 * ID_BYTES * len(self.ids)
        return pooled < len(self.distinct.ids) * (row_bytes + ID_BYTES)

    def request(self, batch: Batch) -> Pending[Array]:
        if not self.on_server:
            return super().request(batch)
        pool = batch.SparseSegmentSum if self.mode == "sum" else batch.SparseSegmentMean
        return pool(data=self.table.weight, indices=self.ids, segment_ids=self.bags)

    def output(self, rows: Tensor) -> Tensor:
        if self.on_server:
            empty_at_end = len(self.sizes) - len(rows)
            return functional.pad(rows, (0, 0, 0, empty_at_end)) if empty_at_end else rows
        return self._pool(rows, self.distinct.inverse(), self.bounds, self.mode, self.weights)

    def _transposed(self, gradient: Tensor, weights: Tensor | None) -> tuple[Array, Tensor | None]:
        bags = self.bags[self.distinct.order]
        if self.mode == "mean":
            return bags, torch.from_numpy(1 / self.sizes[bags]).to(gradient)
        return bags, None if weights is None else weights[self._moved(self.distinct.order)]

    def weights_gradient(self, gradient: Tensor, rows: Tensor) -> Tensor:
        picked = rows[self._moved(self.distinct.inverse())]
        return picked.mul_(gradient[self._moved(self.bags)]).sum(1)


def _contiguous_rows(matrix: Tensor) -> tuple[Tensor, int]:
    """A contiguous matrix that has the given rows a fixed number of rows apart, and that number.

    After `cat` or `stack`, a gradient is some columns of a wider matrix, and needs no copy.
    """
    (count, width), (row_stride, column_stride) = matrix.shape, matrix.stride()
    if not count or column_stride != 1 or row_stride % width:
        return matrix.contiguous(), 1
    spacing = row_stride // width
    return matrix.as_strided(((count - 1) * spacing + 1, width), (width, 1)), spacing


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        lookup: Lookup,
        pulled: Array,
        weights: Tensor | None,
        sink: Tensor | None,
        anchor: Tensor,
    ) -> Tensor:
        rows = to_torch(pulled).to(lookup.device).to(lookup.table.sink.dtype)
        ctx.lookup = lookup
        ctx.save_for_backward(weights, rows if ctx.needs_input_grad[2] else None)
        return lookup.output(rows).to(anchor.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        lookup, (weights, rows) = ctx.lookup, ctx.saved_tensors
        table = lookup.table
        gradient = gradient.reshape(-1, table.embedding_dim).to(table.sink.dtype)
        of_weights = None if rows is None else lookup.weights_gradient(gradient, rows)
        if not ctx.needs_input_grad[3]:
            return None, None, of_weights, None, None
        mark = table.accumulator.begin_backward(table.anchor)
        return None, None, of_weights, lookup.table_gradient(gradient, weights), mark


def pull(lookups: Sequence[Lookup]) -> list[Tensor]:
    """The outputs, from one request to each server."""
    batches, requests, counts = Batches(), [], []
    for lookup in lookups:
        table = lookup.table
        batch = batches[table.client]
        requests.append(on_arrival(lookup.request(batch), partial(_output, lookup)))
        for name in table.step_counts if torch.is_grad_enabled() else ():
            counts.append((table, name, batch.StridedSlice(input=name, begin=NO_AXES, end=NO_AXES)))
    batches.run()
    for table, name, count in counts:
        table.step_counts[name] = int(count.result())
    return [request.result() for request in requests]


def _output(lookup: Lookup, pulled: Array) -> Tensor:
    anchor = lookup.table.anchor
    sink = lookup.table.sink if anchor.requires_grad else None
    output: Tensor = _Differentiable.apply(lookup, pulled, lookup.weights, sink, anchor)
    return output
