import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.vocabulary import Text
from ...networks.copying import AttentionalDecoder, Decoding, Memory
from ...networks.layers import join


class Policy(nn.Module):
    """An MLP whose weights are ``learned`` plus a ``change``, which starts at zero.

    Tuning updates only ``change``, so the untuned policy remains available.
    """

    def __init__(self, state_size: int, size: int, intentions: int) -> None:
        super().__init__()
        self.learned, self.change = (
            nn.Sequential(nn.Linear(state_size, size), nn.Linear(size, intentions))
            for _ in range(2)
        )
        for weight in self.change.parameters():
            nn.init.zeros_(weight)

    def forward(self, state: Tensor, tuned: bool = True) -> Tensor:
        pairs = zip(self.learned.parameters(), self.change.parameters(), strict=True)
        weights = [learned + change if tuned else learned for learned, change in pairs]
        return F.linear(F.linear(state, *weights[:2]).tanh(), *weights[2:])


class Speaker(nn.Module):
    """Decodes a reply from the intention's embedding and the state, gated by the intention."""

    def __init__(self, decoder: AttentionalDecoder, state_size: int, intentions: int) -> None:
        super().__init__()
        self.decoder = decoder
        self.project = nn.Linear(state_size, decoder.size)
        self.intentions = nn.Embedding(intentions, 2 * decoder.size)  # a vector, and gates
        nn.init.normal_(self.intentions.weight, std=0.3)

    def forward(self, intention: Tensor, state: Tensor, memory: Memory | None) -> Decoding:
        vector, gates = self.intentions(intention).chunk(2, -1)
        gated = gates.sigmoid() * self.project(state).tanh()
        return self.decoder(join(vector.tanh(), gated), memory)


class SignalGuess(nn.Module):
    """The learned baseline: predicts a turn's learning signal from its situation and reply."""

    def __init__(self, num_words: int, situation_size: int, size: int = 32) -> None:
        super().__init__()
        self.words = nn.Embedding(num_words, size)
        nn.init.normal_(self.words.weight, std=0.05)
        self.situation = nn.Linear(situation_size, size)
        self.head = nn.Linear(2 * size + 1, 1)

    def forward(self, inputs: tuple[Tensor, Text]) -> Tensor:
        situation, reply = inputs
        bag = (self.words(reply.ids) * reply.real[..., None]).sum(1)
        hidden = (bag + self.situation(situation)).tanh()
        return self.head(torch.cat([hidden, bag, reply.lengths[:, None] / 5], -1))
