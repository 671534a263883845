from torch import Tensor

from ...networks.sequences import Sequences, State


class Steered(Sequences):
    """Adds a bonus for each symbol to ``base``. It is unnormalised, and only for beam search.

    :param rows: ``[R]``: the members of the flattened batch to search.
    :param first: ``[R, V]``: the nats that a symbol earns on its first use; ``-inf`` forbids it.
    :param again: ``[V]``: likewise for each later use.
    """

    def __init__(self, base: Sequences, rows: Tensor, first: Tensor, again: Tensor) -> None:
        super().__init__(rows.shape, base.event_shape[0], rows.device)
        self.base, self.first, self.again = base, first, again
        self.sources = base._rows.expand(base.batch_shape).flatten()[rows]

    def _start(self, rows: Tensor) -> State:
        return self.first[rows], *self.base._start(self.sources[rows])

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        log_probs, inner = self.base._step(self.sources[rows], previous, state[1:])
        bonus = state[0].scatter(1, previous[:, None], self.again[previous, None])
        return log_probs + bonus, (bonus, *inner)
