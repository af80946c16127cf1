"""PyTorch modules whose tables live on tensord, and the optimizers that train them there."""

from tensord.torch._ids import IdOutOfRange
from tensord.torch._modules import Embedding, EmbeddingBag, EmbeddingCollection
from tensord.torch._optimizers import SGD, Adagrad, SparseAdam

__all__ = [
    "SGD",
    "Adagrad",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "IdOutOfRange",
    "SparseAdam",
]
