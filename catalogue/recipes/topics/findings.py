"""The recipe's figures, and what it says as training ends."""

import math
from collections.abc import Sequence

import torch
from pyro import poutine

from ....inference.bounds import estimate
from ....tasks.base import Row
from ....tasks.topics import Bag
from ....tasks.topics.coherence import diversity
from ... import bounds
from ...abilities import Rows
from ...entry import batches
from ...topics.descriptions import summary
from .parameters import Built

_ROWS = 1000  # that are decoded at once, counting each draw


def likelihoods(system: Built, bags: Sequence[Bag], thorough: bool) -> dict[str, float]:
    """Bounds on the probability of the known words alone, as the papers' models report them."""
    config, _, model, guide = system
    of_words, parts = poutine.block(model, hide=["vector", "unknown"]), []
    draws = config.importance_samples if thorough else 1
    for batch in batches(system, bags if thorough else bounds.some(bags)):
        weights = estimate(of_words, guide, batch, draws, max(_ROWS // len(batch), 1)).log_weights
        parts.append((weights.mean(0), weights.logsumexp(0) - math.log(draws), batch.text.totals))
    elbo, evidence, sizes = map(torch.cat, zip(*parts, strict=True))
    found = {"elbo": elbo.mean().item(), **bounds.perplexities(elbo, sizes)}
    sampled = {"nll": -evidence.mean().item(), **bounds.perplexities(evidence, sizes, "sampled_")}
    return found | (sampled if thorough else {})


def summarize(system: Built, topics: Rows, texts: int) -> Row:
    found, asked = summary(system.task, topics, texts), system.config.num_topics
    figures = {"diversity": diversity([x["words"] for x in topics]), "num_topics": len(topics)}
    lines = [f"{texts:,} texts have {len(topics)} topics."]
    if unfit := texts - sum(topic["texts"] for topic in topics):
        lines[0] += f" {unfit:,} of the texts fit none."
    if asked is None:
        lines.append(
            "The number of topics was chosen from the data, as the one that best divides the graph "
            "of similar texts (by modularity). Give --num-topics for finer or coarser topics."
        )
    elif asked > len(topics):
        found["warnings"].append(f"Only {len(topics)} texts differ, too few for {asked} topics.")
    return found | {"figures": found["figures"] | figures, "findings": lines}
