from dataclasses import replace

import torch
from pyro.ops.provenance import track_provenance
from torch import Tensor
from torch.distributions import kl_divergence, register_kl

from ._checks import broadcast
from ._crf import CRF
from ._transforms import anywhere, untraced
from .relaxed import Parts


def _refuse() -> None:
    raise ValueError("The KL divergence needs CRFs with the same lengths, widths and labels.")


@register_kl(CRF, CRF)
@untraced
def _kl_crf_crf(p: CRF, q: CRF) -> Tensor:
    """E_p[score of p - score of q] - log Z_p + log Z_q."""
    ours, theirs = p._scores, q._scores
    if not theirs.structure.includes(ours.structure):
        raise NotImplementedError(
            f"The KL divergence needs the second CRF to have every {p._noun} of the first; "
            "use the same class and options for both."
        )
    shape = broadcast({"p": p.batch_shape, "q": q.batch_shape})
    if ours.structure.shapes[0] != theirs.structure.shapes[0]:
        _refuse()
    p._insist((p._same_rows(q), _refuse))
    # Transitions that one chain shares among its steps may differ by step in the other.
    shapes = tuple(map(max, ours.structure.shapes, theirs.structure.shapes))
    tables = [t.expand(*ours.batch_shape(i), *shapes[i]) for i, t in enumerate(ours.tables)]
    ours = ours._replace(structure=replace(ours.structure, shapes=shapes), tables=tuple(tables))
    total, counts = p._engine.expectations(ours, len(tables))
    closed = [table == -torch.inf for table in theirs.tables]
    finite = tuple(t.masked_fill(mask, 0.0) for t, mask in zip(theirs.tables, closed, strict=True))
    other = q._engine.expectations(theirs, 0)[0]
    result = ours.mean(counts) - theirs._replace(tables=finite).mean(counts) - total + other
    pairs = list(zip(tables, closed, strict=True))
    if not p._is_local or any(anywhere(mask & (table > -torch.inf)) for table, mask in pairs):
        # A marginal may round to or from 0, so search for a structure of p that q forbids.
        marks = tuple(mask.float().where(table > -torch.inf, -torch.inf) for table, mask in pairs)
        own = broadcast({"p": ours.shape, "q": theirs.shape})
        most, _ = p._engine.best(ours._replace(tables=marks, shape=own))
        result = result.masked_fill(most.to(result.device) > 0, torch.inf)
    result = result.where(total != -torch.inf, 0.0).expand(shape)
    return track_provenance(p._tracked(result), q._provenance)


@register_kl(Parts, Parts)
def _kl_parts_parts(p: Parts, q: Parts) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)
