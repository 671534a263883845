"""Recurrences that count a structure twice, but only where random draws seldom look."""

import pytest
import torch

from pyro_nlp.distributions import RecurrenceCRF


def containing(phrase):
    """Sequences that have the phrase. One that has it twice is derived twice."""

    class Contains(RecurrenceCRF):
        axes = {"emit": "N, V"}

        @staticmethod
        def recurrence(chart, emit):
            n, last = len(emit), len(phrase)
            read = chart.new("read", n + 1, last + 1)
            read[0, 0], read[0, 1:] = 1, 0
            for t in range(n):
                read[t + 1, 0] = read[t, 0] * emit[t].sum()
                for i, symbol in enumerate(phrase, 1):
                    step = read[t, i - 1] * emit[t, symbol]
                    read[t + 1, i] = step + read[t, i] * emit[t].sum() if i == last else step
            return read[n, last]

    return Contains


@pytest.mark.parametrize("phrase", [(1, 2, 3), (41, 42, 43)])
def test_it_is_found_at_small_sizes_whatever_the_scores(phrase):
    with pytest.raises(ValueError, match="in several ways"):
        containing(phrase)(torch.zeros(40, 60), validate_args=False)


def test_one_that_needs_a_long_row_is_found_under_scores_that_favour_it():
    phrase = tuple(range(40, 56))
    kind, favoured = containing(phrase), 20 * torch.eye(60)[list(phrase * 2)]
    plain = kind(torch.zeros(32, 60))
    with pytest.raises(ValueError, match="in several ways"):
        kind(torch.stack([torch.zeros(32, 60), favoured]))
    with pytest.raises(ValueError, match="in several ways"):
        plain.constrain(favoured > 0)


def test_a_size_with_no_room_for_two_derivations_is_sound():
    state = torch.get_rng_state()
    total = containing((1, 2, 3))(torch.zeros(5, 4)).log_partition.exp()
    assert total.item() == pytest.approx(3 * 4**2) and torch.equal(state, torch.get_rng_state())
