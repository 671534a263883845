"""How much each source has marked and how well, by the consensus."""

import heapq

import torch
from torch import Tensor

from ...tasks.base import Examples, Row
from ...tasks.reports import Reports
from .sources import SourceModel

_PRIOR = 8.0  # marks at the rates of all sources of its kind, which each source is credited with
_TO_CHECK = 5  # places


class Reliability:
    """Adds up reports. A mark is a label or, among entities, a token."""

    def __init__(self, model: SourceModel) -> None:
        self.model, self.totals = model, model.votes.new_zeros(len(model.sources), 7)
        self.texts = 0
        self.worst = [dict[str, float]() for _ in model.sources]  # expected errors, by place

    def add(self, reports: Reports | None, beliefs: Tensor, examples: Examples) -> None:
        self.texts += len(examples)
        if reports is None:
            return
        said, true, covered = self.model.claims(reports, beliefs)

        def of_others(own: Tensor) -> Tensor:
            totals = said.new_zeros(len(examples), *own.shape[1:]).index_add_(0, reports.rows, own)
            return totals[reports.rows] - own

        readers = of_others(covered.to(said)) * covered
        theirs, shared = of_others(said) / readers.clamp(min=1) * covered, readers > 0
        parts = said, true, said * true, said * theirs, said * shared + theirs
        marked, present, right, agreed, compared = (x.flatten(1).sum(1) for x in parts)
        read, spoke = torch.ones_like(marked), marked > 0
        each = torch.stack([read, spoke, marked, present, right, agreed, compared], 1)
        self.totals.index_add_(0, reports.sources, each)
        errors = (marked + present - 2 * right).tolist()
        for row, source, error in zip(
            reports.rows.tolist(), reports.sources.tolist(), errors, strict=True
        ):
            own = (x for x in examples[row].reports if x.source == self.model.sources[source])
            if error > 1 and (place := next(own).place):
                self.worst[source][place] = self.worst[source].get(place, 0) + error

    def rows(self) -> list[Row]:
        read, spoke, marked, present, right, agreed, compared = self.totals.T.double()
        is_rules = self.model.is_rules
        # An entity's tokens are right or wrong together, so they count as one answer in the prior.
        weight = _PRIOR * (marked.sum() / spoke.sum().clamp(min=1)).clamp(min=1)

        def mild(hits: Tensor, trials: Tensor) -> Tensor:
            rates = [(hits[x].sum() + 1.5) / (trials[x].sum() + 2) for x in (is_rules, ~is_rules)]
            return (hits + weight * torch.where(is_rules, *rates)) / (trials + weight)

        precision, recall = mild(right, marked), mild(right, present)
        columns = {
            "examples": read.long(),
            "coverage": spoke.where(is_rules, read) / self.texts,
            "marks": marked.long(),
            "precision": precision,
            "recall": recall,
            "reliability": 2 * precision * recall / (precision + recall),
            "agreement": 2 * agreed / compared,
        }
        figures = zip(*(x.tolist() for x in columns.values()), strict=True)
        return [
            {"source": source.name, "kind": "rules" if source.is_rules else "annotator"}
            | {name: None if x != x else round(x, 4) for name, x in zip(columns, own, strict=True)}
            | {"to_check": heapq.nlargest(_TO_CHECK, worst, worst.__getitem__)}
            for source, own, worst in zip(self.model.sources, figures, self.worst, strict=True)
        ]
