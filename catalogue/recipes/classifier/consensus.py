"""The posterior over each text's class, given its words and its annotators' and rules' reports.

While the error rates are fitted, the words' model is naive Bayes. It judges each text with that
text's own counts left out, and it does not read the words that a rule has matched. Otherwise every
answer would vouch for itself.
"""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....data.ngrams import tf_idf
from ....distributions._sparse import sparse_product
from ....tasks import ReportedClassification
from ....tasks.base import Examples, Report, Row, Source
from ....tasks.reports import is_witnessed
from ...abilities import Settled
from ..reliability import Reliability
from ..sources import sources_of
from ..votes import Votes

_ROUNDS, _SMOOTHING = 15, 0.1
_CELLS_AT_ONCE = 2**22
_POWERS = [0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0]  # of naive Bayes, which witnesses choose
_USUAL_POWER, _HEDGE = 2.0, 0.2
_ENOUGH = 3  # witnessed texts a class, with which texts that no rule matches stay unlabelled


class HeldOutWords:
    """Naive Bayes. Each truth's score for a text is its log prior plus a power times this."""

    def __init__(self, task: ReportedClassification, examples: Examples) -> None:
        def unmatched(example: Any) -> Any:
            matched = {i for x in task.matches(example) for i in range(x.start, x.end)}
            return replace(example, ids=[x for i, x in enumerate(example.ids) if i not in matched])

        bag = tf_idf(task.text([unmatched(e) for e in examples]), task.idf())
        (self.rows, self.words), self.values = bag.indices(), bag.values()[:, None]
        self.by_word = bag.t().coalesce()
        self.lengths = torch.zeros(len(examples), 1).index_add_(0, self.rows, self.values)

    def __call__(self, beliefs: Tensor) -> Tensor:
        weights = beliefs.flatten(1)
        counts = sparse_product(self.by_word, weights) + _SMOOTHING
        found = -self.lengths * (counts.sum(0) - self.lengths * weights).clamp(min=_SMOOTHING).log()
        size = max(_CELLS_AT_ONCE // weights.size(1), 1)
        parts = (x.split(size) for x in (self.rows, self.words, self.values))
        for rows, words, values in zip(*parts, strict=True):
            others = (counts[words] - values * weights[rows]).clamp_(min=_SMOOTHING)
            found.index_add_(0, rows, others.log_().mul_(values))
        return found.view(beliefs.shape)


def settle(task: ReportedClassification, examples: Examples, prior: Tensor | None) -> Settled:
    """:param prior: a trained model's log-probabilities. Without it, the rates are fitted."""
    sources = Votes(task, sources_of(examples), task.schema.get("sources"), task.multi_label)
    reports = task.reports(examples, sources.sources)
    given = _trusted(task, examples).to(task.config.device)
    sources.hear(task, examples, [reports])
    witnessed = torch.tensor(list(map(is_witnessed, examples)))
    heard = witnessed | torch.tensor([any(x.answer != () for x in e.reports) for e in examples])

    def evidence() -> Tensor:
        return given if reports is None else given + sources.evidence(reports, len(examples))

    if prior is None:
        assert reports is not None
        words, beliefs = HeldOutWords(task, examples), evidence().softmax(-1)
        for step in range(_ROUNDS):
            # At first, a text that nothing speaks of says nothing of the classes' words.
            text = words(beliefs * (heard | (step > 0)).view(-1, *[1] * (beliefs.dim() - 1)))
            shares = _shares(beliefs[witnessed] if not task.multi_label else beliefs).log()
            power = _power(text[witnessed], shares, evidence()[witnessed])
            text = (shares + power * text).log_softmax(-1)
            text[witnessed] = _hedged(text[witnessed], shares)
            beliefs = (text + evidence()).softmax(-1)
            sources.maximize([sources.count(reports, beliefs)])
    else:
        beliefs = (prior + evidence()).softmax(-1)
    (reliability := Reliability(sources)).add(reports, beliefs, examples)
    rows, each = [_row(task, x) for x in beliefs], int(witnessed.sum()) / len(task.labels)
    for row, is_seen, is_heard in zip(rows, witnessed.tolist(), heard.tolist(), strict=True):
        if not is_seen:  # The more that people have labelled, the less do rules alone count.
            row["trust"] *= (is_heard or each < _ENOUGH) / (1 + each) ** 2
    for row, example in zip(rows, examples, strict=True):
        if example.label is not None:  # The model may not know it.
            label = list(example.label) if task.multi_label else example.label
            row |= {"prediction": label, "confidence": 1.0, "doubt": 0.0}
    return Settled(rows, sources.stored(), reliability.rows())


def _trusted(task: ReportedClassification, examples: Examples) -> Tensor:
    """0 for each truth that a row's trusted label allows, and otherwise next to -inf."""
    labels = [Report(Source(""), example.label) for example in examples]
    said, real = task.numbered_answers(labels)
    said = F.one_hot(said.long(), 2) if task.multi_label else said
    return -1e4 * (1 - said) * real.view(-1, *[1] * (said.dim() - 1))


def _shares(beliefs: Tensor) -> Tensor:
    return F.normalize(beliefs.sum(0) + 2, 1, -1)


def _hedged(logs: Tensor, shares: Tensor) -> Tensor:
    """Naive Bayes is sometimes sure and wrong, which must not pass for an annotator's mistake."""
    return torch.logaddexp(logs + math.log(1 - _HEDGE), shares + math.log(_HEDGE))


def _power(text: Tensor, shares: Tensor, evidence: Tensor) -> float:
    """The one under which the words best predict the witnesses' answers."""
    fits = [
        (_hedged((shares + x * text).log_softmax(-1), shares) + evidence).logsumexp(-1).sum()
        for x in _POWERS
    ]
    return _POWERS[int((torch.stack(fits) - (torch.tensor(_POWERS) - _USUAL_POWER).abs()).argmax())]


def _row(task: ReportedClassification, beliefs: Tensor) -> Row:
    """Its trust is the lead of the best answer over the next."""
    best, second = beliefs.topk(2).values.unbind(-1)
    said = task.source_labels[int(beliefs.argmax())] if not task.multi_label else None
    return {
        "prediction": task.above_half(beliefs[:, 1]) if task.multi_label else said,
        "confidence": round(best.prod().item(), 6),
        "doubt": round((1 - best).sum().item(), 6),
        "trust": (best - second).mean().item(),
    }
