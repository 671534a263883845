"""The posterior over each sentence's tags, given its words and its annotators' and rules' marks.

While the error rates are fitted, the words' model is a linear CRF with a set of weights for each
fold, and a token is judged by the set that never saw its marks. Annotators' sentences are dealt to
the folds in runs of neighbours. A list misses a name wherever it occurs, so where only rules speak,
it is the words that are dealt. That is how a name that no rule has can be found.
"""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ....data import Text
from ....data.schemes import find_spans, uncrossed
from ....data.tokenizer import normalize
from ....distributions import LinearChainCRF
from ....inference.schedule import in_batches
from ....inference.seeding import seeded
from ....tasks import GivenTagging, Sentences, Tagged, from_chain
from ....tasks.base import Examples, Row, Schema, Source
from ....tasks.reports import Reports, is_witnessed
from ....tasks.tagging.output import described, spans_of
from ...abilities import Settled
from ..reliability import Reliability
from ..sources import SourceModel, sources_of
from ..votes import Votes
from .features import LinearScorer
from .marks import Marks

_FOLDS, _BLOCKS = 4, 40
_AT_ONCE, _EPOCHS, _STEPS, _RATE = 64, 4, 150, 0.06
_HEDGE = 0.1
_COMMON = 10  # A word that occurs this often is not held out, since a list would have it.
Posterior = Callable[[Sentences, Tensor], Tagged]  # from a batch and a tilt


class Part(NamedTuple):
    numbers: list[int]
    examples: Examples
    batch: Sentences
    reports: Reports | None
    given: Tensor  # [B, N, C]: next to -inf where a trusted row has another tag

    @property
    def witnessed(self) -> Tensor:
        return torch.tensor(list(map(is_witnessed, self.examples)))[:, None, None]

    def tilt(self, sources: SourceModel) -> Tensor:
        if self.reports is None:
            return self.given
        return self.given + padded(sources.evidence(self.reports, len(self.batch)), self.batch)


def padded(evidence: Tensor, batch: Sentences) -> Tensor:
    """The longest sentence may have no report."""
    return F.pad(evidence, (0, 0, 0, batch.text.real.size(1) - evidence.size(1)))


def source_model(task: GivenTagging, sources: list[Source], saved: Schema | None) -> SourceModel:
    return (Marks if task.scheme else Votes)(task, sources, saved)


@torch.no_grad()
def settle(task: GivenTagging, examples: Examples, posterior: Posterior | None) -> Settled:
    """:param posterior: under a trained model. Without it, the rates are fitted."""
    sources = source_model(task, sources_of(examples), task.schema.get("sources"))
    parts = [_part(task, sources, examples, numbers) for numbers in in_batches(examples, _AT_ONCE)]
    sources.hear(task, examples, [part.reports for part in parts])
    with seeded(task.config.seed):
        words = None if posterior else HeldOutTagger(task, examples).fit(parts, sources)
    reliability, rows = Reliability(sources), dict[int, Row]()
    for part in parts:
        if posterior:
            tagged = posterior(part.batch, part.tilt(sources))
        elif words:
            tagged = from_chain(words.prior(part, words.scores(part)).tilt(part.tilt(sources)))
        reliability.add(part.reports, _reported(tagged.marginals, part), part.examples)
        pairs = zip(tagged.inner, part.examples, strict=False)
        inner = [() if is_witnessed(example) else own for own, example in pairs]
        found = task.decode(tagged._replace(inner=inner), part.examples)
        for number, example, row in zip(part.numbers, part.examples, found, strict=True):
            doubt = round(sum(1 - x for x in row["confidence"]), 6)
            rows[number] = _with_inner(example, row) | {"doubt": doubt}
    return Settled([rows[i] for i in range(len(rows))], sources.stored(), reliability.rows())


def _part(task: GivenTagging, sources: SourceModel, examples: Examples, numbers: list[int]) -> Part:
    own = [examples[i] for i in numbers]
    batch = task.collate([replace(e, label=None, reports=()) for e in own])
    given = torch.zeros(*batch.text.real.shape, len(task.tags))
    for row, example in enumerate(own):
        if example.label is not None:
            tags = torch.tensor(task.numbered(example.label), dtype=torch.long)
            given[row, : len(example)] = _only(tags, len(task.tags))
    reports = task.reports(own, sources.sources)
    return Part(numbers, own, batch, reports, given.to(task.config.device))


def _reported(marginals: Tensor, part: Part) -> Tensor:
    return marginals if part.reports is None else marginals[:, : part.reports.real.size(1)]


class HeldOutTagger:
    def __init__(self, task: GivenTagging, examples: Examples) -> None:
        size = len(task.tags)
        self.linear = LinearScorer(task.schema["features"], _FOLDS * size, (size + 1, size + 1))
        self.barred, self.seed = ~task.allowed(), task.config.seed
        said = (x.answer for e in examples for x in e.reports if x.is_annotated)
        tags = torch.tensor([x for own in said for x in task.numbered(own)], dtype=torch.long)
        shares = F.normalize(tags.bincount(minlength=size).float(), 1, 0)
        self.hedge = _HEDGE * (0.9 * shares + 0.1 / size)
        counts = Counter(normalize(token) for e in examples for token in e.tokens)

        def fold_of(word: str) -> int:
            dealt = zlib.crc32(f"{self.seed} {word}".encode(errors="replace")) % _FOLDS
            return dealt if counts[word] < _COMMON else _FOLDS

        def folds(row: int, example: Any) -> list[int]:
            if not is_witnessed(example):
                return [fold_of(normalize(token)) for token in example.tokens]
            dealt = _BLOCKS * row // len(examples) % _FOLDS
            return [dealt if example.label is None else _FOLDS] * len(example)

        self.folds = [folds(*pair) for pair in enumerate(examples)]  # _FOLDS stands for none

    def scores(self, part: Part) -> Tensor:
        """``[folds, B, N, C]``."""
        return self.linear.scores(part.batch)[0].unflatten(-1, (_FOLDS, -1)).movedim(-2, 0)

    def _hidden(self, part: Part) -> Tensor:
        folds = Text.of([self.folds[i] for i in part.numbers], _FOLDS + 1).ids
        return (folds == torch.arange(_FOLDS)[:, None, None])[..., None]

    def _chain(self, part: Part, emissions: Tensor) -> LinearChainCRF:
        moves = self.linear.transitions.masked_fill(self.barred, -torch.inf)
        start, end, lengths = moves[0, 1:], moves[1:, 0], part.batch.text.lengths.clamp(min=1)
        return LinearChainCRF(emissions, moves[1:, 1:], lengths, start=start, end=end)

    def prior(self, part: Part, scores: Tensor) -> LinearChainCRF:
        """Beside annotators it is hedged, since it is sometimes sure and wrong."""
        hidden = self._hidden(part)
        own = (scores * hidden).sum(0).where(hidden.any(0), scores.mean(0))
        return self._chain(part, (own.softmax(-1) + self.hedge).log().where(part.witnessed, own))

    def fit(self, parts: list[Part], sources: SourceModel) -> Self:
        """Each epoch climbs the marks' marginal likelihood, and ends with an M-step for the rates.

        Where rules alone speak, weights could explain each missed name as no entity, and the rates
        would then show no misses. So the weights follow draws from the held-out posterior there,
        and the rates do not count those sentences.
        """
        optimizer = torch.optim.Adagrad(self.linear.parameters(), _RATE, eps=1e-2)
        for epoch in range(max(_EPOCHS, _STEPS // len(parts))):
            counts = []
            for part in (parts[i] for i in torch.randperm(len(parts))):
                seen = part.witnessed
                with torch.enable_grad():
                    scores, tilt = self.scores(part), part.tilt(sources)
                posterior = self.prior(part, scores).tilt(tilt)
                if part.reports is not None:
                    beliefs = _reported(posterior.marginals * seen, part)
                    counts.append(sources.count(part.reports, beliefs))
                if epoch and not seen.all():
                    tilt = tilt.where(seen, _only(posterior.sample(), tilt.size(-1)))
                with torch.enable_grad():
                    both = torch.stack([scores, scores + tilt * ~self._hidden(part)])
                    before, after = self._chain(part, both).log_partition
                    optimizer.zero_grad()
                    (before - after).sum().backward()
                with torch.sparse.check_sparse_tensor_invariants(False):  # It warns if unset.
                    optimizer.step()
            if epoch:
                sources.maximize(counts)
        return self


def _only(tags: Tensor, size: int) -> Tensor:
    """A tilt that all but rules out the other tags."""
    return -1e3 * (1 - F.one_hot(tags, size))


def _with_inner(example: Any, row: Row) -> Row:
    """An entity within another needs the marks of half of the annotators, or a trusted row's."""
    readers = [x for x in example.reports if x.is_annotated]
    if example.label is not None:
        shares = dict.fromkeys(example.inner, 1.0)
    elif any(report.inner for report in readers):
        marks = Counter(span for x in readers for span in (*find_spans(x.answer), *x.inner))
        shares = {
            x: (n + 0.5) / (len(readers) + 1) for x, n in marks.items() if 2 * n >= len(readers)
        }
    else:
        return row
    sure = dict(zip(spans_of(row), (x["confidence"] for x in row.get("spans", ())), strict=True))
    within = [x for x in shares if any(a <= x.start and x.end <= b for a, b, _ in sure)]
    inner = {span: shares[span] for span in uncrossed([*sure, *within]) if span not in sure}
    return row | {"spans": described(example.tokens, sure | inner)} if inner else row
