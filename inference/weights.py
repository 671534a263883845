"""Pyro's scales and masks, for objectives that are not a plain sum over sites."""

from collections.abc import Collection, Iterable

import torch
from pyro.distributions.util import scale_and_mask
from torch import Tensor

from .traces import Site

Plates = frozenset[tuple[str, int]]  # names and dims


def weighted(terms: Tensor, site: Site) -> Tensor:
    return scale_and_mask(terms, site["scale"], site["mask"])


def plates_of(site: Site) -> Plates:
    return frozenset((x.name, x.dim) for x in site["cond_indep_stack"] if x.vectorized)


def same(a: object, b: object) -> bool:
    """Return whether two scales, or two masks, are equal after broadcasting."""
    if a is b or not (isinstance(a, Tensor) or isinstance(b, Tensor)):
        return a == b
    if a is None or b is None:
        return False
    first, second = torch.broadcast_tensors(torch.as_tensor(a), torch.as_tensor(b))
    return bool((first == second).all())


def common_plates(sites: Collection[Site]) -> Plates:
    """Return the plates that contain every site. One of them must be at ``dim=-1``."""
    first, *_ = sites
    common = plates_of(first)
    for site in sites:
        common &= plates_of(site)
        if all(dim != -1 for _, dim in common):
            raise ValueError(
                f"A bound per example needs {site['name']!r} in the plate at dim=-1, as all sites "
                "must be. For a global latent, use Pathwise, Enumerated or ScoreFunction."
            )
    return common


def summed_to(terms: Tensor, dims: Collection[int], rank: int) -> Tensor:
    """Sum over every axis except ``dims``, and return a tensor with ``rank`` axes."""
    terms = terms[(None,) * max(rank - terms.dim(), 0)]
    others = [dim for dim in range(-terms.dim(), 0) if dim not in dims]
    terms = terms.sum(others, keepdim=True) if others else terms
    return terms.reshape(terms.shape[terms.dim() - rank :])


def shared_scale(sites: Iterable[Site], plates: Plates) -> Tensor | float:
    """Return each example's scale, which must be the same at all of its sites.

    The scale multiplies the logarithm of a sum over latents, so it cannot vary inside that sum.
    """
    first, *rest = sites
    scale, dims = first["scale"], {dim for _, dim in plates}
    sizes = enumerate(scale.shape, -scale.dim()) if isinstance(scale, Tensor) else ()
    odd = [first] * any(size > 1 and dim not in dims for dim, size in sizes)
    for site in [*odd, *(site for site in rest if not same(site["scale"], scale))]:
        raise ValueError(
            f"The scale of {site['name']!r} is not that of its whole example. Put poutine.scale "
            "round all sites of model and guide alike, and subsample only the examples' plate. Or "
            "use an ELBO objective, which takes any scales."
        )
    return scale
