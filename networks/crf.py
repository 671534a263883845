from collections.abc import Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..data.schemes import allowed_moves
from ..distributions import LinearChainCRF
from ..distributions._checks import first, refuse_tracing
from ..distributions._engines import tagged
from ..distributions._structure import Scores
from ..distributions._transforms import anywhere, transformed, untraced
from ..distributions.chain import Chain

IGNORED = -100
_START = 0.1  # A new score lies within this of 0.
Names = Sequence[str] | Mapping[int, str] | Mapping[str, int]
Reduction = Literal["none", "sum", "mean", "token_mean"]


class _Placeholder(nn.Parameter):
    """A meta-device parameter whose ``empty_like`` is initialised as a new layer's would be.

    ``from_pretrained`` creates the weights that a checkpoint lacks by ``empty_like``, and then
    initialises only the layers that it knows.
    """

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            found = function(*args, **kwargs or {})
        return found.uniform_(-_START, _START) if function is torch.empty_like else found


def _parameter(*shape: int) -> nn.Parameter:
    """Create a parameter of zeros rather than an empty one, as some loaders disable ``nn.init``."""
    zeros = torch.zeros(shape)
    return _Placeholder(zeros) if zeros.is_meta else nn.Parameter(zeros)


class CRFLayer(nn.Module):
    """A linear-chain CRF layer that replaces pytorch-crf's ``CRF`` and loads its checkpoints.

        crf = CRFLayer(num_tags, batch_first=True)
        loss, best = -crf(emissions, tags, mask), crf.decode(emissions, mask)

    A position that is masked or has the tag -100 is skipped wherever it lies, so its neighbours
    become adjacent. Results are float32 or wider, even for half-precision emissions.

    :param batch_first: whether tensors are ``[B, N, ...]`` rather than ``[N, B, ...]``.
    :param constraints: the tags' names, such as ``["O", "B-PER", "I-PER"]`` or a Hugging Face
        ``id2label``, to forbid transitions that their scheme does not allow. It may also be a
        boolean ``[C+1, C+1]`` of allowed transitions, where index 0 is the sentence boundary.
    :param scheme: ``"bio"``, ``"iob1"``, ``"iobes"``, ``"bilou"`` or ``"bmes"``. By default it is
        inferred from the names' prefixes, and B and I alone mean BIO.
    """

    barred: Tensor | None

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        constraints: Names | Tensor | None = None,
        scheme: str | None = None,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}; pass 1 or more.")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = _parameter(num_tags)
        self.end_transitions = _parameter(num_tags)
        self.transitions = _parameter(num_tags, num_tags)
        # Not a buffer, which `from_pretrained` would leave unfilled since no checkpoint holds it.
        self.barred = _barred(constraints, scheme, num_tags)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.uniform_(parameter, -_START, _START)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    @untraced
    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: Reduction = "sum",
    ) -> Tensor:
        """The log-likelihood of ``tags``; the loss is its negative. A row with no token has 0.

        :param reduction: how to reduce the batch. ``"token_mean"`` divides by the tokens scored.
        """
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"invalid reduction: {reduction}; use none, sum, mean or token_mean.")
        given, (emissions, real) = emissions, self._by_row(emissions, mask)
        _check_positions("tags", tags, given)
        if tags.is_floating_point():
            raise ValueError(f"tags is {tags.dtype}; pass whole numbers.")
        tags = tags.long() if self.batch_first else tags.long().T
        tables, real = self._tables(emissions), real & (tags != IGNORED)

        def general(*tables: Tensor) -> Tensor:
            return self._log_likelihood(tables, tags, real)

        if real.numel() and all(x.is_cpu for x in (*tables, real)) and not transformed(tables):
            skipped, size = ~real.numpy(), self.num_tags
            places = np.ascontiguousarray(skipped.argsort(1, kind="stable"))
            structure = Chain(((real.size(1), size), (1, size, size), (size,), (size,)))
            dtype = torch.promote_types(tables[0].dtype, tables[1].dtype)
            scores = Scores(structure, tuple(tables), real.sum(1), real.shape[:1], dtype)
            found = tagged.log_prob(scores, tags, general, places=places)
        else:
            found = general(*tables)
        if reduction == "token_mean":
            return found.sum() / real.sum().clamp(min=1)
        return found if reduction == "none" else found.sum() if reduction == "sum" else found.mean()

    @untraced
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Each row's best tags, one for each position that ``mask`` keeps."""
        emissions, real = self._by_row(emissions, mask)
        filled, counts = real.any(1), real.sum(1).tolist()
        if not any(counts):
            return [[] for _ in counts]
        with torch.no_grad():
            crf, _ = _closed_up(self._tables(emissions[filled]), real[filled])
            best = iter(crf.mode.tolist())
        return [next(best)[:count] if count else [] for count in counts]

    @untraced
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability, shaped like ``emissions``; 0 at masked positions."""
        emissions, real = self._by_row(emissions, mask)
        found, *_ = tables = self._tables(emissions)
        if real.size(1):
            crf, order = _closed_up(tables, real)
            found = crf.marginals.take_along_dim(order.argsort(1)[..., None], 1) * real[..., None]
        return found if self.batch_first else found.transpose(0, 1)

    def _by_row(self, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        refuse_tracing()
        if not isinstance(emissions, Tensor):
            raise TypeError(f"emissions is a {type(emissions).__name__}; pass a torch tensor.")
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        if emissions.size(2) != self.num_tags:
            raise ValueError(
                f"expected last dimension of emissions is {self.num_tags}, got {emissions.size(2)}"
            )
        if mask is None:
            mask = torch.ones(emissions.shape[:2], dtype=torch.bool, device=emissions.device)
        _check_positions("mask", mask, emissions)
        if (real := mask.bool()) is not mask and anywhere(wrong := real != mask):
            raise ValueError(f"mask{first(wrong)} is neither 0 nor 1; mark real positions with 1.")
        return (emissions, real) if self.batch_first else (emissions.transpose(0, 1), real.T)

    def _tables(self, emissions: Tensor) -> list[Tensor]:
        tables = [emissions, self.transitions, self.start_transitions, self.end_transitions]
        tables = [x if x.dtype in (torch.float32, torch.float64) else x.float() for x in tables]
        if self.barred is not None:
            barred = self.barred.to(tables[1].device)
            parts = zip(tables[1:], (barred[1:, 1:], barred[0, 1:], barred[1:, 0]), strict=True)
            tables[1:] = (table.masked_fill(own, -torch.inf) for table, own in parts)
        return tables

    def _log_likelihood(self, tables: Sequence[Tensor], tags: Tensor, real: Tensor) -> Tensor:
        def place(wrong: Tensor) -> str:
            return first(wrong if self.batch_first else wrong.T)

        if anywhere(wrong := real & ((tags < 0) | (tags >= self.num_tags))):
            raise ValueError(
                f"tags{place(wrong)} is not from 0 to {self.num_tags - 1}; mask that position, or "
                f"give it {IGNORED}."
            )
        if not real.size(1):
            return tables[0].sum((1, 2))
        crf, order = _closed_up(tables, real)
        tags, filled = tags.where(real, 0).gather(1, order), real.any(1)
        found = crf.log_prob(tags).where(filled, 0.0)
        if self.barred is not None and anywhere(found == -torch.inf):
            kept = real.gather(1, order)
            path = nn.functional.pad((tags + 1) * kept, (1, 1))
            breaks = self.barred.to(tags.device)[path[:, :-1], path[:, 1:]]
            wrong = breaks[:, :-1] | (breaks[:, 1:] & (path[:, 2:] == 0))
            if anywhere(wrong := (wrong & kept).gather(1, order.argsort(1))):
                raise ValueError(
                    f"tags{place(wrong)} breaks the constraints. Correct it, or name the scheme "
                    "that the tags are in."
                )
        return found


def _closed_up(tables: Sequence[Tensor], real: Tensor) -> tuple[LinearChainCRF, Tensor]:
    """Return a CRF with each row's real positions moved to the front, and that permutation."""
    emissions, transitions, start, end = tables
    order = (~real).byte().argsort(dim=1, stable=True)
    emissions = emissions.where(real[..., None], 0.0).take_along_dim(order[..., None], 1)
    lengths = real.sum(1).clamp(min=1)
    return LinearChainCRF(
        emissions, transitions, lengths, start=start, end=end, validate_args=False
    ), order


def _check_positions(name: str, given: Tensor, emissions: Tensor) -> None:
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} is a {type(given).__name__}; pass a torch tensor.")
    if given.shape != emissions.shape[:2]:
        raise ValueError(
            f"the first two dimensions of emissions and {name} must match, got "
            f"{tuple(emissions.shape[:2])} and {tuple(given.shape)}"
        )


def _barred(constraints: Names | Tensor | None, scheme: str | None, size: int) -> Tensor | None:
    if scheme is not None and (constraints is None or isinstance(constraints, Tensor)):
        raise ValueError("scheme needs the tags' names, as constraints=[...].")
    if constraints is None:
        return None
    if not isinstance(constraints, Tensor):
        return ~torch.tensor(allowed_moves(_in_order(constraints, size), scheme), device="cpu")
    if constraints.dtype != torch.bool or constraints.shape != (size + 1,) * 2:
        raise ValueError(
            f"constraints is {constraints.dtype} {list(constraints.shape)}; pass the tags' names, "
            f"or a boolean mask {[size + 1] * 2}."
        )
    if constraints.is_meta:
        raise ValueError("constraints is on the meta device; make it with device='cpu'.")
    return ~constraints


def _in_order(names: Any, size: int) -> list[str]:
    if isinstance(names, Set):
        raise ValueError("constraints is a set; pass a list, in the order of the tags' numbers.")
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    by_number: dict[Any, Any] = dict(
        (b, a) if isinstance(b, Integral) else (a, b) for a, b in pairs
    )
    if by_number.keys() != set(range(size)):
        raise ValueError(f"constraints has {len(names)} tags; name all {size}, numbered from 0.")
    return [by_number[number] for number in range(size)]
