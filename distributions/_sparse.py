import torch
import torch.nn.functional as F
from torch import Tensor


def sparse_product(sparse: Tensor, dense: Tensor) -> Tensor:
    """Multiply a coalesced COO matrix by a dense one, several times as fast as ``@``. Only
    ``dense`` gets a gradient."""
    (rows, columns), values = sparse.indices(), sparse.values().to(dense)
    starts = torch.searchsorted(rows, torch.arange(len(sparse), device=rows.device))
    return F.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values)
