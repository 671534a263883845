"""The attentional decoder with copying.

An id of ``V`` (the vocabulary's size) or more stands for an out-of-vocabulary word of that example.
It is embedded as the unknown word, and can be produced by copying.
"""

import math
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pyro.ops.provenance import extract_provenance
from torch import Size, Tensor, nn

from ..data.vocabulary import END, UNKNOWN, Vocabulary
from .outputs import FullSoftmax
from .sequences import Sequences, State

Copying = Literal["none", "any", "ordered"]


class Memory(NamedTuple):
    """The source that a decoder attends to. Each row needs at least one real position."""

    states: Tensor  # [..., N, memory_size]
    real: Tensor  # [..., N], false in padding
    ids: Tensor | None = None  # [..., N]: the word that copying writes, or -1 if there is none


class AttentionalDecoder(nn.Module):
    """An LSTM decoder with an optional condition vector, attention over a memory, and copying.

        decoder = AttentionalDecoder(words, size=128, length=50, memory_size=256, copying="any")
        ids = decoder(memory=Memory(states, real, source_ids)).sample()

    Attention is not fed back into the LSTM, so a known sequence is scored in one pass. Each
    returned distribution fixes its dropout masks, so samples match ``log_prob`` in training too.

    :param length: the maximum output length.
    :param copying: "any" can point anywhere. "ordered" penalises each position that the pointer
        skips, so it starts out preferring the memory's order.
    :param rare_words: how many words outside the vocabulary and memory share the probability of the
        unknown word.
    """

    def __init__(
        self,
        words: Vocabulary,
        size: int,
        length: int,
        dropout: float = 0.0,
        *,
        condition_size: int = 0,
        memory_size: int = 0,
        copying: Copying = "none",
        rare_words: int = 1,
    ) -> None:
        super().__init__()
        self.size, self.length, self.dropout, self.copying = size, length, dropout, copying
        self.num_words, self.rare_words = len(words), rare_words
        self.embed = nn.Embedding(len(words), size)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.lstm = nn.LSTM(size, size, batch_first=True)
        self.output = FullSoftmax(size, words)
        if condition_size:
            self.condition = nn.Linear(condition_size, 2 * size)  # the first state, and each input
        if memory_size:
            self.memory, self.query = nn.Linear(memory_size, size), nn.Linear(size, size)
            self.combine = nn.Linear(2 * size, size)
        if copying != "none":
            self.last_copied, self.pointer = nn.Linear(size, size), nn.Linear(size, size)
            self.switches = nn.Linear(size, 3)  # to copy; to copy the next word; to go back
            self.switches.bias.data = torch.tensor([0.0, 0.0, -3.0])

    def forward(
        self,
        condition: Tensor | None = None,
        memory: Memory | None = None,
        *,
        shape: tuple[int, ...] = (),
    ) -> "Decoding":
        """Return a distribution whose batch shape broadcasts ``shape`` with the inputs'."""
        return Decoding(self, condition, memory, Size(shape))


class Decoding(Sequences):
    """An ``AttentionalDecoder``'s distribution over outputs: a mixture of softmax and pointer."""

    def __init__(
        self,
        decoder: AttentionalDecoder,
        condition: Tensor | None,
        memory: Memory | None,
        shape: Size,
    ) -> None:
        (condition, memory), origin = extract_provenance((condition, memory))  # type: ignore[misc]
        leading = [] if condition is None else [condition.shape[:-1]]
        leading += [] if memory is None else [memory.states.shape[:-2]]
        shape = torch.broadcast_shapes(shape, *leading)
        super().__init__(shape, decoder.length, decoder.embed.weight.device, origin)
        self.decoder, self._generates = decoder, True

        def flat(part: Tensor, rank: int) -> Tensor:
            return part.expand(shape + part.shape[-rank:]).reshape(-1, *part.shape[-rank:])

        zeros = decoder.embed.weight.new_zeros(shape.numel(), 2 * decoder.size)
        given = zeros if condition is None else flat(decoder.condition(condition), 1)
        self._first, self._constant = given.chunk(2, -1)
        masks = F.dropout(zeros + 1, decoder.dropout, decoder.training)
        self._input_mask, self._output_mask = masks.chunk(2, -1)
        self._attends = memory is not None
        if memory is not None:
            self._states, self._real = flat(decoder.memory(memory.states), 2), flat(memory.real, 1)
        if decoder.copying != "none":
            assert memory is not None and memory.ids is not None
            self._ids = flat(memory.ids.where(memory.real, -1), 1)
            self._width = max(decoder.num_words, int(self._ids.max()) + 1)

    def pointer(self) -> "Decoding":
        """Return the pointer's distribution alone. The memory must contain the end symbol."""
        alone = self.expand(self.batch_shape)
        alone._generates = False
        return alone

    def _start(self, rows: Tensor) -> State:
        """The LSTM's two states, and the cursor: the position of the last word copied."""
        first = self._first[rows]
        return first.tanh(), first, torch.full_like(rows, -1)

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cursors, state = self._read(rows, previous[:, None], state)
        return self._next(rows, *self._attend(rows, hidden, cursors)), state

    def _score(self, rows: Tensor, previous: Tensor, ids: Tensor, real: Tensor) -> Tensor:
        hidden, cursors, _ = self._read(rows, previous, self._start(rows))
        return self._chosen(rows, ids, real, *self._attend(rows, hidden, cursors))

    def _read(
        self, rows: Tensor, previous: Tensor, state: State, extra: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor, State]:
        """The LSTM's outputs ``[R, T, H]`` and the cursors ``[R, T]`` after ``previous``."""
        decoder, (hidden, cell, cursor) = self.decoder, state
        inputs = decoder.embed(known(previous, decoder.num_words)) + extra
        cursors = cursor[:, None]
        if decoder.copying != "none":
            cursors, found = follow(self._ids[rows], previous, cursor)
            copied = self._states[rows[:, None], cursors.clamp(min=0)]
            inputs = inputs + decoder.last_copied(copied) * found[..., None]
        inputs = inputs * self._input_mask[rows, None] + self._constant[rows, None]
        if previous.size(1) == 1:  # The fused cell costs a fraction of a call to nn.LSTM.
            weights = decoder.lstm.all_weights[0]
            hidden, cell = torch.lstm_cell(inputs[:, 0], (hidden, cell), *weights)
            return hidden[:, None], cursors, (hidden, cell, cursors[:, -1])
        outputs, (hidden, cell) = decoder.lstm(inputs, (hidden[None], cell[None]))
        return outputs, cursors, (hidden[0], cell[0], cursors[:, -1])

    def _attend(
        self, rows: Tensor, hidden: Tensor, cursors: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Features ``[R, T, H]``, the pointer's log-probabilities and the logit of copying."""
        decoder, mask = self.decoder, self._output_mask[rows, None]
        if not self._attends:
            return hidden * mask, None, None
        states = self._states.index_select(0, rows)
        keys = states.mT * (2 / decoder.size**0.5)  # Unscaled, attention saturates early.
        scores = (decoder.query(hidden) @ keys).where(self._real[rows, None], -torch.inf)
        context = scores.softmax(-1) @ states
        features = decoder.combine(torch.cat([hidden, context], -1)).tanh() * mask
        if decoder.copying == "none":
            return features, None, None
        copy, stay, back = decoder.switches(features).split(1, -1)
        scores, usable = decoder.pointer(features) @ keys, self._ids[rows, None] >= 0
        if decoder.copying == "ordered":
            offsets = torch.arange(states.size(1), device=rows.device) - cursors[..., None]
            scores = scores + stay * (offsets == 1)
            passed = F.softplus(scores) * (usable & (offsets > 0))
            scores = (scores - passed.cumsum(-1)).where(offsets > 0, F.logsigmoid(scores) + back)
        return features, scores.where(usable, NEVER).log_softmax(-1), copy[..., 0]

    def _next(
        self,
        rows: Tensor,
        features: Tensor,
        pointer: Tensor | None,
        copy: Tensor | None,
        allowed: Tensor | None = None,
    ) -> Tensor:
        """The log-probability of each id, from one step of ``_attend``."""
        if pointer is None or copy is None:
            return self._logits(features[:, 0], allowed).log_softmax(-1)
        probs = features.new_zeros(len(rows), self._width)
        pointed = pointer[:, 0].exp()
        if self._generates:
            generated = self._logits(features[:, 0], allowed).softmax(-1)
            probs[:, : generated.size(1)] = generated * torch.sigmoid(-copy)
            pointed = pointed * copy.sigmoid()
        ids = self._ids[rows]
        return probs.scatter_add(1, ids.clamp(min=0), pointed * (ids >= 0)).log()

    def _chosen(
        self,
        rows: Tensor,
        ids: Tensor,
        real: Tensor,
        features: Tensor,
        pointer: Tensor | None,
        copy: Tensor | None,
        allowed: Tensor | None = None,
    ) -> Tensor:
        """The log-probabilities of ``ids[real]``, with no softmax computed on padding."""
        words, size = ids[real], self.decoder.num_words
        if pointer is not None:
            holds = (self._ids[rows, None] == ids[..., None])[real]
            pointed = pointer[real].where(holds, NEVER).logsumexp(-1)
            if not self._generates:
                return _ruled_out(pointed)
        softmax = self._logits(features[real], allowed).log_softmax(-1)
        generated = softmax.gather(1, known(words, size)[:, None])[:, 0]
        generated = generated - math.log(self.decoder.rare_words) * (words >= size)
        if pointer is None or copy is None:
            return _ruled_out(generated)
        copy = copy[real]
        generated = generated.masked_fill((words >= size) & holds.any(-1), NEVER)
        mixed = torch.logaddexp(generated + F.logsigmoid(-copy), pointed + F.logsigmoid(copy))
        return _ruled_out(mixed)

    def _logits(self, features: Tensor, allowed: Tensor | None) -> Tensor:
        logits = self.decoder.output(features)
        return logits if allowed is None else logits.where(allowed, NEVER)


NEVER = -1e30  # Unlike -inf, it gives no NaN gradient where a whole row is ruled out.


def _ruled_out(log_probs: Tensor) -> Tensor:
    return log_probs.masked_fill(log_probs < NEVER / 2, -torch.inf)


def known(ids: Tensor, num_words: int) -> Tensor:
    return ids.where(ids < num_words, UNKNOWN)


def follow(source: Tensor, words: Tensor, cursor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the position in ``source [R, N]`` of each of ``words [R, T]``, and whether it occurs.

    The position is the first match after the previous word's, wrapping around if necessary. An
    absent word leaves the cursor where it was.
    """
    holds = (source[:, None] == words[..., None]) & (words != END)[..., None]
    found, size = holds.any(-1), source.size(1)
    positions, cursors = torch.arange(size, device=source.device), []
    for t in range(words.size(1)):
        distances = ((positions - cursor[:, None] - 1) % size).where(holds[:, t], size)
        cursor = distances.argmin(-1).where(found[:, t], cursor)
        cursors.append(cursor)
    return torch.stack(cursors, -1), found
