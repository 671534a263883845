"""How an annotator, or a list of rules, marks the entities of a sentence.

    mark[t] ~ Categorical(the source's rates, given tag[t] and its own mark[t - 1])

A mark leaves a token out, continues the source's last entity, or begins one. Since it depends on
the mark before, a source pays once for missing or inventing a whole entity, and once for moving an
edge, however many tokens that takes (after Simpson and Gurevych, 2019). The marks are observed, so
their likelihood is a score for each token and tag, and the posterior is a tilted chain.

To a source that does not look for some type, an entity of that type looks like no entity.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....tasks.reports import Reports
from ..sources import Counts, SourceModel, pooled

# The usual rates of no mark, continuing, beginning the true type and beginning another, for
# annotators and for rules. Each three rows follow no mark, one of the true type and one of another.
_OUTSIDE = [
    [[0.985, 0, 0, 0.015], [0.6, 0.39, 0, 0.01], [0.6, 0.39, 0, 0.01]],
    [[0.997, 0, 0, 0.003], [0.8, 0.19, 0, 0.01], [0.8, 0.19, 0, 0.01]],
]
_FIRST = [
    [[0.1, 0, 0.85, 0.05], [0.1, 0.25, 0.64, 0.01], [0.15, 0.1, 0.7, 0.05]],
    [[0.4, 0, 0.58, 0.02], [0.3, 0.2, 0.49, 0.01], [0.35, 0.1, 0.5, 0.05]],
]
_LATER = [
    [[0.85, 0, 0.13, 0.02], [0.08, 0.9, 0.015, 0.005], [0.1, 0.85, 0.03, 0.02]],
    [[0.8, 0, 0.18, 0.02], [0.1, 0.87, 0.025, 0.005], [0.5, 0.3, 0.15, 0.05]],
]


class Marks(SourceModel):
    """Its labels are the entity types, after None for no entity. Tags are O, then B, I, E and S for
    each type. An answer is 0 for no mark, 1 to continue, or 1 + a type's number to begin it."""

    shapes = {"events": (6, 4), "begun": ()}

    def rates(self) -> Counts:
        events, begun = self.counts["events"], self.counts["begun"]
        outside, first, later = events.new_tensor([_OUTSIDE, _FIRST, _LATER])
        usual = outside.repeat(1, 2, 1), torch.cat([first, later], 1)
        parts = zip(events.split([1, len(self.labels) - 1], 1), usual, strict=True)
        rates = torch.cat([pooled(*part, self.is_rules) for part in parts], 1)
        covers = self.speaks_of(begun)
        covers[:, 0] = False
        rates[:, 1:, :, 3] *= (covers.sum(1) > 1)[:, None, None]  # There is no other type to begin.
        return {"rates": F.normalize(rates, 1, -1), "shares": F.normalize((begun + 1) * covers, 1)}

    def log_likelihoods(self, reports: Reports) -> Tensor:
        (sources, kind, context, outcome), shares = self._cells(reports), self.now["shares"]
        begun = shares[sources, (reports.answers[..., None] - 1).clamp(min=0)]
        share = (begun / (1 - shares[sources, kind]).clamp(min=1e-9)).where(outcome == 3, 1.0)
        found = (self.now["rates"][sources, kind, context, outcome] * share).clamp(min=1e-20)
        return found.log().where(reports.real[..., None], 0.0)

    def count_answers(self, reports: Reports) -> None:
        rows, places = (reports.answers > 1).nonzero().T
        cells = reports.sources[rows], reports.answers[rows, places] - 1
        self.counts["begun"].index_put_(cells, self.votes.new_ones(()), accumulate=True)

    def count(self, reports: Reports, beliefs: Tensor) -> Counts:
        (sources, kind, context, outcome), events = self._cells(reports), self.counts["events"]
        cells = ((sources * len(self.labels) + kind) * 6 + context) * 4 + outcome
        weights = beliefs[reports.rows] * reports.real[..., None]
        found = cells.flatten().bincount(weights.flatten(), events.numel())
        return {"events": found.view(events.shape)}

    def claims(self, reports: Reports, beliefs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kinds = torch.cat([beliefs[..., :1], beliefs[..., 1:].unflatten(-1, (-1, 4)).sum(-1)], -1)
        said = F.one_hot(_types(reports.answers), len(self.labels)).to(beliefs)
        covered = (self.now["shares"] > 0)[reports.sources, None] & reports.real[..., None]
        return said * covered, kinds[reports.rows] * covered, covered

    def _cells(self, reports: Reports) -> tuple[Tensor, ...]:
        """Where in the rates to look for each report, token and true tag."""
        tags = torch.arange(4 * len(self.labels) - 3, device=self.votes.device)
        sources, answers = reports.sources[:, None, None], reports.answers[..., None]
        kind = (tags + 3) // 4 * (self.now["shares"][sources, (tags + 3) // 4] > 0)
        last = F.pad(_types(reports.answers), (1, -1))[..., None]
        later = (kind > 0) & (tags % 4 > 1)
        context = 3 * later + (last > 0) * (1 + ((kind > 0) & (last != kind)))
        return sources, kind, context, answers.where(answers < 2, 3 - (answers - 1 == kind).long())


def _types(answers: Tensor) -> Tensor:
    """The type that each token is marked with, or 0."""
    places = torch.arange(answers.size(-1), device=answers.device)
    return (answers.gather(-1, (places * (answers != 1)).cummax(-1).values) - 1).clamp(min=0)
