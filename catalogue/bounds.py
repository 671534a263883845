"""Perplexity, mutual information and collapse checks for generative models."""

import random
from collections.abc import Sequence
from statistics import fmean

import pyro
import torch
from pyro import poutine
from torch import Tensor

from ..inference.diagnostics import mutual_information
from ..inference.seeding import seeded
from ..inference.traces import AnyDistribution, Batch, Program, distribution, latents
from ..networks.layers import evaluating
from ..tasks import Example
from ..tasks.base import Examples
from .entry import System, batches

_COMPARED = 500  # texts among which the mutual information is estimated
_QUICK = 2000  # texts that a measurement during training reads
_COLLAPSED = 0.5  # nats


def some(examples: Sequence[Example], count: int = _QUICK) -> Sequence[Example]:
    return examples if len(examples) <= count else random.Random(0).sample(examples, count)


def perplexities(log_probs: Tensor, sizes: Tensor, prefix: str = "") -> dict[str, float]:
    """Perplexities from each text's log-probability and length. Empty texts are skipped."""
    log_probs, sizes = log_probs[sizes > 0].double(), sizes[sizes > 0].double()
    if not len(sizes):
        return {}
    return {
        f"{prefix}perplexity_per_corpus": (-log_probs.sum() / sizes.sum()).exp().item(),
        f"{prefix}perplexity_per_document": (-log_probs / sizes).mean().exp().item(),
    }


def inferred(system: System, batch: Batch, site: str) -> tuple[Program, AnyDistribution]:
    """The guide for this batch, and its distribution at ``site``.

    If that is the guide's only latent, the returned guide reuses the distribution, so drawing many
    samples encodes the batch only once.
    """
    with seeded(0, system.config.device):
        found = latents(poutine.trace(system.guide).get_trace(batch))
    if found.keys() != {site}:
        return system.guide, distribution(system.guide, batch, site)

    def proposal(batch: Batch) -> None:
        with pyro.plate("texts", len(batch), dim=-1):
            pyro.sample(site, found[site]["fn"])

    return proposal, found[site]["fn"]


def shared(system: System, examples: Examples, site: str, thorough: bool) -> float:
    """The mutual information of ``site`` and text, within random groups of the texts."""
    size = min(_COMPARED if thorough else _COMPARED // 2, len(examples))
    groups = torch.randperm(len(examples)).split(size)[: 4 if thorough else 1]
    chosen = ([examples[i] for i in group.tolist()] for group in groups if len(group) == size)
    return fmean(
        mutual_information([distribution(system.guide, x, site) for x in batches(system, group)])
        for group in chosen
    )


def information(system: System, examples: Examples) -> float:
    """A quick estimate of the mutual information of code and text, for use in training."""
    config, task, model, guide = system
    # The seed is fixed so that sampling noise cannot look like a decrease.
    with evaluating(model, guide), seeded(0, config.device):
        batch = task.collate(some(examples, _COMPARED))
        return mutual_information([distribution(guide, batch, "code")])


def posterior_collapse(figures: dict[str, float], remedies: str) -> list[str]:
    """Warns if the decoder ignores the code. The KL alone cannot tell, since it may be fixed."""
    gain = figures["prior_reconstruction"] - figures["reconstruction"]
    if figures["kl"] >= _COLLAPSED and gain >= _COLLAPSED:
        return []
    return [
        "The posterior has collapsed: the model all but ignores the code, so a text's code says "
        f"little about it. The KL is {figures['kl']:.2f} nats, and a text's own code describes it "
        f"{max(gain, 0):.2f} nats better than a random one. Remedies: {remedies}."
    ]
