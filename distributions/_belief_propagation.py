from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._semirings import Log


def normalise(scores: Tensor) -> Tensor:
    """log_softmax, which leaves scores that are all -inf as they are."""
    total = Log.sum(scores)[..., None]
    return scores - total.masked_fill(total == -torch.inf, 0.0)


def peel(linked: Tensor) -> tuple[Tensor, int]:
    """Which graphs ``[..., N, N]`` have no cycle, and a bound on the length of their paths."""
    layers = 0
    while (leaves := linked.sum(-1) == 1).any():
        linked, layers = linked & ~leaves[..., None] & ~leaves[..., None, :], layers + 1
    return ~linked.flatten(-2).any(-1), 2 * layers


class Graph(NamedTuple):
    unary: Tensor  # [B, N, C]; a variable in padding can only take label 0
    pairs: Tensor  # [B, N, N, C, C], from both ends; 0 where there is no edge
    edges: Tensor  # [B, N, N], symmetric

    def linked(self) -> Tensor:
        return (self.pairs != 0).flatten(-2).any(-1)

    def cavities(self, messages: Tensor) -> Tensor:
        """Return ``[B, i, j, C]``: variable i's belief without the message from j."""
        closed = messages == -torch.inf  # Subtracting these would give NaN, so they are counted.
        finite = messages.masked_fill(closed, 0.0)
        rest = (self.unary + finite.sum(1))[:, :, None] - finite.transpose(1, 2)
        return rest.masked_fill(closed.sum(1)[:, :, None] > closed.transpose(1, 2), -torch.inf)

    def propagate(self, semiring: Any, rounds: int, damping: float) -> Tensor:
        """Messages ``[B, from, to, C]``, all updated at once in each round.

        A graph without cycles runs undamped until its messages are final, whatever ``rounds`` is.
        """
        forest, longest = peel(self.linked())
        forest, loopy = forest[:, None, None, None], not forest.all()
        edges = self.edges[..., None]
        messages = normalise(self.pairs.new_zeros(self.pairs.shape[:-1])).where(edges, 0.0)
        for done in range(max(longest, rounds if loopy else 1)):
            sent = normalise(semiring.sum(self.cavities(messages)[..., None] + self.pairs, -2))
            if loopy and done >= rounds:
                sent = sent.where(forest, messages)
            elif loopy and damping:
                weights = sent.new_tensor([damping, 1 - damping]).log()
                sent = sent.where(forest, Log.sum(torch.stack([messages, sent], -1) + weights))
            messages = sent.where(edges, 0.0)
        return messages

    def beliefs(self, messages: Tensor) -> Tensor:
        """``[B, N, C]``, not normalised."""
        return self.unary + messages.sum(1)

    def pair_beliefs(self, messages: Tensor) -> Tensor:
        """``[B, N, N, C * C]``, not normalised."""
        cavities = self.cavities(messages)
        return (cavities[..., None] + self.pairs + cavities.transpose(1, 2)[..., None, :]).flatten(
            -2
        )

    def bethe(self, of_variables: Tensor, of_pairs: Tensor) -> Tensor:
        """The Bethe sum: the edges' terms, minus each variable's term times (degree - 1)."""
        surplus = self.edges.sum(-1) - 1
        return of_pairs.where(self.edges.triu(), 0.0).sum((1, 2)) - (surplus * of_variables).sum(1)

    def assign(self, messages: Tensor, count: int, random: bool) -> Tensor:
        """Labels ``[count, B, N]``, chosen in turn given the earlier ones and the others' messages.

        The next variable is linked to an earlier one if any is, which makes this exact on trees.
        """
        (size, width, _), linked = self.unary.shape, self.linked()
        rows, variables = (torch.arange(n, device=linked.device) for n in (size, width))
        labels, done = rows.new_zeros(count, size, width), torch.zeros_like(linked[:, 0])
        for _ in range(width):
            i = (~done * (1 + (linked & done[:, None]).any(-1))).argmax(-1)
            fixed = self.pairs[rows[:, None], variables, i[:, None], labels]
            scores = self.unary[rows, i] + fixed.where(done[..., None], messages[rows, :, i]).sum(
                -2
            )
            if random:
                scores = scores - torch.empty_like(scores).exponential_().log()
            here = variables == i[:, None]
            labels, done = scores.argmax(-1, keepdim=True).where(here, labels), done | here
        return labels


class Propagated:
    def __init__(self, graph: Graph, semiring: Any, rounds: int, damping: float) -> None:
        self.graph, self.semiring = graph, semiring
        self.messages = graph.propagate(semiring, rounds, damping)

    def log_partition(self) -> Tensor:
        graph, messages = self.graph, self.messages
        totals = Log.sum(graph.beliefs(messages)), Log.sum(graph.pair_beliefs(messages))
        empty = (totals[0] == -torch.inf).any(-1)
        return graph.bethe(*totals).masked_fill(empty, -torch.inf)

    def beliefs(self) -> Tensor:
        return normalise(self.graph.beliefs(self.messages))

    def pair_beliefs(self) -> Tensor:
        return normalise(self.graph.pair_beliefs(self.messages))

    def entropy(self) -> Tensor:
        logs = self.beliefs(), self.pair_beliefs()
        return self.graph.bethe(*(-(x.exp() * x.where(x > -torch.inf, 0.0)).sum(-1) for x in logs))

    def assign(self, count: int) -> Tensor:
        """Labels ``[B, count, N]``: draws or, in the semiring ``Max``, the best."""
        return self.graph.assign(self.messages, count, self.semiring is Log).transpose(0, 1)
