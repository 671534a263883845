from pyro.distributions import TorchDistribution
from torch import nn

from ..autoregressive import SequenceDecoder


class Unconditioned(nn.Module):
    """A decoder with no latent code, used in the editor and to pre-train an encoder."""

    def __init__(self, decoder: SequenceDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, count: int) -> TorchDistribution:
        return self.decoder(self.decoder.embed.weight.new_zeros(count, 0))
