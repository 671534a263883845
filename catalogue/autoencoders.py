"""Options, schedule and metrics shared by the topic and sentence VAEs."""

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn

from ..data import InputError
from ..data.options import (
    Count,
    DepthOrZero,
    Passes,
    PerCall,
    Positive,
    Probability,
    Scale,
    Size,
    Steps,
    Weight,
)
from ..distributions import HypersphericalUniform
from ..guides import CodeGuide, Family, GaussianFamily, RefinedGuide, SphericalFamily
from ..inference import (
    Aggressive,
    Alternating,
    Budget,
    Group,
    KLControl,
    Objective,
    Phase,
    Schedule,
    Strategy,
    Stream,
    TrainingOptions,
)
from ..inference.bounds import estimate
from ..inference.diagnostics import active_units
from ..inference.schedule import epoch_steps
from ..inference.traces import Site, distribution, log_likelihood
from ..networks import Encoder, Enriched
from ..tasks import EncoderOptions, Task, Texts
from ..tasks.base import Examples
from ..tasks.texts import TextModelling
from . import bounds
from .bounds import information
from .entry import System, batches

_ROWS, _TOKENS = 256, 32_768  # the most that evaluation decodes at once, counting each draw


@dataclass(frozen=True, kw_only=True)
class CodeOptions(EncoderOptions, TrainingOptions):
    # With vmf, the guide is von Mises-Fisher and the prior is uniform on the sphere.
    posterior: Literal["gaussian", "vmf"] = "gaussian"
    kappa: Scale = 25.0  # vmf: the guide's fixed concentration; a larger one gives a larger KL
    # Updates over which the KL's weight rises to 1. None is half of the planned updates.
    anneal_steps: Steps | None = 0
    anneal_start: Probability = 0.1  # the initial KL weight
    anneal_shape: Literal["linear", "sigmoid"] = "linear"  # how the KL weight rises
    free_bits: Weight = 0.0  # nats of KL that each latent dimension may use without penalty
    refine_steps: DepthOrZero = 0  # gradient steps that improve each text's posterior
    refine_rate: Positive = 0.05  # the step size of that refinement
    # Update guide and model together, in turn, or with several guide updates per model update.
    updates: Literal["joint", "alternating", "aggressive"] = "joint"
    # Steps in a turn, or between checks of whether to stay aggressive. None is an epoch; for
    # aggressive updates, at most 500 steps.
    interval: Count | None = None
    inner_steps: Size = 4  # aggressive: the most updates of the guide before each of the model
    # Draws for the NLL in evaluation. None is 500, or as few as 10 for many texts.
    importance_samples: PerCall[Passes | None] = None


class Autoencoder(nn.Module):
    """Base class for models with a latent vector at the site "code".

    With ``--posterior vmf``, the ``OnSphere`` handler replaces the subclass's Gaussian prior.

    :param size: the code's dimension.
    :param scale: the prior's standard deviation.
    :ivar origin: a zero vector of that size.
    :ivar radius: under ``--posterior vmf``, the typical length of that Gaussian; otherwise 1.
    """

    origin: Tensor

    def __init__(self, config: CodeOptions, size: int, scale: float = 1.0) -> None:
        super().__init__()
        self.scale, self.spherical = scale, config.posterior == "vmf"
        if self.spherical and size < 2:
            raise InputError("--posterior vmf needs a code of 2 or more dimensions.")
        self.radius = scale * size**0.5 if self.spherical else 1.0
        self.register_buffer("origin", torch.zeros(size), persistent=False)

    def __call__(self, batch: Texts) -> Tensor:
        with OnSphere(self.origin, self.radius) if self.spherical else nullcontext():
            return super().__call__(batch)

    def sizes(self, text: Any) -> Tensor:
        """``[B]``: how many tokens of each text the model predicts."""
        raise NotImplementedError


class OnSphere(Messenger):
    """Makes the code's prior uniform on the unit sphere, unless it is so already.

    The model receives the code times ``radius``, so its decoder sees vectors of the usual norm.
    """

    def __init__(self, origin: Tensor, radius: float) -> None:
        self.origin, self.radius, self.changed = origin, radius, False

    def _pyro_sample(self, msg: Site) -> None:
        self.changed = msg["name"] == "code" and not isinstance(msg["fn"], HypersphericalUniform)
        if self.changed:
            size, like = len(self.origin), self.origin
            sphere = HypersphericalUniform(size, dtype=like.dtype, device=like.device)
            msg["fn"] = sphere.expand(msg["fn"].batch_shape)

    def _pyro_post_sample(self, msg: Site) -> None:
        if self.changed:  # Outer handlers, and so traces, have already seen the unit vector.
            msg["value"] = self.radius * msg["value"]


Autoencoding = System[CodeOptions, TextModelling[Any], Autoencoder]


def enriched(encoder: Encoder, task: Task) -> Encoder:
    return encoder if task.pretrained is None else Enriched(encoder, task.pretrained)


def family(
    config: CodeOptions, encoder: Encoder, model: Autoencoder, standardize: bool = False
) -> Family:
    """The posterior family. ``standardize`` batch-normalises a Gaussian's parameters."""
    if model.spherical:
        return SphericalFamily(encoder.size, len(model.origin), config.kappa)
    return GaussianFamily(encoder.size, len(model.origin), standardize, model.scale)


def refined(config: CodeOptions, guide: CodeGuide, model: Autoencoder) -> CodeGuide:
    if not config.refine_steps:
        return guide
    steps = config.refine_steps, config.refine_rate
    return RefinedGuide(guide.encoder, guide.family, model, *steps, clip_norm=config.clip_norm)


def annealing(config: CodeOptions, end: float = 1.0) -> list[KLControl]:
    if config.anneal_steps == 0 and not config.free_bits and end == 1:
        return []
    steps, start, shape = config.anneal_steps, config.anneal_start, config.anneal_shape
    return [KLControl(("code",), steps, start * end, config.free_bits, end, shape)]


def elbo_schedule(
    system: Autoencoding,
    objective: Objective,
    stream: Stream,
    budget: Budget,
    before: Sequence[Phase] = (),
    momentum: float = 0.9,
) -> Schedule:
    config, _, model, guide = system
    epoch, strategy = epoch_steps([stream]), Strategy()
    if config.updates == "alternating":
        strategy = Alternating(["guide", "model"], config.interval or epoch)
    elif config.updates == "aggressive":
        pace = config.interval or min(epoch, 500), config.inner_steps
        strategy = Aggressive(lambda dev: information(system, dev or stream.examples), *pace)
    rate = config.learning_rate
    return Schedule(
        {"guide": Group(guide, rate, momentum), "model": Group(model, rate, momentum)},
        [*before, Phase("elbo", objective, [stream], budget, strategy=strategy)],
    )


def figures(system: Autoencoding, examples: Examples, thorough: bool) -> dict[str, float]:
    """Evaluation metrics in nats per text, without annealing. ``thorough`` adds the NLL."""
    config, _, model, _ = system
    examples = examples if thorough else bounds.some(examples)
    draws = config.importance_samples or min(max(100_000 // len(examples), 10), 500)
    draws, parts, means = draws if thorough else 1, [], []
    for batch in batches(system, examples):
        proposal, posterior = bounds.inferred(system, batch, "code")
        at_once = min(_ROWS // len(batch), _TOKENS // max(int(batch.text.lengths.sum()), 1))
        weights, kls = estimate(model, proposal, batch, draws, max(at_once, 1))
        both = weights.mean(0), weights.logsumexp(0) - math.log(draws)
        from_prior, sizes = log_likelihood(model, batch), model.sizes(batch.text)
        parts.append((*both, kls.mean(0), from_prior, sizes))
        with suppress(NotImplementedError):
            means.append(posterior.mean * model.radius)
    elbo, evidence, kl, from_prior, sizes = map(torch.cat, zip(*parts, strict=True))
    found = {
        "elbo": elbo.mean().item(),
        "kl": kl.mean().item(),
        "reconstruction": -(elbo + kl).mean().item(),
        "prior_reconstruction": -from_prior.mean().item(),
        "mutual_information": bounds.shared(system, examples, "code", thorough),
        **({"active_units": active_units(torch.cat(means))} if means else {}),
        **bounds.perplexities(elbo, sizes),
    }
    if thorough:
        found |= {
            "nll": -evidence.mean().item(),
            **bounds.perplexities(evidence, sizes, "sampled_"),
        }
        found["importance_samples"] = draws
    return found


def encode(system: System, batch: Texts) -> Tensor:
    """Each posterior's mode, ``[B, K]``."""
    return distribution(system.guide, batch, "code").mode
