"""Evaluation metrics for the prototype editor.

A sentence's probability sums over writing it from scratch and editing each prototype. We bound it
from below by keeping only the nearest prototypes. The editor is about a hundred times slower than
the language model, so its contribution is estimated, without bias, on a random subset.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyro
import torch
from pyro import poutine
from torch import Tensor
from torch.nn.functional import softplus
from tqdm.auto import tqdm

from ...data.options import Passes, PerCall, Rate
from ...inference.bounds import estimate
from ...inference.diagnostics import active_units
from ...inference.schedule import in_batches
from ...inference.traces import Program, log_prob, run, sites
from ...tasks import EditOptions, Edits, EncoderOptions, Example, SentenceEditing
from ...tasks.base import Row
from ...tasks.sentences.edits import UNEDITED, Candidates, edit_of
from .. import bounds
from ..entry import System, batches
from .decoding import DecoderOptions

_NEAREST = 10  # prototypes for each sentence; 2 during training
_MOST_EDITED = 3000  # sentences whose prototypes are scored
_AT_ONCE = 4  # draws
_LEAST_SHARE = 1e-3


@dataclass(frozen=True, kw_only=True)
class EditorOptions(EditOptions, EncoderOptions, DecoderOptions):
    # The share of sentences that are edits, and not written from scratch. None fits it to the
    # development data, or without any is 0.1.
    editor_share: Rate | None = None
    # Draws from the guide for each prototype, and as many from the prior, for the NLL in
    # evaluation. None is 25, or down to 1 for many texts.
    importance_samples: PerCall[Passes | None] = None


Edited = System[EditorOptions, SentenceEditing]


def _in_batches(
    system: Edited, examples: Sequence[Example], name: str, shown: bool
) -> Iterator[list[int]]:
    total = sum(len(example) + 1 for example in examples)
    with tqdm(desc=name, total=total, disable=not shown, mininterval=1, delay=1) as bar:
        for numbers in in_batches(examples, system.config.batch_size):
            yield numbers
            bar.update(sum(len(examples[i]) + 1 for i in numbers))


def _weights(system: Edited, derivations: Sequence[Example], draws: int, thorough: bool) -> Tensor:
    """Log importance weights ``[2, draws, derivations]``, for the ELBO and for the evidence.

    If ``thorough``, the evidence uses draws from the prior as well as from the guide.
    """
    _, task, model, guide = system
    weights = torch.empty(2, draws, len(derivations))
    for numbers in _in_batches(system, derivations, "editor", thorough):
        batch = task.collate([derivations[i] for i in numbers])
        for done in range(0, draws, _AT_ONCE):
            count = min(_AT_ONCE, draws - done)
            plain, evidence = _drawn(system, guide, batch, count)
            if thorough:
                evidence = evidence.logaddexp(_drawn(system, model, batch, count)[1])
            found = torch.stack([plain, evidence if thorough else plain])
            weights[:, done : done + count, numbers] = found.to(weights)
    return weights


def _drawn(system: Edited, source: Program, batch: Edits, count: int) -> tuple[Tensor, Tensor]:
    """Draws edits from ``source``, and returns their log-weights under q and under q + p.

    The guide gives most edit lengths no mass, so its draws alone would underestimate the evidence.
    """
    with pyro.plate("draws", count, dim=-2), pyro.validation_enabled(False):
        trace = poutine.trace(source).get_trace(batch)
        own, story = (
            sites(trace) if program is source else run(poutine.replay(program, trace), batch)
            for program in (system.guide, system.model)
        )
        joint, prior, posterior = (
            torch.as_tensor(sum(map(log_prob, part)))
            for part in (story.values(), [story[name] for name in own], own.values())
        )
    return joint - posterior, joint - posterior.logaddexp(prior)


def _from_scratch(system: Edited, texts: Sequence[Example], thorough: bool) -> Tensor:
    """``[2, len(texts)]``: log p(unedited, words), and log p(words | unedited)."""
    found = torch.empty(2, len(texts))
    for numbers in _in_batches(system, texts, "language model", thorough):
        batch = system.task.collate([edit_of(UNEDITED, texts[i]) for i in numbers])
        terms = {name: log_prob(site) for name, site in run(system.model, batch).items()}
        found[:, numbers] = torch.stack([torch.as_tensor(sum(terms.values())), terms["words"]]).to(
            found
        )
    return found


def _edited(
    system: Edited,
    texts: Sequence[Example],
    found: Sequence[Candidates],
    draws: int,
    thorough: bool,
) -> Tensor:
    """``[2, len(texts)]``: log p(edited, words), by the ELBO and by importance sampling."""
    most = _NEAREST if thorough else 2
    near = [x.related[:most] for x in found]
    places = [(row, n) for row, numbers in enumerate(near) for n in range(len(numbers))]
    derivations = [edit_of(near[row][n], texts[row]) for row, n in places]
    plain, evidence = _weights(system, derivations, draws, thorough)
    table = torch.full((2, len(texts), most), -torch.inf)
    terms = torch.stack([plain.mean(0), evidence.logsumexp(0) - math.log(draws)])
    table[:, [row for row, _ in places], [n for _, n in places]] = terms
    return table.logsumexp(-1)


def best_share(system: Edited, texts: Sequence[Example], share: float) -> float:
    """Fits the probability of editing to ``texts`` by EM, starting from ``share``."""
    texts = bounds.some(texts, 500)
    edited = _edited(system, texts, system.task.candidates(texts), 1, False)
    odds = edited[0] - _from_scratch(system, texts, False)[0]
    found = start = torch.tensor(share).logit()
    for _ in range(50):
        found = (odds + found - start).sigmoid().mean().logit(_LEAST_SHARE)
    return found.sigmoid().item()


def measure(system: Edited, texts: Sequence[Example], thorough: bool) -> dict[str, float]:
    config, task, _, _ = system
    texts = texts if thorough else bounds.some(texts, 1000)
    draws = config.importance_samples or min(max(2500 // len(texts), 1), 25) if thorough else 1
    found, (unedited, scratch) = task.candidates(texts), _from_scratch(system, texts, thorough)
    rows = sorted(
        random.Random(config.seed).sample(range(len(texts)), min(len(texts), _MOST_EDITED))
    )
    edited = _edited(system, [texts[i] for i in rows], [found[i] for i in rows], draws, thorough)
    gains, share = softplus(edited - unedited[rows]), len(rows) / len(texts)
    # These per-text values are unbiased estimates, so only their means are reported.
    elbo, evidence = unedited.expand(2, -1).index_add(1, torch.tensor(rows), gains / share)
    sizes = torch.tensor([len(text) + 1 for text in texts])
    figures = {
        "elbo": elbo.mean().item(),
        **bounds.perplexities(elbo, sizes),
        "language_model_nll": -scratch.mean().item(),
        "with_neighbour": sum(bool(x.neighbours) for x in found) / len(texts),
        "explained_by_edits": (1 - (-gains[0]).exp()).mean().item(),
    }
    if nearest := [edit_of(near[0], texts[i]) for i in rows if (near := found[i].neighbours)]:
        figures |= _of_edit_vectors(system, nearest, thorough)
    if thorough:
        figures |= {"nll": -evidence.mean().item(), "importance_samples": draws}
        error = gains[1].std(correction=0).item() * math.sqrt((1 - share) / len(rows))
        figures |= {"edited_examples": len(rows), "nll_sampling_error": error}
        figures |= bounds.perplexities(evidence, sizes, "sampled_")
    return figures


def _of_edit_vectors(system: Edited, pairs: Sequence[Example], thorough: bool) -> dict[str, float]:
    """Metrics of the edit vector given its prototype. Mutual information uses its direction."""
    _, _, model, guide = system
    parts = []
    for batch in batches(system, pairs):
        drawn = poutine.trace(guide).get_trace(batch)
        own, from_prior = (
            log_prob(run(x, batch)["words"]) for x in (poutine.replay(model, drawn), model)
        )
        length, direction = (sites(drawn)[name]["fn"] for name in ("length", "direction"))
        kl = estimate(model, guide, batch, 1, 1).divergences[0]
        parts.append((own, from_prior, kl, length.mean[..., None] * direction.mode))
    own, from_prior, kl, centers = map(torch.cat, zip(*parts, strict=True))
    return {
        "kl": kl.mean().item(),
        "reconstruction": -own.mean().item(),
        "prior_reconstruction": -from_prior.mean().item(),
        "mutual_information": bounds.shared(system, pairs, "direction", thorough),
        "active_units": active_units(centers),
    }


def summarize(system: Edited, texts: Sequence[Example], dev: Sequence[Example]) -> Row:
    figures, warnings = measure(system, dev or texts, False), []
    if figures["with_neighbour"] < 0.05:
        warnings.append(
            f"Only {figures['with_neighbour']:.0%} of new sentences have a training sentence with "
            "similar words, so there are few edits to learn from. Remedies: more or shorter "
            "sentences, or a higher --max-distance."
        )
    elif "kl" in figures:
        warnings += bounds.posterior_collapse(figures, "a higher --kappa, or longer training")
    return {"figures": figures, "warnings": warnings}
