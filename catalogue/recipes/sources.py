"""What the recipes' stories of annotators and rules share.

    truth     ~ the recipe's model of the text
    rates[s]  ~ Dirichlet(the rates of all sources of its kind)
    answer[s] ~ what the truth becomes under rates[s]      for each source s that read the text

The posterior over the truth is exact, and EM fits the rates. A model that has trained on a text
would only repeat that text's answers, so the E-step asks a simpler one from which it was held out.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ...tasks.base import Examples, Schema, Source
from ...tasks.reports import Reporting, Reports

Counts = dict[str, Tensor]
_ERRORS = 2.0  # A prior is worth as many answers as would usually hold this many rare outcomes.
_HEAVIEST = 10.0  # In a pool, no source counts for more than this many priors.
_CHANCES = 4.0  # An annotator who passes over this many does not look for that label.
_COPY = 0.8  # A source of rules copies another if that makes this share of its marks too.


class SourceModel:
    """The sources' error rates, which follow from their expected ``counts [S, labels, ...]``.

    :param saved: what ``stored`` gave, perhaps for other sources and labels.
    """

    shapes: ClassVar[dict[str, tuple[int, ...]]]  # of each count, for one source and label

    def __init__(self, task: Reporting, sources: Sequence[Source], saved: Schema | None) -> None:
        self.sources, self.labels, device = list(sources), task.source_labels, task.config.device
        self.is_rules = torch.tensor([x.is_rules for x in sources], dtype=torch.bool, device=device)
        self.votes, size = torch.ones(len(sources), device=device), (len(sources), len(self.labels))
        shapes = self.shapes | {"passed_over": ()}
        self.counts = {name: self.votes.new_zeros(*size, *x) for name, x in shapes.items()}
        if saved:
            rows = _shared(self.sources, [Source(*x) for x in saved["names"]])
            columns = _shared(*([*map(str, x)] for x in (self.labels, saved["labels"])))
            for name, own in self.counts.items():
                theirs = own.new_tensor(saved["counts"][name])
                own[rows[0][:, None], columns[0]] = theirs[rows[1][:, None], columns[1]]
        self.now = self.rates()

    def rates(self) -> Counts:
        raise NotImplementedError

    def log_likelihoods(self, reports: Reports) -> Tensor:
        """``[R, ..., C]``: that of each report under each truth, at each token or label."""
        raise NotImplementedError

    def count_answers(self, reports: Reports) -> None:
        """Adds to the counts that do not depend on the truth."""
        raise NotImplementedError

    def count(self, reports: Reports, beliefs: Tensor) -> Counts:
        """The other counts, given the posterior's marginals ``[B, ..., C]``."""
        raise NotImplementedError

    def claims(self, reports: Reports, beliefs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each ``[R, ..., labels]``: what is said, what is true, and what the source speaks of."""
        raise NotImplementedError

    def hear(self, task: Reporting, examples: Examples, parts: Iterable[Reports | None]) -> None:
        """Takes in the examples' reports, which ``parts`` has in numbers."""
        for reports in filter(None, parts):
            self.count_answers(reports)
        self.counts["passed_over"] += self._chances_to_mark(task, examples)
        marks = defaultdict[Source, set[Hashable]](set)
        for row, example in enumerate(examples if self.is_rules.sum() > 1 else ()):
            for source, answer, *_ in (x for x in example.reports if x.source.is_rules):
                marks[source].update((row, x) for x in task.marks(answer))
        self.votes, self.now = self.votes.new_tensor(_votes(marks, self.sources)), self.rates()

    def _chances_to_mark(self, task: Reporting, examples: Examples) -> Tensor:
        """How often each source would have given each label, at the pace of those who give it."""
        rows = {source: number for number, source in enumerate(self.sources)}
        columns = {label: number for number, label in enumerate(self.labels)}
        read, marked = np.zeros(len(rows) + 1), np.zeros((len(rows) + 1, len(columns) + 1))
        for example in examples:  # The last row is the trusted labels'.
            own = [(-1, example.label), *((rows[x.source], x.answer) for x in example.reports)]
            for row, answer in (x for x in own if x[1] is not None):
                read[row] += 1
                marked[row, [columns.get(mark[-1], -1) for mark in task.marks(answer)]] += 1
        pace = marked.sum(0) / np.maximum(read @ (marked > 0), 1)
        return self.votes.new_tensor(np.outer(read, pace)[:-1, :-1])

    def speaks_of(self, marked: Tensor) -> Tensor:
        """``[S, labels]``, from how often each is ``marked``. A source says nothing of a label that
        it never gives, unless it is an annotator who has had few chances to."""
        return (marked > 0) | ((self.counts["passed_over"] < _CHANCES) & ~self.is_rules[:, None])

    def maximize(self, parts: Sequence[Counts]) -> None:
        self.counts |= {
            name: sum((x[name] for x in parts[1:]), parts[0][name]) for name in parts[0]
        }
        self.now = self.rates()

    def evidence(self, reports: Reports, rows: int) -> Tensor:
        """``[rows, ..., C]``: the log-likelihood of all of a row's reports."""
        each = self.log_likelihoods(reports)
        each = each * self.votes[reports.sources].view(-1, *[1] * (each.dim() - 1))
        return each.new_zeros(rows, *each.shape[1:]).index_add_(0, reports.rows, each)

    def stored(self) -> Schema:
        counts = {name: x.double().round(decimals=3).tolist() for name, x in self.counts.items()}
        return {"names": [[*x] for x in self.sources], "labels": self.labels, "counts": counts}


def _shared(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> Tensor:
    """``[2, any]``: the places in both of each item that both have."""
    places = {item: place for place, item in enumerate(theirs)}
    pairs = [(place, places[item]) for place, item in enumerate(ours) if item in places]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T


def _votes(marks: dict[Source, set[Hashable]], sources: Sequence[Source]) -> list[float]:
    """The power of each source's likelihood, which is 1 / n for each of n copies.

    Rules are functions of the text, and so two that match alike are no independent witnesses.
    """
    makers = defaultdict[Hashable, list[Source]](list)
    for source, own in marks.items():
        for mark in own:
            makers[mark].append(source)
    shared = {x: Counter(y for mark in marks[x] for y in makers[mark]).values() for x in sources}
    return [1 / max(sum(n >= _COPY * len(marks[x]) for n in shared[x]), 1) for x in sources]


def sources_of(examples: Examples) -> list[Source]:
    return list(dict.fromkeys(report.source for e in examples for report in e.reports))


def shrunk(counts: Tensor, prior: Tensor, usual: Tensor) -> Tensor:
    """The posterior mean of ``[..., outcomes]`` rates, under a Dirichlet with mean ``prior``."""
    found = counts + prior * _strength(usual)
    return found / found.sum(-1, keepdim=True)


def _strength(usual: Tensor) -> Tensor:
    return _ERRORS / (1 - usual.amax(-1, keepdim=True))


def pooled(counts: Tensor, usual: Tensor, is_rules: Tensor) -> Tensor:
    """Each source's rates for each label, from ``counts [S, labels, ..., outcomes]``.

    Their prior is the source's rates over all labels. The prior of those is the rates of all
    annotators, or of all rules, and theirs is ``usual [2, ..., outcomes]``. So a source with few
    answers is judged much like the others.
    """
    kinds, overall = is_rules.long(), counts.sum(1)
    most = _HEAVIEST * _strength(usual)[kinds] / overall.sum(-1, keepdim=True).clamp(min=1e-9)
    totals = torch.zeros_like(usual).index_add(0, kinds, overall * most.clamp(max=1))
    own = shrunk(overall, shrunk(totals, usual, usual)[kinds], usual[kinds])
    return shrunk(counts, own[:, None], usual[kinds, None]) if counts.size(1) > 1 else own[:, None]
