"""The two local tensors that stand in for a table.

`sink` has the table's shape but one element of storage. Autograd accumulates an ordinary sparse
gradient on it, and optimizers hold it. It is no parameter of the module, since `to()`,
DistributedDataParallel or a dense optimizer would then allocate the whole table.

`anchor` is a parameter of one element, through which a parent module's `zero_grad()`,
`requires_grad_()` and `to()` reach the table. Its gradient is only a mark that `sink` has one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

# Too small to show in a gradient norm, and large enough to survive unscaling.
MARK = 1e-18


@dataclass(eq=False)
class Accumulator:
    """Clears the sink's gradient after the anchor's has been cleared."""

    sink: Tensor
    unapplied: bool = False
    protected: bool = False

    def begin_backward(self, anchor: Tensor) -> Tensor:
        """Returns the anchor's gradient."""
        self._follow(anchor)
        if self.sink.grad is not None and not self.sink.grad._nnz():
            self.sink.grad = None  # adding to it would resize memory that NumPy has pinned
        self.unapplied, self.protected = True, False
        return torch.full_like(anchor, max(MARK, torch.finfo(anchor.dtype).tiny))

    def protect(self, anchor: Tensor) -> None:
        """Keeps an unapplied gradient until it is applied, even if the anchor's is cleared."""
        if self.unapplied and not self.protected:
            self._follow(anchor)
            self.protected = True

    def gradient_to_apply(self, anchor: Tensor) -> Tensor | None:
        if not self.protected:
            self._follow(anchor)
        self.unapplied = self.protected = False
        return self.sink.grad

    def _follow(self, anchor: Tensor) -> None:
        if self.sink.grad is None:
            return
        if anchor.grad is None:
            self.sink.grad = None
        elif not anchor.grad.item():
            self.sink.grad.zero_()
