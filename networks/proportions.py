"""Maps from a code to the logarithms of topic proportions. Sticks are broken in log space."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def break_stick(logits: Tensor) -> Tensor:
    """Log-proportions ``[..., K]`` from K - 1 breaks. The last topic takes the remainder."""
    left = F.pad(F.logsigmoid(-logits).cumsum(-1), (1, 0))
    return left + F.pad(F.logsigmoid(logits), (0, 1))


def _even_breaks(count: int, like: Tensor) -> Tensor:
    """The logits that give ``count`` topics equal shares."""
    return -torch.arange(count - 1, 0, -1).to(like).log()


class Unrolled(nn.Module):
    """As many vectors as are asked for, from an LSTM that reads its own last output."""

    def __init__(self, size: int, gain: float = 1.0) -> None:
        super().__init__()
        self.cell, self.first = nn.LSTMCell(size, size), nn.Parameter(torch.randn(2, 1, size))
        # Large recurrent weights keep the states apart; with the usual ones they soon settle.
        nn.init.normal_(self.cell.weight_ih, std=gain / size**0.5)

    def forward(self, count: int) -> Tensor:
        """``[count, size]``."""
        hidden, cell = self.first
        states = []
        for _ in range(count):
            hidden, cell = self.cell(hidden, (hidden, cell))
            states.append(hidden)
        return torch.cat(states)


class Softmax(nn.Module):
    """softmax(code), or softmax(W code) if the code has a ``size`` of its own."""

    def __init__(self, num_topics: int, size: int | None = None) -> None:
        super().__init__()
        self.linear = nn.Identity() if size is None else nn.Linear(size, num_topics)
        if size is not None:
            self.linear.weight.data = GAIN[3] * torch.eye(num_topics, size)

    def forward(self, code: Tensor, count: int) -> Tensor:
        return self.linear(code).log_softmax(-1)


class StickBreaking(nn.Module):
    """The breaks are sigmoid(W code + b). They start out giving equal shares."""

    def __init__(self, num_topics: int, size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(size, num_topics - 1)
        self.linear.weight.data = GAIN[3] * torch.eye(num_topics - 1, size)
        self.linear.bias.data = _even_breaks(num_topics, self.linear.bias)

    def forward(self, code: Tensor, count: int) -> Tensor:
        return break_stick(self.linear(code))


class RecurrentStickBreaking(nn.Module):
    """Break k is sigmoid(h_k . code + offset), where an LSTM unrolls the states h_k.

    The fixed offsets give ``num_topics`` topics equal shares at the code 0. Without that number,
    each break then takes a twentieth of what is left.
    """

    def __init__(self, num_topics: int | None, size: int) -> None:
        super().__init__()
        self.num_topics, self.states = num_topics, Unrolled(size, GAIN[0])

    def forward(self, code: Tensor, count: int) -> Tensor:
        offsets = _even_breaks(self.num_topics, code) if self.num_topics else -GAIN[2]
        return break_stick(code @ self.states(count)[:-1].T + offsets)


GAIN = [6.0, 6.0, 3.0, 1.0, 1.0]
