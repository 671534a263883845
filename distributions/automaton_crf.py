from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._checks import as_scores, bad_shape
from ._crf import CRF, Backend
from ._paths import OverClasses
from ._structure import Structure
from ._tables import Moves, numbered
from ._transforms import untraced
from .automaton import Automaton


@dataclass(frozen=True)
class Accepted(Structure):
    """Tables: emissions ``[N, V]``, and perhaps transitions. ``OverClasses`` runs it."""

    moves: Moves
    softens = False

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        """False in the cells that no accepted sequence of a row's length has."""
        if table:
            return lengths[..., None, None] > 1
        device = lengths.device
        usable, before, after, classes = self.kept(device, lambda: self._usable(device))
        left = lengths[..., None] - torch.arange(self.width, device=device)
        return usable[before, after[left.clamp(min=0)]].index_select(-1, classes)

    def _usable(self, device: torch.device) -> list[Tensor]:
        """The usable classes by the set of states that a prefix reaches and the set from which the
        rest is accepted; those sets' numbers by position and by what is left; and the classes."""
        table, states = self.moves.table, np.arange(len(self.moves.table))
        reached, accepted = [states == 0], [states < 0, self.moves.accepting]
        for _ in range(self.width - 1):
            reached.append(np.isin(states, table[reached[-1]], kind="table"))
            accepted.append(np.append(accepted[-1], False)[table].any(1))
        (starts, before), (ends, after) = (numbered(np.array(x)) for x in (reached, accepted))
        sources = np.array(reached, np.float32)[starts]
        usable = [sources @ np.append(accepted[end], False)[table] > 0 for end in ends]
        found = np.stack(usable, 1), before, after, self.moves.classes
        return [torch.as_tensor(x, device=device) for x in found]

    def includes(self, other: Structure) -> bool:
        if not (isinstance(other, Accepted) and len(other.shapes) == len(self.shapes)):
            return False
        if other.moves is self.moves or other.options != self.options:
            return True  # The caller compares the sizes.
        return not other.moves.product(self.moves.complement()).accepting.any()


class AutomatonCRF(CRF):
    """A chain CRF over only the sequences that an automaton accepts.

        crf = AutomatonCRF(emissions, Automaton.from_regex("O*T+O*", "OT"))

    A value is a long tensor ``[..., N]``. One that the automaton rejects has a ``log_prob`` of
    ``-inf``. Each position costs one term for each of the automaton's edges, where symbols that act
    alike count as one. With ``transitions``, it costs V terms for each state and symbol.

    :param emissions: ``[..., N, V]``. Cells that no accepted sequence has are padding.
    :param transitions: (from, to) ``[..., V, V]``, between neighbouring symbols.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all accepted sequences.
    """

    _noun, _indicators = "sequence", False
    _cure = "give it a length that the automaton accepts, "
    _form = "symbols are whole numbers from 0 to V - 1"

    @untraced
    def __init__(
        self,
        emissions: Tensor,
        automaton: Automaton,
        transitions: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(automaton, Automaton):
            raise TypeError(f"automaton is a {type(automaton).__name__}; pass an Automaton.")
        self.automaton, size = automaton, automaton.num_symbols
        tables = {"emissions": as_scores("emissions", emissions, "[..., N, V]", 2)}
        if tables["emissions"].size(-1) != size:
            raise bad_shape(
                "emissions", emissions, f"[..., N, {size}], for the automaton's symbols"
            )
        if transitions is not None:
            tables["transitions"] = as_scores("transitions", transitions)
            if transitions.shape[-2:] != (size, size):
                raise bad_shape("transitions", transitions, f"[..., {size}, {size}]")
        shapes = tuple(tuple(table.shape[-2:]) for table in tables.values())
        structure = Accepted(shapes, automaton._moves)
        super().__init__(structure, tables, lengths, backend, enumerable, validate_args)

    @property
    def emissions(self) -> Tensor:
        return self._table(0)

    @property
    def transitions(self) -> Tensor | None:
        return self._table(1) if len(self._scores.tables) > 1 else None

    @property
    def _engine(self) -> Any:
        return OverClasses(super()._engine, self.automaton._moves)

    def _well_formed(self, value: Tensor) -> Tensor:
        return value.new_ones((), dtype=torch.bool)

    def _is_listed(self, value: Tensor) -> Tensor:
        clean, formed, filler = self._read(value)
        return formed & self.automaton._accepts(clean, self._scores.lengths) | filler

    def _score(self, value: Tensor) -> Tensor:
        scores, found = self._scores, super()._score(value)
        if len(scores.tables) > 1:
            pairs = scores.pick(1, value[..., :-1] * scores.structure.options + value[..., 1:])
            found = found + pairs.where(self._real()[..., 1:], 0.0).sum(-1)
        return found.where(self.automaton._accepts(value, scores.lengths), -torch.inf)

    def _normalised(
        self, score: Tensor, origin: frozenset[str], total: Tensor | None = None
    ) -> Tensor:
        if not self.automaton._moves.accepting[0]:
            score = score.where(self._scores.lengths > 0, -torch.inf)
        return super()._normalised(score, origin, total)

    def _soft_score(self, parts: Tensor) -> Tensor:
        pairs = [parts[..., :-1, :].mT @ parts[..., 1:, :]] if len(self._scores.tables) > 1 else []
        return self._scores.soft_mean([parts, *pairs])
