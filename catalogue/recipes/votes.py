"""How annotators and rules report a class, a set of labels, or each word's plain tag.

    knows  ~ Bernoulli(skill[s, truth])
    answer = the truth if it knows, and otherwise a draw from habit[s]       (Hovy et al., 2013)

That is an annotator who picks one class. A source of rules, or an annotator who may pick several
labels, answers yes or no to each:

    answer[c] ~ Bernoulli(hit[s, c] if c is true else stray[s, c])

Such a source says nothing of a label that it does not look for.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tasks.base import Schema, Source
from ...tasks.reports import Reporting, Reports
from .sources import Counts, SourceModel, pooled, shrunk

# The usual rates of no and yes, for annotators and for rules.
_KNOWS, _HITS = [[0.25, 0.75], [0.5, 0.5]], [[0.2, 0.8], [0.5, 0.5]]
_STRAYS = [0.15, 0.25]  # as shares of how often the source gives that label


class Votes(SourceModel):
    """An answer is ``[..., labels]``, with 1 for each label that is given.

    :param several: whether each label is true or false by itself. Truths are then ``[labels, 2]``.
    """

    shapes = {"knows": (2,), "guesses": (), "hits": (2,), "strays": (2,), "given": (2,)}

    def __init__(
        self,
        task: Reporting,
        sources: Sequence[Source],
        saved: Schema | None,
        several: bool = False,
    ) -> None:
        self.several = several
        super().__init__(task, sources, saved)

    def rates(self) -> Counts:
        counts, given = self.counts, self.counts["given"]
        knows, hits, strays = map(given.new_tensor, (_KNOWS, _HITS, _STRAYS))
        shares = (given[..., 1] + 0.5) / (given.sum(-1) + 0.5 * len(self.labels))
        stray = strays[self.is_rules.long(), None] * shares
        usual = torch.stack([1 - stray, stray], -1)
        ticks = shrunk(counts["strays"], usual, usual), pooled(counts["hits"], hits, self.is_rules)
        return {
            "skill": pooled(counts["knows"], knows, self.is_rules)[..., 1],
            "habit": F.normalize(counts["guesses"] + 4 * F.normalize(shares, 1) + 0.25, 1),
            "ticks": torch.stack(ticks, -2),  # [S, labels, truth, answer]
            "covers": self.speaks_of(given[..., 1]) | ~(self.is_rules | self.several)[:, None],
        }

    def _own(self, name: str, reports: Reports) -> Tensor:
        """Each report's source's rates, with an axis for the tokens if the answers have one."""
        return self.now[name][reports.sources.view(-1, *[1] * (reports.real.dim() - 1))]

    def _picks(self, reports: Reports) -> tuple[Tensor, Tensor]:
        """For each truth, the chances of the answer by knowing and by guessing."""
        skill, said = self._own("skill", reports), reports.answers
        guessed = (self._own("habit", reports) * said).sum(-1, keepdim=True)
        return skill * said, (1 - skill) * guessed.clamp(min=1e-20)

    def log_likelihoods(self, reports: Reports) -> Tensor:
        no, yes = self._own("ticks", reports).log().unbind(-1)
        ticks = (
            yes.where(reports.answers[..., None] > 0, no) * self._own("covers", reports)[..., None]
        )
        if self.several:
            return ticks
        ticked = ticks[..., 0].sum(-1, keepdim=True) + ticks[..., 1] - ticks[..., 0]
        by_rules = self.is_rules[reports.sources].view(-1, *[1] * reports.real.dim())
        return (
            ticked.where(by_rules, torch.add(*self._picks(reports)).log()) * reports.real[..., None]
        )

    def _summed(self, reports: Reports, *parts: Tensor) -> Tensor:
        """``[S, labels, parts]``."""
        each = torch.stack(parts, -1) * reports.real[..., None, None]
        each = each.view(len(each), -1, len(self.labels), len(parts)).sum(1)
        return each.new_zeros(len(self.sources), *each.shape[1:]).index_add_(
            0, reports.sources, each
        )

    def count_answers(self, reports: Reports) -> None:
        self.counts["given"] += self._summed(reports, 1 - reports.answers, reports.answers)

    def count(self, reports: Reports, beliefs: Tensor) -> Counts:
        (said, true, _), (known, guessed) = self.claims(reports, beliefs), self._picks(reports)
        knew = true * known / (known + guessed)
        return {
            "knows": self._summed(reports, true - knew, knew),
            "guesses": self._summed(reports, said * (1 - knew))[..., 0],
            "hits": self._summed(reports, true * (1 - said), true * said),
            "strays": self._summed(reports, (1 - true) * (1 - said), (1 - true) * said),
        }

    def claims(self, reports: Reports, beliefs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        true = (beliefs[..., 1] if self.several else beliefs)[reports.rows]
        covered = self._own("covers", reports) & reports.real[..., None]
        return reports.answers * covered, true * covered, covered
