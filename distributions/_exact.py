"""The sums, the best structure and the samples of any exact CRF. ``_crf`` builds on these."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import torch
from pyro.distributions import MaskedDistribution, TorchDistribution, constraints
from pyro.ops.provenance import (
    ProvenanceTensor,
    detach_provenance,
    extract_provenance,
    get_provenance,
    track_provenance,
)
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from . import _memory
from ._checks import (
    Check,
    Structures,
    as_lengths,
    bad_shape,
    broadcast,
    check_mask,
    check_scores,
    expanded,
    first,
    insist,
    require_structure,
)
from ._engines.choice import ENGINES, Backend, chosen
from ._sites import refuse_infer_discrete
from ._structure import Scores, Structure
from ._transforms import untraced


class _Masked(MaskedDistribution):
    def enumerate_support(self, expand: bool = True) -> Tensor:
        raise NotImplementedError(
            "Enumerating crf.mask(...) would add the log of the number of structures for each "
            "masked row; put the site under pyro.poutine.mask instead."
        )


class Exact(TorchDistribution):
    """A distribution over structures y, with p(y) proportional to exp(sum of y's part scores).

    :param tables: the score tensors, keyed by argument name. A part is one cell of a table.
    :param checks: a subclass's own checks of its tensors, which are read together with ours.
    """

    arg_constraints: dict[str, Constraint] = {}
    _noun: ClassVar[str]  # what error messages call one structure
    _form: ClassVar[str]  # how error messages describe a valid value
    _cure: ClassVar[str] = ""  # advice for a row that allows no structure
    _indicators: ClassVar[bool]  # whether values are 0/1, or indices into the scores' last axis

    def __init__(
        self,
        structure: Structure,
        tables: dict[str, Tensor],
        lengths: Any,
        backend: Backend,
        enumerable: bool,
        validate_args: bool | None,
        checks: Sequence[Check] = (),
    ) -> None:
        # Kernels drop the provenance that TraceGraph_ELBO follows, so each result gets it back.
        plain = tuple(tables.values())
        self._provenance = frozenset[str]()
        if ProvenanceTensor in map(type, (*plain, lengths)):
            self._provenance, plain = (
                get_provenance((*plain, lengths)),
                tuple(map(detach_provenance, plain)),
            )
        device = plain[0].device
        for name, table in zip(tables, plain, strict=True):
            if table.device != device:
                raise ValueError(f"{name} is on {table.device}; move it to {device}.")
        self.backend = chosen(backend, device)
        wide = torch.float64 in [table.dtype for table in plain]
        self._dtype = torch.float64 if wide else torch.float32
        self.has_enumerate_support = enumerable
        later = None if self._is_local else [*checks]
        insist(checks if self._is_local else (), True)
        self.lengths = as_lengths(lengths, structure.width, device, least=0, later=later)
        parts = zip(tables, plain, structure.shapes, strict=True)
        shapes = {name: table.shape[: -len(cells)] for name, table, cells in parts}
        shapes["lengths"] = self.lengths.shape
        # `expand` widens batch_shape, but not this shape, and so repeats no work.
        self._scores = Scores(structure, plain, self.lengths, broadcast(shapes))
        event_shape = Size(structure.shapes[0][: None if self._indicators else -1])
        super().__init__(self._scores.shape, event_shape, validate_args=validate_args)
        for name, table, real in self._to_check(list(tables)) if self._validate_args else ():
            check_scores(name, table, real, later)
        self._insist(*later or ())

    def _to_check(self, names: Sequence[str]) -> Iterator[tuple[str, Tensor, Callable[[], Tensor]]]:
        for index, name in enumerate(names):
            yield name, self._scores.tables[index], partial(self._usable, index)

    @property
    def _is_local(self) -> bool:
        """Whether the back end reads tensors on the host in any case."""
        return self.backend in ("compiled", "torch-struct")

    def _insist(self, *checks: Check) -> None:
        insist(checks, self._validate_args or self._is_local)

    def _usable(self, table: int) -> Tensor:
        """Return a mask that is false in the table's padding."""
        return self._scores.structure.real(self._scores.lengths, table)

    def _well_formed(self, value: Tensor) -> Tensor:
        """Return whether each value is a valid structure, given in-range entries and 0 padding."""
        raise NotImplementedError

    def _soft_score(self, parts: Tensor) -> Tensor:
        """Score ``parts``, which are shaped like the marginals and may be fractional."""
        return self._scores.soft_mean([parts])

    def _score(self, value: Tensor) -> Tensor:
        if self._indicators:
            return self._soft_score(value.double())
        size = self._scores.structure.options
        starts = torch.arange(0, self.event_shape[0] * size, size, device=value.device)
        return self._scores.pick(0, starts + value).where(self._real(), 0.0).sum(-1)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Structures:
        """The valid structures, plus the value of all -1 that pads lists of structures."""
        return Structures(self._is_listed, self.event_dim)

    def _is_listed(self, value: Tensor) -> Tensor:
        return torch.logical_or(*self._read(value)[1:])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    def mask(self, mask: Any) -> MaskedDistribution:
        return _Masked(self, mask)

    @property
    @untraced
    def log_partition(self) -> Tensor:
        """log Z, ``[...]``. It is ``-inf`` for a row that allows no structure."""
        scores = Scores(*self._scores[:4], self._dtype)
        return self._result(self._engine.expectations(scores, 0)[0])

    @property
    @untraced
    def marginals(self) -> Tensor:
        """Each part's probability, shaped like the first score table. It is 0 in padding."""
        return self._result(self._engine.expectations(self._scores, 1)[1][0])

    @property
    @untraced
    def max_marginals(self) -> Tensor:
        """For each part, the score of the best structure that has it, or ``-inf`` if none has.

        It is shaped like the first argument, and differentiable.
        """
        return self._result(self._engine.max_marginals(self._scores))

    @property
    @untraced
    def mode(self) -> Tensor:
        """The likeliest structure."""
        totals, choices = self._engine.best(self._scores)
        self._require_structure(totals)
        return self._result(self._values(choices)[0])

    @untraced
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        refuse_infer_discrete(self)
        shape, own = self._extended_shape(Size(sample_shape)), self._scores.shape
        self._require_room(shape, "A sample")
        # Axes that the scores lack are drawn as further samples, then moved into place.
        lead = shape[: len(shape) - self.event_dim]
        own = Size([1] * (len(lead) - len(own))) + own
        extra = [size if mine == 1 else 1 for size, mine in zip(lead, own, strict=True)]
        totals, choices = self._engine.sample(self._scores, math.prod(extra))
        self._require_structure(totals)
        values = self._values(choices).reshape((*extra, *own, self.event_shape.numel()))
        pairs = [axis + offset for axis in range(len(lead)) for offset in (0, len(lead))]
        return self._tracked(values.permute(*pairs, -1).reshape(shape))

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        _, score, origin = self._scored(value)
        return self._normalised(score, origin)

    def _scored(self, value: Tensor) -> tuple[Tensor, Tensor, frozenset[str]]:
        """Return the value with its padding zeroed, its score, and its provenance."""
        value, origin = self._unwrap(value, self.event_shape)
        clean, formed, filler = self._read(value)

        def explain() -> None:
            wrong = first(~(formed | filler))
            raise ValueError(f"value{wrong} is outside the support; {self._form}.")

        if self._validate_args:
            self._insist((formed | filler, explain))
        score = self._score(clean).where(self._scores.lengths > 0, 0.0)
        return clean, score.where(formed, -torch.inf), origin

    @untraced
    def entropy(self) -> Tensor:
        """Return the entropy, ``[...]``. It is 0 for a row that allows no structure."""
        total, counts = self._engine.expectations(self._scores, len(self._scores.tables))
        return self._result((total - self._scores.mean(counts)).where(total != -torch.inf, 0.0))

    @untraced
    def constrain(self, allowed: Tensor) -> Self:
        """Return this distribution conditioned on using only the ``allowed`` parts.

        :param allowed: a boolean tensor shaped like the marginals. The change in ``log_partition``
            is the log-probability of the condition.
        """
        scores, cells = self._scores, self._scores.structure.shapes[0]
        check_mask("allowed", allowed, cells)
        mask: Any = extract_provenance(allowed)[0]
        own = mask.shape[: -len(cells)]
        given = self.expand(broadcast({"the CRF": self.batch_shape, "allowed": own}))
        tables = scores.tables[0].where(mask, -torch.inf), *scores.tables[1:]
        shape = torch.broadcast_shapes(scores.shape, own)
        given._scores = scores._replace(tables=tables, shape=shape)
        given._provenance = self._provenance | get_provenance(allowed)
        return given

    def _same_rows(self, other: Self) -> Tensor:
        """Whether each row has the same support as in a CRF of the same structure."""
        return self._scores.lengths == other._scores.lengths

    @property
    def _engine(self) -> Any:
        """The object that runs this structure's algorithms."""
        return ENGINES[self.backend]

    def _real(self) -> Tensor:
        """Return a mask that is false in the padding of values."""
        if self._indicators:
            return self._usable(0)
        tokens = torch.arange(self.event_shape[0], device=self._scores.lengths.device)
        return tokens < self.lengths[..., None]

    def _is_last(self) -> Tensor:
        tokens = torch.arange(self.event_shape[0], device=self.lengths.device)
        return (tokens == self.lengths[..., None] - 1)[..., None]

    def _at_last(self, value: Tensor) -> Tensor:
        return value.gather(-1, (self.lengths - 1).clamp(min=0).expand(value.shape[:-1])[..., None])

    def _unwrap(self, value: Tensor, event_shape: Size) -> tuple[Tensor, frozenset[str]]:
        """Check the value's shape, and return it as a plain tensor with its provenance."""
        if value.shape[-len(event_shape) :] != event_shape:
            raise bad_shape("value", value, f"[..., {', '.join(map(str, event_shape))}]")
        shape = broadcast({"the CRF": self.batch_shape, "value": value.shape[: -len(event_shape)]})
        self._require_room(shape + event_shape, "A value")
        plain: Any = extract_provenance(value)
        return plain

    def _read(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the value with zeroed padding, whether it is valid, and whether it is all -1."""
        real, axes = self._real(), -self.event_dim
        value = value.float() if value.dtype == torch.bool else value
        marked = value == -1
        filler = (marked | ~real).flatten(axes).all(-1) & marked.flatten(axes).any(-1)
        value = value.where(real, 0)
        limit = 2 if self._indicators else self._scores.structure.options
        fits = (value >= 0) & (value < limit)
        fits = fits & (value == value.floor()) if value.is_floating_point() else fits
        value = value.where(fits, 0) if self._indicators else value.where(fits, 0).long()
        formed = self._well_formed(value) | self._is_empty()
        if not self.has_enumerate_support:  # An empty row is all padding, even if that is -1.
            filler = filler & (self._scores.lengths > 0)
        return value, fits.flatten(axes).all(-1) & formed & ~filler, filler

    def _is_empty(self) -> Tensor:
        return self._scores.lengths == 0

    def _normalised(
        self, score: Tensor, origin: frozenset[str], total: Tensor | None = None
    ) -> Tensor:
        result = score - (self._engine.expectations(self._scores, 0)[0] if total is None else total)
        result = result.masked_fill(score == -torch.inf, -torch.inf)
        result = result.expand(torch.broadcast_shapes(result.shape, self.batch_shape))
        return track_provenance(self._tracked(result), origin)

    def _values(self, choices: Tensor, shape: Size | None = None) -> Tensor:
        """Convert ``choices``, indices into the first table's last axis, to values ``[S, ...]``."""
        choices, shape = choices.to(self._scores.lengths.device), shape or self._scores.shape
        if self._indicators:
            options = torch.arange(self._scores.structure.options, device=choices.device)
            values = (choices[..., None] == options).to(self._dtype)
        else:
            values = choices.clamp(min=0)
        return values.view(len(values), *shape, *self.event_shape)

    def _parts(self, value: Tensor) -> Tensor:
        """Convert a value to 0/1 indicators shaped like the marginals."""
        if self._indicators:
            return value
        options = torch.arange(self._scores.structure.options, device=value.device)
        return ((value[..., None] == options) & self._real()[..., None]).to(self._dtype)

    def _require_room(self, shape: Size, what: str) -> None:
        request = f"{what} of shape {list(shape)}"
        _memory.require(24 * math.prod(shape), request, self._scores.lengths.device)

    def _require_structure(self, totals: Tensor) -> None:
        self._insist(
            (totals > -torch.inf, partial(require_structure, totals, self._noun, self._cure))
        )

    def _result(self, result: Tensor) -> Tensor:
        """Cast a result, restore its provenance, and expand it to ``batch_shape``."""
        result, own = self._tracked(result), self._scores.shape
        if own == self.batch_shape:
            return result
        return result.expand(self.batch_shape + result.shape[len(own) :])

    def _tracked(self, result: Tensor) -> Tensor:
        if result.dtype != self._dtype and result.is_floating_point():
            result = result.to(self._dtype)
        return track_provenance(result, self._provenance) if self._provenance else result

    def _table(self, index: int) -> Tensor:
        return track_provenance(self._scores.tables[index], self._provenance)
