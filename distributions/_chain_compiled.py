"""The compiled back end for chains: the kernels as differentiable torch functions."""

from typing import Any

import torch
from numpy import ndarray
from torch import Tensor

from . import _chain_kernels as kernels
from . import _chain_reference as reference
from ._chain_scores import Chains


def _arrays(*tensors: Tensor) -> list[ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _by_block(chains: Chains, by_row: Tensor) -> Tensor:
    return by_row.new_zeros(chains.pairs.shape).index_add(0, chains.owner, by_row)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *chains: Tensor) -> Tensor:
        log_z, *ctx.expected = kernels.infer(*_arrays(*chains), True)
        ctx.save_for_backward(*chains)
        return torch.from_numpy(log_z)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        chains, grad = Chains(*ctx.saved_tensors), grads[0].reshape(-1, 1, 1)
        again = torch.is_grad_enabled()  # The gradient is itself to be differentiated.
        tags, counts = expectations(chains) if again else map(torch.from_numpy, ctx.expected)
        return grad * tags, _by_block(chains, grad[..., None] * counts), None, None


class _Expectations(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *chains: Tensor) -> tuple[Tensor, Tensor]:
        _, tags, counts = map(torch.from_numpy, kernels.infer(*_arrays(*chains), True))
        ctx.save_for_backward(*chains, tags)
        return tags, counts

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        chains = Chains(*ctx.saved_tensors[:4])
        if torch.is_grad_enabled():  # Third derivatives of log Z have no kernel.
            unary, pairs = (
                x if x.requires_grad else x.detach().requires_grad_() for x in chains[:2]
            )
            outputs = reference.expectations(chains._replace(unary=unary, pairs=pairs))
            found = torch.autograd.grad(outputs, (unary, pairs), grads, create_graph=True)
            return *found, None, None
        tags, counts = map(torch.from_numpy, kernels.covary(*_arrays(*ctx.saved_tensors, *grads)))
        return tags, _by_block(chains, counts), None, None


def log_partition(chains: Chains) -> Tensor:
    if torch.is_grad_enabled() and (chains.unary.requires_grad or chains.pairs.requires_grad):
        return _LogPartition.apply(*chains)
    return torch.from_numpy(kernels.infer(*_arrays(*chains), False)[0])


def expectations(chains: Chains) -> tuple[Tensor, Tensor]:
    return _Expectations.apply(*chains)


def best(chains: Chains) -> tuple[Tensor, Tensor]:
    scores, values = kernels.viterbi(*_arrays(*chains))
    return torch.from_numpy(scores), torch.from_numpy(values)


def sample(chains: Chains, count: int) -> tuple[Tensor, Tensor]:
    uniforms = torch.rand(count, *chains.unary.shape[:2], dtype=torch.float64)
    log_z, values = kernels.sample(*_arrays(*chains, uniforms))
    return torch.from_numpy(log_z), torch.from_numpy(values)
