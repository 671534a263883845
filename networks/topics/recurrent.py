import torch
from torch import Tensor, nn


class Unrolled(nn.Module):
    """Generates any number of vectors of roughly unit length, as the states of an LSTM.

    The input at step k is a fixed cosine wave of frequency k. Without it the states would converge,
    and later topics would be copies of one another.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.lstm = size, nn.LSTM(size, size)
        weights = dict(self.lstm.named_parameters())
        nn.init.orthogonal_(weights["weight_ih_l0"][2 * size : 3 * size])  # the new content
        nn.init.constant_(weights["bias_ih_l0"][size : 2 * size], -2.0)  # the forget gate

    def forward(self, count: int) -> Tensor:
        like = next(self.parameters())
        steps, places = (torch.arange(n).to(like) + 0.5 for n in (count, self.size))
        waves = 2**0.5 * (torch.pi / self.size * steps[:, None] * places).cos()
        return self.lstm(waves)[0] * (7 / self.size**0.5)
