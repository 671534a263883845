"""Automata against Python's own regular expressions, and the layer that takes one."""

import itertools
import pickle
import re

import pytest
import torch
from tiny_models import byte_tokenizer, piece_tokenizer
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import Automaton, AutomatonCRF, LinearChainCRF, _patterns
from pyro_nlp.distributions._engines import launch
from pyro_nlp.networks import CRFLayer

SYMBOLS = ["a", "b", "ab", "é", "1", " ", "", "\n"]
ONE_TITLE = "O*T+O*(A+O*)*"


def sequences(size, length):
    return torch.tensor(list(itertools.product(range(size), repeat=length))).view(-1, length)


def assert_accepts(automaton, wanted):
    """``wanted`` judges a text. Rows have every length up to four."""
    values = sequences(len(SYMBOLS), 4)
    lengths = torch.arange(len(values)) % 5
    rows = zip(values.tolist(), lengths.tolist(), strict=True)
    expected = [bool(wanted("".join(SYMBOLS[i] for i in row[:n]))) for row, n in rows]
    assert automaton.accepts(values, lengths).tolist() == expected and any(expected)


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "a|ab",
        "(a*?)b?",
        r"^\w{2,3}$",
        r"[^a]+\d?",
        "(?i)É.",
        r"(?s)(a|\s)*.b",
        r"\$?a{3}",
        "^a$|^b$",
    ],
)
def test_a_pattern_accepts_what_python_matches(pattern):
    assert_accepts(Automaton.from_regex(pattern, SYMBOLS), re.compile(pattern).fullmatch)


def test_phrases_and_the_operators():
    found = Automaton.from_phrases(SYMBOLS, required=["ba", "é"], forbidden=["aa", "1 "])
    assert_accepts(found, lambda x: "ba" in x and "é" in x and "aa" not in x and "1 " not in x)
    first, second = (Automaton.from_regex(x, SYMBOLS) for x in ("a.*", ".*b"))
    a, b = (re.compile(x).fullmatch for x in ("a.*", ".*b"))
    assert_accepts(first & ~second, lambda x: a(x) and not b(x))
    assert_accepts(pickle.loads(pickle.dumps(first | second)), lambda x: a(x) or b(x))
    assert_accepts(Automaton(first.moves, first.accepting), a)


@pytest.mark.parametrize("make", [byte_tokenizer, piece_tokenizer])
@pytest.mark.parametrize("pattern", ["é+a?", "a( a)*", " ?[^a]"])
def test_a_tokenisers_symbols_spell_what_it_decodes(make, pattern):
    """Each has tokens for the two halves of é. The second drops the space that starts a text."""
    tokenizer = make()
    values = sequences(len(tokenizer), 3)
    lengths = 1 + torch.arange(len(values)) % 3
    rows = [row[:n] for row, n in zip(values.tolist(), lengths.tolist(), strict=True)]
    texts = (tokenizer.decode(row) if 0 not in row else "\ufffd" for row in rows)
    expected = ["\ufffd" not in text and bool(re.fullmatch(pattern, text)) for text in texts]
    assert Automaton.from_regex(pattern, tokenizer).accepts(values, lengths).tolist() == expected
    assert any(expected)
    others = [0 not in row and not x for row, x in zip(rows, expected, strict=True)]
    assert (~Automaton.from_regex(pattern, tokenizer)).accepts(values, lengths).tolist() == others


@pytest.mark.parametrize(
    "pattern, message",
    [
        ("(a|b)*a(a|b){14}", "over 20,000 states"),
        ("(?=a)a", "look-around"),
        ('{"a": 1}', "literal brace"),
        ("a)|(b", "unmatched"),
        ("(a$|b)", "inside it"),
        ("a*+a", "possessive"),
    ],
)
def test_a_pattern_that_cannot_be_built_is_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        Automaton.from_regex(pattern, SYMBOLS)


def test_a_pattern_that_explodes_is_stopped(monkeypatch):
    monkeypatch.setattr(_patterns, "SECONDS", 0.3)
    with pytest.raises(ValueError, match="limit is 20,000 states"):
        Automaton.from_regex("(a|b)*a(a|b){40}", SYMBOLS)


def test_bad_tables_and_sizes_are_refused():
    own = Automaton([[0, -1]], [True])
    for make, message in [
        (lambda: Automaton([[0, 1]], [True]), r"moves\[0, 1\] is 1"),
        (lambda: Automaton([[0.0]], [True]), "whole numbers"),
        (lambda: Automaton([[0]], [1]), "accepting"),
        (lambda: own.accepts(torch.tensor([0.5])), "float32"),
        (lambda: own & Automaton([[0]], [True]), "2 and 1 symbols"),
        (lambda: AutomatonCRF(torch.zeros(4, 3), own), r"\[\.\.\., N, 2\]"),
        (lambda: CRFLayer(3, constraints=own), "give it all 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_a_length_that_is_never_accepted_has_no_mass():
    pairs = Automaton.from_regex("(ab)+", "abc")
    crf = AutomatonCRF(torch.zeros(4, 3), pairs, lengths=torch.arange(5))
    assert crf.log_partition.exp().tolist() == [0, 0, 1, 0, 1]
    assert crf.log_prob(torch.tensor([0, 1, 0, 2])).exp().tolist() == [0, 0, 1, 0, 0]
    with pytest.raises(ValueError, match="a length that the automaton accepts"):
        crf.sample()


@pytest.mark.cpu
@pytest.mark.parametrize("scale, shared", [(1, True), (5, False), (60, True), (500, False)])
def test_dense_automata_with_transitions_are_exact_at_any_scale(scale, shared, monkeypatch):
    """Mild scores must be answered by the automaton's own kernel, which passes others on."""
    if scale < 10:
        monkeypatch.setattr(launch, "program", None)
    moves, lengths = torch.randint(-1, 6, (6, 5)), torch.tensor([4, 1, 0, 3, 4, 2])
    moves[:, 0] = 0
    automaton = Automaton(moves, torch.arange(6) % 2 == 0)
    shapes = (6, 4, 5), (5, 5) if shared else (6, 5, 5)
    emissions, transitions = tables = [scale * torch.randn(x).double() for x in shapes]
    emissions[:, 1, 2] = transitions[..., 1, 3] = -torch.inf
    expected, weights = [], torch.randn(6).double()
    for table in tables:
        table.requires_grad_()
    for row, n in enumerate(lengths.tolist()):
        y = sequences(5, 4)[:: 5 ** (4 - n), :n]
        y, pairs = y[automaton.accepts(y)], transitions.expand(6, 5, 5)[row]
        scores = emissions[row, range(n), y].sum(1) + pairs[y[:, :-1], y[:, 1:]].sum(1)
        expected.append(scores.logsumexp(0))
    totals = AutomatonCRF(emissions, automaton, transitions, lengths).log_partition
    assert_close(totals, expected := torch.stack(expected))
    assert_close(*(torch.autograd.grad(x @ weights, tables) for x in (totals, expected)))


def test_the_kl_needs_the_second_automaton_to_accept_as_much():
    narrow, wide = (
        AutomatonCRF(torch.zeros(2, 3), Automaton.from_regex(x, "abc")) for x in ("a.", "[ab].")
    )
    assert kl_divergence(narrow, wide).exp().item() == pytest.approx(2)
    with pytest.raises(NotImplementedError):
        kl_divergence(wide, narrow)


def test_the_layer_trains_and_decodes_within_an_automaton():
    layer = CRFLayer(3, batch_first=True, constraints=Automaton.from_regex(ONE_TITLE, "OTA"))
    emissions = (3 * torch.randn(3, 5, 3)).requires_grad_()
    mask = torch.tensor([[1, 0, 1, 1, 1], [1, 1, 1, 1, 0], [0] * 5]).bool()
    tags = torch.tensor([[0, 2, 1, 0, 2], [1, 1, 2, 2, 1], [0] * 5])
    values = sequences(3, 4)
    fits = [bool(re.fullmatch(ONE_TITLE, "".join("OTA"[i] for i in x))) for x in values.tolist()]
    values, kept = values[torch.tensor(fits)], emissions[mask].view(2, 4, 3)
    ends = {"start": layer.start_transitions, "end": layer.end_transitions}
    free = LinearChainCRF(kept, layer.transitions, **ends)
    scores = free.log_prob(values[:, None])
    expected = (free.log_prob(tags[mask].view(2, 4)) - scores.logsumexp(0)).sum()
    found, weights = layer(emissions, tags, mask), [emissions, *layer.parameters()]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x, weights, retain_graph=True) for x in (found, expected)))
    assert layer.decode(emissions, mask) == [*values[scores.argmax(0)].tolist(), []]
    marginals = torch.einsum("kb,knc->bnc", scores.softmax(0), torch.eye(3)[values])
    assert_close(layer.marginals(emissions, mask)[mask], marginals.flatten(0, 1))
    with pytest.raises(ValueError, match=r"rejects the tags of row \[1\]"):
        layer(emissions, tags.index_fill(0, torch.tensor(1), 2), mask)
