from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from pyro.distributions import TorchDistribution, constraints
from torch import Size, Tensor, nn
from torch.distributions.constraints import Constraint

from ...distributions._checks import expanded
from ..layers import Dropout
from .machines import Machine, View

Scores = Callable[[ndarray, View], Tensor]  # from each state's sentence and view, [R, decisions]


class DecisionScorer(nn.Module):
    """Scores decisions with one hidden layer over the embeddings of a state's words and labels.

    That layer's input is a sum over feature slots. Each word is therefore projected once per slot,
    after which a state costs only additions.
    """

    def __init__(self, machine: Machine, input_size: int, size: int, dropout: float) -> None:
        super().__init__()
        self.machine, self.size, self.dropout = machine, size, Dropout(dropout)
        self.nothing = nn.Parameter(torch.zeros(1, 1, input_size))
        self.words = nn.Linear(input_size, machine.word_slots * size, bias=False)
        self.words.weight.data /= machine.word_slots**0.5
        self.labels = nn.Parameter(torch.zeros((machine.labels + 1) * machine.label_slots, size))
        self.decide = nn.Linear(size, machine.decisions)

    def forward(self, vectors: Tensor) -> Scores:
        """From word vectors ``[B, N, E]``. A sentence keeps one dropout mask for all its states."""
        vectors = torch.cat([self.nothing.expand(len(vectors), 1, -1), vectors], 1)
        table = torch.cat([self.labels, self.words(vectors).view(-1, self.size)])
        kept = self.dropout(vectors.new_ones(len(vectors), self.size))
        slots, extra = self.machine.word_slots, self.machine.label_slots

        def scores(sentences: ndarray, view: View) -> Tensor:
            words = (sentences[:, None] * vectors.size(1) + view.words) * slots + np.arange(slots)
            labels = view.labels.astype(np.int64) * extra + np.arange(extra)
            parts = np.hstack([labels, len(self.labels) + words]), sentences, view.legal
            index, rows, legal = (torch.from_numpy(part).to(table.device) for part in parts)
            hidden = F.embedding_bag(index, table, mode="sum").relu() * kept[rows]
            return self.decide(hidden).where(legal, -torch.inf)

        return scores


class _Beams(NamedTuple):
    """S beams, each where a search stopped."""

    paths: ndarray  # [K, S, T], best first
    totals: ndarray  # [K, S]; -inf where a beam is not full
    steps: ndarray  # [S]: how many decisions its paths have
    sentences: ndarray  # [S], ascending


class Decisions(TorchDistribution):
    """A distribution over a transition system's decisions, long ``[B, T]`` and padded with 0.

    If ``local``, each step is a softmax, and ``sample`` and ``log_prob`` are exact. Otherwise the
    model is globally normalised, and a beam approximates the set of all sequences.
    """

    arg_constraints: dict[str, Constraint] = {}
    support: Any = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(
        self, machine: Machine, scores: Scores, lengths: Tensor, beam_size: int, local: bool
    ) -> None:
        self.machine, self.scores, self.beam_size, self.local = machine, scores, beam_size, local
        self.lengths, self.device = lengths.cpu().numpy(), lengths.device
        self.steps = machine.steps_per_word * self.lengths
        super().__init__(Size([len(lengths)]), Size([int(self.steps.max())]))

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    def beam_search(self, size: int) -> tuple[Tensor, Tensor]:
        """Return sequences ``[size, B, T]``, best first, and log-probabilities within the beam."""
        paths, totals, *_ = self._search(size)
        return self._tensor(paths), self._tensor(totals).log_softmax(0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(tuple(sample_shape))
        count = shape[:-2].numel()
        if self.local:
            draws = [self._search(1, noisy=True).paths for _ in range(count)]
            return self._tensor(np.concatenate(draws)).view(shape)
        paths, shares = self.beam_search(self.beam_size)
        chosen = torch.multinomial(shares.T.exp(), count, replacement=True).T
        return paths.take_along_dim(chosen[..., None], 0).view(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        paths = value.expand(*shape, -1).cpu().numpy().reshape(-1, shape[-1], value.size(-1))
        if self.local:
            return self._totals(paths, self._step_scores).view(shape)
        beam = self._search(self.beam_size)
        return torch.stack([self._against(beam, path) for path in paths]).view(shape)

    def local_loss(self, gold: Tensor, penalty: float) -> Tensor:
        """The softmaxes' log-loss, plus ``penalty`` times the square of each log-normaliser.

        The penalty pulls raw scores towards log-probabilities, so they can later be summed.
        """

        def scores(sentences: ndarray, view: View) -> Tensor:
            raw = self.scores(sentences, view)
            total = raw.logsumexp(-1, keepdim=True)
            return raw - total - penalty * total.square()

        return -self._totals(gold.cpu().numpy()[None], scores)[0]

    def early_loss(self, gold: Tensor, resume: bool = False) -> Tensor:
        """Return the early-update loss: the gold prefix's log-loss when it falls off the beam.

        :param resume: whether to restart the search from that prefix and add each later loss.
        """
        path = gold.cpu().numpy()
        beams = self._search(self.beam_size, path, resume)
        losses = -self._against(beams, path)
        return losses.new_zeros(len(path)).index_add(0, self._tensor(beams.sentences), losses)

    def _against(self, beams: _Beams, gold: ndarray) -> Tensor:
        """Return gold's log-probability, normalised over the union of the beam and gold."""
        gold, counted = gold[beams.sentences], np.arange(gold.shape[1]) < beams.steps[:, None]
        rivals = np.isfinite(beams.totals) & ((beams.paths != gold) & counted).any(-1)
        paths = np.concatenate([gold[None], np.where(rivals[..., None], beams.paths, gold)])
        totals = self._totals(paths, self._step_scores, beams)
        totals = torch.cat([totals[:1], totals[1:].where(self._tensor(rivals), -torch.inf)])
        return totals.log_softmax(0)[0].where(totals[0] > -torch.inf, -torch.inf)

    def _step_scores(self, sentences: ndarray, view: View) -> Tensor:
        scores = self.scores(sentences, view)
        return scores.log_softmax(-1) if self.local else scores

    def _totals(self, paths: ndarray, score: Scores, beams: _Beams | None = None) -> Tensor:
        """The scores ``[P, S]`` of ``paths [P, S, T]``, whole or as far as ``beams`` reach."""
        steps, sentences = beams[2:] if beams else (self.steps, np.arange(len(self.steps)))
        paths = paths[..., : steps.max()]
        (count, size, length), counted = paths.shape, np.arange(steps.max()) < steps[:, None]
        # Paths share most of their states. The first path to reach one has it scored.
        same = np.logical_and.accumulate(paths[:, None] == paths, -1)
        owners = np.zeros_like(paths)
        owners[..., 1:] = same.argmax(1)[..., :-1]
        own = ((owners == np.arange(count)[:, None, None]) & counted).reshape(-1, length).T
        states = self.machine.start(np.tile(self.lengths[sentences], count), self.lengths.max())
        views, live, ends = [], np.arange(count * size), np.tile(steps, count)
        for step, decisions in enumerate(paths.reshape(-1, length).T):
            if not (going := ends[live] > step).all():
                states, live = states[going], live[going]
            view, decisions = self.machine.view(states), decisions[live]
            views.append([part[own[step, live]] for part in view])
            legal = view.legal[np.arange(len(live)), decisions]
            self.machine.advance(states, np.where(legal, decisions, view.legal.argmax(-1)))
        seen = View(*map(np.concatenate, zip(*views, strict=True)))
        scores = score(sentences[own.nonzero()[1] % size], seen)
        numbers = (own.cumsum() - 1).reshape(own.shape).T.reshape(paths.shape)
        cells = np.take_along_axis(numbers, owners, 0) * scores.size(1) + paths * counted
        picked = scores.flatten().index_select(0, self._tensor(cells.ravel())).view(paths.shape)
        return picked.where(self._tensor(counted), 0.0).sum(-1)

    @torch.no_grad()
    def _search(
        self, size: int, gold: ndarray | None = None, resume: bool = False, noisy: bool = False
    ) -> _Beams:
        """Run beam search until each sentence ends, or until ``gold`` falls off the beam."""
        machine, live, stopped = self.machine, np.arange(len(self.lengths)), []
        paths = np.zeros((len(live), size, *self.event_shape), np.int64)
        first = np.arange(size) == 0
        totals, on_gold = (np.tile(x, (len(live), 1)) for x in (np.where(first, 0, -np.inf), first))
        states = machine.start(self.lengths.repeat(size), self.lengths.max())
        for step in range(self.steps.max()):
            scores = self._step_scores(live.repeat(size), machine.view(states)).cpu()
            if noisy:
                scores = scores - torch.empty_like(scores).exponential_().log()
            options = scores.view(len(live), size, -1) + torch.from_numpy(totals[..., None])
            totals, chosen = (part.numpy() for part in options.flatten(1).topk(size))
            chosen = np.where(totals > -np.inf, chosen, chosen[:, :1])  # The best fills any gaps.
            (parents, decisions), rows = np.divmod(chosen, machine.decisions), np.arange(len(live))
            paths = paths[rows[:, None], parents]
            paths[..., step] = decisions
            ended = lost = self.steps[live] == step + 1
            if gold is not None:
                before, right = on_gold.argmax(-1), gold[live, step, None]
                on_gold = on_gold[rows[:, None], parents] & (decisions == right)
                lost = ended | ~on_gold.any(-1)
            stopped.append((paths[lost], totals[lost], np.full(lost.sum(), step + 1), live[lost]))
            if gold is not None and resume:
                parents[lost], decisions[lost] = before[lost, None], right[lost]
                paths[lost], on_gold[lost] = gold[live[lost], None], first
                totals[lost] = np.where(first, 0, -np.inf)
            if not (going := ~(ended if resume else lost)).any():
                break
            states = states[(parents + size * rows[:, None])[going].ravel()]
            machine.advance(states, decisions[going].ravel())
            live, paths, totals, on_gold = (x[going] for x in (live, paths, totals, on_gold))
        paths, totals, steps, sentences = map(np.concatenate, zip(*stopped, strict=True))
        order = sentences.argsort(kind="stable")
        return _Beams(paths[order].swapaxes(0, 1), totals[order].T, steps[order], sentences[order])

    def _tensor(self, array: ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)
