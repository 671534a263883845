"""A language model's steps under an automaton, and the particles that take them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ._network import Cursor, Network, Prompts
from ._tables import FAR, Moves


class Lookahead(NamedTuple):
    """An automaton over a model's tokens. Its end token leaves the state as it is."""

    table: Tensor  # [Q, C]: the next state, or 0 where there is none
    needs: Tensor  # [Q, C]: the fewest tokens that finish a value, with this one and the end
    classes: Tensor  # [V]

    def allowed(self, states: Tensor, left: Tensor | int) -> Tensor:
        """``[n, V]``: the tokens after which an accepted value fits in what is ``left``."""
        return (self.needs[states] <= left).index_select(1, self.classes)

    def following(self, states: Tensor, tokens: Tensor) -> Tensor:
        return self.table[states, self.classes[tokens]].long()


@lru_cache(4)
def lookahead(moves: Moves, size: int, ends: tuple[int, ...], device: torch.device) -> Lookahead:
    """Tokens that the automaton lacks are forbidden."""
    count, barred = len(moves.table), moves.table.shape[1]
    classes = np.pad(moves.classes, (0, size - len(moves.classes)), constant_values=barred)
    classes[list(ends)] = barred
    own = Moves.of(
        np.pad(moves.table, ((0, 0), (0, 1)), constant_values=-1), classes, moves.accepting
    )
    needs = np.append(own.distances + 2, FAR).astype(np.int32)[own.table]
    needs = np.column_stack([needs, np.where(own.accepting, 1, FAR).astype(np.int32)])
    table = np.column_stack([own.table.clip(0), np.arange(count, dtype=np.int32)])
    own.classes[ends[0]] = own.table.shape[1]
    with torch.inference_mode(False):
        return Lookahead(*(torch.as_tensor(x, device=device) for x in (table, needs, own.classes)))


class Steps(NamedTuple):
    """All that decides the distribution of a next token."""

    network: Network
    prompts: Prompts
    length: int
    temperature: float
    ahead: Lookahead | None

    def tempered(self, logits: Tensor) -> Tensor:
        """In float32 or wider, with the mass of all end tokens on the first."""
        logits, ends = logits if logits.dtype == torch.double else logits.float(), self.network.ends
        logits = logits if self.temperature == 1 else logits / self.temperature
        if len(ends) == 1:
            return logits
        merged = F.pad(logits[:, ends].logsumexp(1, True), (0, len(ends) - 1), value=-torch.inf)
        return logits.index_copy(1, torch.tensor(ends, device=logits.device), merged)


class Particles:
    """Values that are written a token at a time. Those with the same prefix share the model's work.

    :param prompts: ``[P]``, each particle's prompt.
    :ivar rows: ``[P]``, each particle's row in ``log_probs``. The last row is for finished ones.
    :ivar log_probs: ``[D + 1, V]``, of the next token, renormalised over those that are allowed.
    :ivar masses: ``[D + 1]``: the log-probability that the model gave to those.
    """

    def __init__(self, steps: Steps, prompts: Tensor) -> None:
        self.steps, self.end, self.written = steps, steps.network.ends[0], 0
        self.values = prompts.new_full((len(prompts), steps.length), self.end)
        used, self.rows = prompts.unique(return_inverse=True)
        self.states, self.is_done = torch.zeros_like(used), not len(prompts)
        if not self.is_done:
            self.cursor = Cursor(steps.network, steps.prompts.select(used))
            self._weigh()

    def _weigh(self) -> None:
        log_probs = F.pad(self.steps.tempered(self.cursor.logits), (0, 0, 0, 1)).log_softmax(1)
        if log_probs[:, 0].isnan().any():
            raise RuntimeError("The model's logits hold NaN or +inf, or forbid every token.")
        self.masses = log_probs.new_zeros(len(log_probs))
        if (ahead := self.steps.ahead) is not None:
            allowed = ahead.allowed(self.states, self.steps.length - self.written)
            self.masses[:-1] = log_probs[:-1].masked_fill_(~allowed, -torch.inf).logsumexp(1)
            log_probs -= self.masses[:, None]
        over = self.masses == -torch.inf  # The model itself forbids all that the automaton allows.
        over[-1] = True
        log_probs[over] = -torch.inf
        log_probs[over, self.end] = 0.0
        self.log_probs = log_probs

    def draw(self, ancestors: Tensor) -> Tensor:
        """A next token for each of these particles, by the inverse of the distribution function."""
        sums, rows = self.log_probs.exp().cumsum(1, dtype=torch.double), self.rows[ancestors]
        sums = sums.div_(sums[:, -1:].clone()).add_(torch.arange(len(sums)).to(sums)[:, None])
        levels = rows + torch.rand_like(rows, dtype=torch.double).clamp(max=1 - 1e-9)
        return torch.searchsorted(sums.flatten(), levels, right=True) % sums.size(1)

    def advance(self, ancestors: Tensor, tokens: Tensor) -> None:
        """Replace the particles by their ``ancestors [P]``, each followed by its token."""
        self.values, size = self.values[ancestors], self.log_probs.size(1)
        self.values[:, self.written] = tokens
        self.written, going = self.written + 1, tokens != self.end
        self.is_done = self.written == self.steps.length or not going.any()
        if self.is_done:
            return
        pairs, numbers = (self.rows[ancestors] * size + tokens)[going].unique(return_inverse=True)
        self.rows = torch.full_like(tokens, len(pairs)).masked_scatter(going, numbers)
        parents, tokens = pairs // size, pairs % size
        if self.steps.ahead is not None:
            self.states = self.steps.ahead.following(self.states[parents], tokens)
        self.cursor.extend(parents, tokens)
        self._weigh()


def search(steps: Steps, prompts: Tensor, size: int, at_random: bool) -> tuple[Tensor, Tensor]:
    """Beam search from each of ``prompts [R]``: values ``[R, size, L]`` and log-probabilities.

    :param at_random: whether the beam keeps the largest of Gumbel-perturbed log-probabilities,
        which samples without replacement (Kool et al., 2019).
    """
    found, count = Particles(steps, prompts.repeat_interleave(size)), len(prompts)
    scores = prompts.new_full((count, size), -torch.inf, dtype=torch.double)
    scores[:, 0], starts = 0, size * torch.arange(count, device=prompts.device)[:, None]
    keys = scores
    while not found.is_done:
        log_probs = found.log_probs[found.rows].view(count, size, -1)
        ranked = (
            log_probs - torch.empty_like(log_probs).exponential_().log() if at_random else log_probs
        )
        best, tokens = ranked.topk(min(size, ranked.size(2)))
        totals = scores[..., None] + log_probs.gather(2, tokens)
        options = _below(keys[..., None], scores[..., None] + best) if at_random else totals
        keys, chosen = options.where(totals > -torch.inf, -torch.inf).flatten(1).topk(size)
        scores, ancestors = totals.flatten(1).gather(1, chosen), starts + chosen // best.size(2)
        tokens = tokens.flatten(1).gather(1, chosen).where(scores > -torch.inf, found.end)
        found.advance(ancestors.flatten(), tokens.flatten())
    return found.values.view(count, size, steps.length), scores


def _below(ceiling: Tensor, keys: Tensor) -> Tensor:
    """Gumbel ``keys``, largest first, conditioned on their maximum being the ``ceiling``."""
    gap = (-(keys - keys[..., :1]).expm1()).log() - keys
    return -torch.logaddexp(-ceiling, gap)
