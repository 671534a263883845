import pyro
import torch
from pyro.distributions import Uniform
from torch import Tensor, nn

from ..data.vocabulary import END, Vocabulary
from ..distributions import VonMisesFisher
from ..networks import Prototypes
from ..networks.pretrained import Features, Pretrained
from ..tasks import Edits


class EditGuide(nn.Module):
    """A neural editor's q(edit | prototype, text), based on the inserted and deleted words.

    Let f concatenate the projected sums of those two sets of word vectors. The edit's direction is
    von Mises-Fisher around f. Its length is uniform on [|f|, |f| + ``window``], shifted down if
    necessary to stay under ``max_length``.
    """

    def __init__(
        self,
        prototypes: Prototypes,
        words: Vocabulary,
        size: int,
        kappa: float,
        window: float,
        max_length: float,
        pretrained: Pretrained | None = None,
    ) -> None:
        super().__init__()
        self.prototypes, self.kappa = prototypes, kappa
        self.window, self.max_length = window, max_length
        self.embed = nn.Embedding(len(words), size)
        self.symbols = words.symbols
        self.pretrained = Features(pretrained, size) if pretrained else None
        self.project = nn.Linear(size, size // 2, bias=False)
        self.unchanged = nn.Parameter(0.1 * torch.randn(size))  # Gives an empty edit a direction.

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        """Return f, ``[B, K]``, from ids ``[B, N]`` that are padded with the end symbol."""
        sums = [
            (self._vectors(ids) * _only_in(ids, other)[..., None]).sum(-2)
            for ids, other in ((after, before), (before, after))
        ]
        return torch.cat([self.project(x) for x in sums], -1) + self.unchanged

    def _vectors(self, ids: Tensor) -> Tensor:
        if self.pretrained is None:
            return self.embed(ids)
        rows = [[self.symbols[i] for i in row] for row in ids.tolist()]
        return self.embed(ids) + self.pretrained.words(rows, ids.size(1), alone=True)

    def posterior(self, difference: Tensor) -> tuple[Uniform, VonMisesFisher]:
        low = difference.norm(dim=-1).clamp(max=self.max_length - self.window)
        return Uniform(low, low + self.window), VonMisesFisher(difference, self.kappa)

    def center(self, difference: Tensor) -> Tensor:
        """The edit vector without its noise."""
        length, direction = self.posterior(difference)
        return length.mean[..., None] * direction.mode

    def infer(self, batch: Edits) -> Tensor:
        after = batch.text.ids.where(batch.text.real, END)
        return self.difference(self.prototypes(batch.prototypes), after)

    def forward(self, batch: Edits) -> None:
        if batch.prototypes is not None:
            length, direction = self.posterior(self.infer(batch))
            with pyro.plate("texts", len(batch), dim=-1):
                pyro.sample("length", length)
                pyro.sample("direction", direction)


def _only_in(ids: Tensor, other: Tensor) -> Tensor:
    """Marks the first occurrence of each word that ``other`` lacks."""
    repeated = (ids[..., None] == ids[..., None, :]).tril(-1).any(-1)
    return (ids != END) & ~repeated & (ids[..., None] != other[..., None, :]).all(-1)
