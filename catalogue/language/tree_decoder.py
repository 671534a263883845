import math
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor, nn

from ...data.language.actions import Frontier, Transitions
from ...data.vocabulary import UNKNOWN, Vocabulary
from ...networks.copying import NEVER, AttentionalDecoder, Decoding, Memory
from ...networks.sequences import Sequences, State

_NO_LIMIT = 100_000  # actions; fewer than a forbidden one costs
_LAST_RESORT = -1e4  # nats


class TreeDecoder(AttentionalDecoder):
    """Writes the actions that build a tree, and gives any other sequence probability 0.

    The LSTM reads each step's field. The state in which the parent was chosen joins its output.
    An action is ruled out if the tree could not then be finished within ``length``.
    """

    costs: Tensor
    word_costs: Tensor

    def __init__(
        self, transitions: Transitions, symbols: Vocabulary, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(symbols, *args, copying="any", **kwargs)
        self.transitions = transitions
        self.register_buffer("costs", transitions.costs, persistent=False)
        self.register_buffer("word_costs", transitions.word_costs, persistent=False)
        self.fields = nn.Embedding(len(self.costs), self.size)
        nn.init.normal_(self.fields.weight, std=0.1)
        self.parent = nn.Linear(self.size, self.size, bias=False)

    def forward(
        self,
        condition: Tensor | None = None,
        memory: Memory | None = None,
        *,
        shape: tuple[int, ...] = (),
    ) -> "Derivations":
        return Derivations(self, condition, memory, Size(shape))


class Grammatical(Sequences):
    """Renormalises each step of ``base`` over the actions that the grammar allows.

    It only samples. It picks an ``unknown`` word only if the grammar allows nothing else.
    """

    def __init__(self, base: Sequences, decoder: TreeDecoder, unknown: list[int]) -> None:
        super().__init__(base.batch_shape, base.event_shape[0], decoder.costs.device)
        self.base, self.decoder, self.unknown = base, decoder, unknown
        self.sources = base._rows.expand(base.batch_shape).flatten()

    def _start(self, rows: Tensor) -> State:
        frontiers = [self.decoder.transitions.start] * len(rows)
        return torch.zeros_like(rows), frontiers, *self.base._start(self.sources[rows])

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        frontiers, taken = state[1], int(state[0][0])
        if taken:
            advance = self.decoder.transitions.advance
            frontiers = [advance(*x, taken) for x in zip(frontiers, previous.tolist(), strict=True)]
        fields, owed = rows.new_tensor([(x.field, x.owed) for x in frontiers]).unbind(-1)
        allowed = self.decoder.costs[fields] <= (self.event_shape[0] - taken - owed)[:, None]
        log_probs, inner = self.base._step(self.sources[rows], previous, state[2:])
        log_probs = _known_first(log_probs, self.unknown).where(allowed, -torch.inf)
        return log_probs.log_softmax(-1), (state[0] + 1, frontiers, *inner)


def _known_first(log_probs: Tensor, unknown: list[int]) -> Tensor:
    penalties = log_probs.new_zeros(log_probs.size(1))
    penalties[unknown] = _LAST_RESORT
    return log_probs + penalties


class Derivations(Decoding):
    decoder: TreeDecoder
    _limited, _predicting = True, False

    @torch.no_grad()
    def best(self, beam_size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best tree that the beam finds, its log-probability, and whether it was cut short.

        Every tree is forced to finish in time. It counts as cut short if the length limit more than
        doubles its probability.
        """
        searching, free = self.expand(self.batch_shape), self.expand(self.batch_shape)
        searching._predicting, free._limited = True, False
        trees, log_probs = (part[0] for part in searching.beam_search(beam_size))
        return trees, log_probs, self.log_prob(trees) - free.log_prob(trees) > math.log(2)

    def _start(self, rows: Tensor) -> State:
        """The plain decoder's state, the frontiers, and a zero followed by each earlier output."""
        history = self._first.new_zeros(len(rows), 1, self.decoder.size)
        return *super()._start(rows), [self.decoder.transitions.start] * len(rows), history

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        frontiers, taken = state[-2], state[-1].size(1) - 1
        if taken:
            advance = self.decoder.transitions.advance
            frontiers = [advance(*x, taken) for x in zip(frontiers, previous.tolist(), strict=True)]
        paths = [[frontier] for frontier in frontiers]
        features, pointer, copy, allowed, state = self._run(rows, previous[:, None], state, paths)
        log_probs = self._next(rows, features, pointer, copy, allowed[:, 0])
        return _known_first(log_probs, [UNKNOWN]) if self._predicting else log_probs, state

    def _score(self, rows: Tensor, previous: Tensor, ids: Tensor, real: Tensor) -> Tensor:
        transitions = self.decoder.transitions
        frontiers = [[transitions.start] for _ in range(len(rows))]
        for path, row in zip(frontiers, previous[:, 1:].tolist(), strict=True):
            for taken, action in enumerate(row, 1):
                path.append(transitions.advance(path[-1], action, taken))
        features, pointer, copy, allowed, _ = self._run(
            rows, previous, self._start(rows), frontiers
        )
        return self._chosen(rows, ids, real, features, pointer, copy, allowed[real])

    def _run(
        self, rows: Tensor, previous: Tensor, state: State, frontiers: list[list[Frontier]]
    ) -> tuple[Tensor, Any, Tensor, Tensor, State]:
        """What ``_attend`` gives, the actions allowed ``[R, T, V]`` and the next state."""
        decoder, history = self.decoder, state[-1]
        listed = np.array([[frontier[:3] for frontier in path] for path in frontiers])
        fields, parents, owed = torch.from_numpy(listed).to(rows.device).unbind(-1)
        taken = history.size(1) - 1 + torch.arange(previous.size(1), device=rows.device)
        room = (decoder.length if self._limited else _NO_LIMIT) - taken - owed
        hidden, cursors, plain = self._read(rows, previous, state[:-2], decoder.fields(fields))
        history = torch.cat([history, hidden], 1)
        parent = history.gather(1, parents[..., None].expand_as(hidden))
        features, pointer, copy = self._attend(rows, hidden + decoder.parent(parent), cursors)
        assert copy is not None
        may_copy = (decoder.word_costs[fields] <= room) & (self._ids[rows] >= 0).any(-1, True)
        allowed = decoder.costs[fields] <= room[..., None].int()
        state = *plain, [path[-1] for path in frontiers], history
        return features, pointer, copy.where(may_copy, NEVER), allowed, state
