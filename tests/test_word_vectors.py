"""Word vectors that start from plain text."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pyro_nlp.data import Vocabulary
from pyro_nlp.networks import WordEmbedding
from pyro_nlp.networks.cooccurrence import by_documents, by_neighbours, start_from_text
from pyro_nlp.tasks import Example


def texts():
    """Word 2 + 6 * subject + 2 * place + n stands at that place of a text on that subject."""
    draw, subjects = random.Random(0), [0, 1] * 200
    return [[2 + 6 * x + 2 * place + draw.randrange(2) for place in range(3)] for x in subjects]


def likeness(vectors):
    units = F.normalize(vectors[2:], dim=1)
    return units @ units.T


def test_documents_bring_together_the_words_of_a_subject():
    same = torch.arange(12)[:, None] // 6 == torch.arange(12) // 6
    assert_close(likeness(by_documents(texts(), 14, 2)), same.float(), atol=0.01, rtol=0)


def test_neighbours_bring_together_the_words_of_a_place():
    others = likeness(by_neighbours(texts(), 14, 6)).fill_diagonal_(-1)
    assert others.argmax(1).tolist() == [n ^ 1 for n in range(12)]


@pytest.mark.parametrize("counting", [by_documents, by_neighbours])
@pytest.mark.parametrize("rows, words", [([[]], 2), ([[], []], 3), ([[2], [2]], 3), ([[0, 2]], 4)])
def test_hardly_any_text_gives_finite_vectors(counting, rows, words):
    vectors = counting(rows, words, 5)
    assert vectors.shape == (words, 5) and vectors.isfinite().all()


def test_familiarity_divides_the_rarity():
    words = Vocabulary({"a": 7, "b": 1})
    started, plain = (WordEmbedding(words, 4, rarity=rarity) for rarity in (10, 2))
    start_from_text(started, by_neighbours, [Example((), ids=[2, 3])], familiarity=5)
    assert_close(started.forget, plain.forget)
