"""What the entity linkers share: the scores of Ganea and Hofmann (2017), and a schedule."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pyro
import torch
import torch.nn.functional as F
from pyro.distributions import Categorical
from torch import Tensor, nn

from ...data.options import Count, Depth, DepthOrZero, Passes, Positive, Rate, Size
from ...distributions import PairwiseCRF
from ...inference import (
    Budget,
    FromPrior,
    Group,
    Objective,
    Phase,
    Schedule,
    Stream,
    Surrogate,
    TrainingOptions,
)
from ...inference.traces import AnyDistribution, distribution
from ...networks.linking.entities import Combiner, ContextAttention, EntitySpace
from ...tasks import Linkable, Linked, Linking, LinkingOptions
from ...tasks.base import Examples
from ..entry import System

_SHARPNESS = 10.0  # Products of unit vectors are too small to be logits as they are.
_LEAST_PRIOR = 1e-6
_PRIOR, _VOTES = 0.25, 2.0  # the weights of their logarithms in a round of voting


@dataclass(frozen=True, kw_only=True)
class LinkerOptions(LinkingOptions, TrainingOptions):
    batch_size: Count = 1  # documents in a batch
    learning_rate: Positive = 0.005  # of Adam
    average: Rate = 0.998  # the saved weights are a running average that decays at this rate
    loss: Literal["margin", "likelihood"] = "margin"  # the paper's is the margin
    embedding_size: Size = 128  # of words and entities, unless --entity-vectors has its own
    vector_epochs: Passes = 2  # passes that train words and entities into one space
    vector_share: Rate = 0.75  # of the documents train that space, the rest the linker
    attended_words: Count = 25  # of a mention's context, which has up to 100
    votes: DepthOrZero = 0  # rounds in which mentions vote along links; the papers have none
    by_prior: Count = 4  # candidates kept for their prior and votes
    by_context: Count = 3  # further candidates kept for their context
    rounds: Depth = 10  # of belief propagation
    damping: Rate = 0.5  # the old message's share in the new


class Shortlist(NamedTuple):
    """The S candidates that each mention keeps."""

    kept: Tensor  # [B, N, S]: their places among its candidates
    chosen: Tensor  # [B, N, S]: their numbers among the batch's entities
    real: Tensor  # [B, N, S]: false in the padding
    entities: Tensor  # [B, N, S, size]
    sides: Tensor  # [B, N, 3, size]: the mention's words, and those before and after it
    names: Tensor  # [B, N, C]: how well every candidate matches the mention's own words
    local: Tensor  # [B, N, S]: their scores under attention to the context
    votes: Tensor  # [B, N, S]: log(1 + expected links to the other mentions' entities)


class Linker(nn.Module):
    """``pairs`` scores pairs of candidates; with None, each mention is linked on its own."""

    def __init__(self, config: LinkerOptions, task: Linking, pairs: nn.Module | None) -> None:
        super().__init__()
        self.config, self.pairs, size = config, pairs, vector_size(config, task)
        self.space = EntitySpace(len(task.words), len(task.entities), size, task.vectors)
        self.attention = ContextAttention(size, config.attended_words)
        self.votes = 0 if pairs is None else config.votes
        self.combine = Combiner(4 if self.votes else 3, 32, bound=8.0)

    def shortlist(self, batch: Linkable) -> Shortlist:
        entities, words, sums = self._vectors(batch)
        sides = sums / (batch.words > 0).sum(-1, keepdim=True).clamp(min=1)
        names = (entities @ F.normalize(sides[:, :, 0], dim=-1)[..., None])[..., 0]
        votes, ranks = vote(batch, self.votes)
        kept = self._kept(batch, entities, sides, ranks)
        entities = entities.take_along_dim(kept[..., None], 2)
        chosen = batch.candidates.gather(-1, kept)
        real = (chosen > 0) | (kept == 0)  # A mention with no candidate has one that is nothing.
        context = F.embedding(batch.words[:, :, 1:].flatten(2), words)
        local = (_SHARPNESS * self.attention(entities, real, context)).where(real, -torch.inf)
        return Shortlist(kept, chosen, real, entities, sides, names, local, votes.gather(-1, kept))

    def logits(self, batch: Linkable, shortlist: Shortlist, log_beliefs: Tensor) -> Tensor:
        """``[B, N, C]``, from beliefs, priors, names and votes; -inf for one that is pruned."""
        kept, real = shortlist.kept, shortlist.real
        names = _SHARPNESS * shortlist.names.gather(-1, kept)
        priors = (batch.priors.gather(-1, kept) + _LEAST_PRIOR).log()
        features = log_beliefs.to(names).where(real, 0.0), priors, names
        final = self.combine(*features, *[_VOTES * shortlist.votes] * (self.votes > 0))
        return torch.full_like(batch.priors, -torch.inf).scatter(
            -1, kept, final.where(real, -torch.inf)
        )

    def vectors(self, batch: Linkable) -> None:
        """Trains the space: a gold entity is nearer to its context than its rivals are."""
        entities, _, sums = self._vectors(batch)
        context = F.normalize(sums[:, :, 1:].sum(2), dim=-1)
        logits = _SHARPNESS * (entities @ context[..., None])[..., 0]
        logits = logits + (batch.priors + _LEAST_PRIOR).log()
        (counted, gold), logits = observed(batch), logits.where(batch.candidates > 0, -1e9)
        with pyro.plate("documents", len(batch), dim=-1):
            pyro.sample("entities", Categorical(logits=logits).mask(counted).to_event(1), obs=gold)

    def _vectors(self, batch: Linkable) -> tuple[Tensor, Tensor, Tensor]:
        """The candidates; the batch's words; and the sums of those in and around each mention."""
        words, entities = self.space(batch.keys, batch.titles, batch.numbers)
        sums = F.embedding_bag(batch.words.flatten(0, 2), words, mode="sum", padding_idx=0)
        return F.embedding(batch.candidates, entities), words, sums.view(*batch.words.shape[:3], -1)

    @torch.no_grad()
    def _kept(self, batch: Linkable, entities: Tensor, sides: Tensor, ranks: Tensor) -> Tensor:
        """Some candidates by rank, then some by context. An observed gold is always among them."""
        config, places = self.config, torch.arange(entities.size(2), device=entities.device)
        fit = (entities @ sides.sum(2)[..., None])[..., 0].where(batch.candidates > 0, -torch.inf)
        sure = ranks < config.by_prior
        if batch.entities is not None:
            sure = sure | (places == batch.entities[..., None])
        order = fit.masked_fill(sure, torch.inf).argsort(dim=-1, descending=True, stable=True)
        return order[..., : config.by_prior + config.by_context]

    def jointly(self, batch: Linkable, shortlist: Shortlist) -> PairwiseCRF:
        """The CRF over all pairs of a document's mentions."""
        _, chosen, _, entities, sides, _, unary, _ = shortlist
        assert self.pairs is not None
        ours, theirs = chosen[:, :, None, :, None], chosen[:, None, :, None, :]
        same, out = ours == theirs, batch.linked(ours, theirs) & (ours != theirs)
        back = out.transpose(1, 2).mT
        links = torch.stack([out, back, out & back, same], -1).to(unary)
        present = chosen[..., 0] > 0
        others = present[:, None] & present[..., None] & ~torch.eye(chosen.size(1)).to(present)
        pairs, extra = self.pairs(entities, links, others, sides)
        pairs = pairs + pairs.transpose(1, 2).mT
        rounds, damping = self.config.rounds, self.config.damping
        scores = (unary + extra).double()
        return PairwiseCRF(
            scores,
            pairs,
            batch.lengths,
            edges=others,
            rounds=rounds,
            damping=damping,
            most_listed=0,
        )


@torch.no_grad()
def vote(batch: Linkable, rounds: int) -> tuple[Tensor, Tensor]:
    """``[B, N, C]``: log(1 + each candidate's expected links to other mentions' entities), and its
    rank within its mention. Each round's beliefs come from the last's links and the priors."""
    candidates, count, codes = batch.candidates, len(batch.numbers), batch.links[:-1]
    if not rounds:  # Candidates come in the order of their priors.
        places = torch.arange(candidates.size(-1), device=candidates.device)
        return torch.zeros_like(batch.priors), places.expand_as(candidates)
    codes = torch.cat([codes, codes % count * count + codes // count]).unique()
    ends = torch.stack([codes // count, codes % count])
    ends = ends[:, ends[0] != ends[1]]
    ones = batch.priors.new_ones(ends.size(1))
    graph = torch.sparse_coo_tensor(ends, ones, (count, count), check_invariants=False).coalesce()
    # No two rows share an entity, so one table serves them all: an entity by a mention's place.
    mentions = torch.arange(candidates.size(1), device=candidates.device)[:, None]
    table = batch.priors.new_zeros(count, len(mentions))
    priors = (batch.priors + _LEAST_PRIOR).log().where(candidates > 0, -1e9)
    beliefs = batch.priors
    for _ in range(rounds):
        links = graph @ table.index_put((candidates, mentions), beliefs, accumulate=True)
        votes = (links.sum(-1)[candidates] - links[candidates, mentions]).relu().log1p()
        logits = _PRIOR * priors + _VOTES * votes
        beliefs = logits.softmax(-1)
    return votes, logits.argsort(dim=-1, descending=True, stable=True).argsort(-1)


def observed(batch: Linkable) -> tuple[Tensor, Tensor | None]:
    """Which mentions count, and their gold. One with no gold candidate costs nothing."""
    if batch.entities is None:
        return batch.candidates[..., 0] > 0, None
    return batch.entities >= 0, batch.entities.clamp(min=0)


def ranking_hinge(choices: AnyDistribution, gold: Tensor) -> Tensor:
    """For each mention and rival: how far gold falls short of leading it by 1."""
    logits, counted = choices.base_dist.base_dist.logits, choices.base_dist._mask
    own = logits.gather(-1, gold[..., None])
    shortfalls = (logits + 1 - own).relu().scatter(-1, gold[..., None], 0.0).sum(-1)
    return shortfalls.where(counted, 0.0).sum(-1)


def vector_size(config: LinkerOptions, task: Linking) -> int:
    return task.schema["vector_size"] or config.embedding_size


def schedule(
    system: System[LinkerOptions, Linking, Linker],
    labeled: Examples,
    _: Examples = (),
    penalty: Callable[[], Tensor] | None = None,
) -> Schedule:
    config, model = system.config, system.model
    # On documents that the space has seen, the linker would learn to trust the context too much.
    shuffled = random.Random(config.seed).sample(labeled, len(labeled))
    cut = int(config.vector_share * len(labeled))
    seen, unseen = (
        Stream(shuffled[:cut], 4 * config.batch_size),
        Stream(shuffled[cut:], config.batch_size),
    )
    objective: Objective = FromPrior(penalty=penalty)
    if config.loss == "margin":
        objective = Surrogate("entities", ranking_hinge, penalty=penalty)
    short = Budget(epochs=config.vector_epochs, time=0.4, warm_up=True)
    vectors = Phase("vectors", FromPrior(model.vectors), [seen], short, ["space"])
    main = Phase(config.loss, objective, [unseen], Budget(500, 10), ["linker"], [model.space])
    rest = [p for name, p in model.named_parameters() if not name.startswith("space.")]
    groups = {"space": Group(model.space, 0.002), "linker": Group(rest, config.learning_rate)}
    return Schedule(groups, [vectors, main] if cut else [main])


def predict(system: System, batch: Linkable) -> Linked:
    scores = distribution(system.model, batch, "entities").base_dist.base_dist.logits
    return Linked(scores.softmax(-1), scores > -torch.inf)
