"""Logical forms, grammars and the automaton over their actions."""

from itertools import product

import pytest
import torch

from pyro_nlp.catalogue.language.tree_decoder import TreeDecoder
from pyro_nlp.data import InputError, Vocabulary
from pyro_nlp.data.language.actions import CLOSE, Transitions, actions, form_of, symbol
from pyro_nlp.data.language.forms import FormError, Node, notation_of, read_form, write_form
from pyro_nlp.data.language.grammar import Grammar, induce
from pyro_nlp.data.vocabulary import END
from pyro_nlp.networks import Memory

GRAMMAR = """# Named fields, a list, an option, literals and an included type.
query = all(test* parts) | test
test = "="(variable left, token right)
     | not(test, variable? scope)
variable = x | "token"
"""


@pytest.mark.parametrize(
    "text, notation, spaced, tree",
    [
        ("(f a (g))", "lisp", False, Node("f", ("a", Node("g", ())))),
        ("( ( f a ) b )", "lisp", True, Node("", (Node("f", ("a",)), "b"))),
        ('(f "a (b), c")', "lisp", False, Node("f", (Node('"', ("a", "(b),", "c")),))),
        ("f(A, (g(), b))", "call", False, Node("f", ("A", Node("", (Node("g", ()), "b"))))),
        ("f ( ' a b ' , it's )", "call", True, Node("f", (Node("'", ("a", "b")), "it's"))),
    ],
)
def test_forms_are_read_and_written_back(text, notation, spaced, tree):
    assert notation_of([text, "atom"]) == notation
    assert read_form(text, notation) == tree and write_form(tree, notation, spaced) == text


def test_a_prefix_operator_needs_no_brackets():
    assert read_form(r"\+ f(a)", "call") == read_form(r"\+(f(a))", "call")


@pytest.mark.parametrize(
    "text, notation, reason",
    [
        ("(f a", "lisp", "not closed"),
        ("(f a))", "lisp", "follows its end"),
        ("(f a, b)", "lisp", "out of place"),
        ('(f "a)', "lisp", "out of place"),
        ("f(a b)", "call", "comma is missing"),
        ("f(a,)", "call", "out of place"),
        ("(f " * 200, "lisp", "nests"),
    ],
)
def test_malformed_forms_are_refused(text, notation, reason):
    with pytest.raises(FormError, match=reason):
        read_form(text, notation)


def test_a_derivation_closes_lists_and_absent_options():
    grammar, form = Grammar(GRAMMAR), read_form("(all (not (= x y)) (not (= token z) x))", "lisp")
    equals, negate = ' "="(variable, token)', " not(test, variable?)"
    expected = [" all(test*)", negate, equals, "x", "y", CLOSE]
    expected += [negate, equals, "token", "z", "x", CLOSE]
    assert actions(grammar, form) == expected and form_of(grammar, expected) == form
    assert form_of(grammar, expected[:-1]) is None and form_of(grammar, [*expected, "x"]) is None
    for wrong in "(= y y)", "(not (= x y) x x)", "(all x)", "x":
        with pytest.raises(FormError, match="cannot stand"):
            actions(grammar, read_form(wrong, "lisp"))


@pytest.mark.parametrize(
    "text, message",
    [
        ("a = f(token)\nb = g(tokn)", "line 2: there is no type 'tokn'. Did you mean 'token'"),
        ("a = f(token*, a?)", "line 1: .* ambiguous"),
        ("a = f(token", "line 1: cannot read"),
        ("a = x |", "line 1: cannot read"),
        ("a = x\n\na = y", "line 3: 'a' is already a type"),
        ("f(token)", "line 1: start with"),
        ("# nothing", "has no rule"),
    ],
)
def test_a_faulty_grammar_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=f"mine.asdl.*{message}"):
        Grammar(text, "mine.asdl")


def test_induction_keeps_arities_and_kinds_and_generalises_lists():
    texts = ["(and (p v))", "(and (p v) (q a))", "(and (q (p v)) (p v) (q b))"] * 10
    grammar = induce((read_form(text, "lisp"), ["a"]) for text in texts)
    assert Grammar(grammar.text).types == grammar.types
    for text in *texts, "(and (p v) (p v) (p v) (q new))":
        form = read_form(text, "lisp")
        assert form_of(grammar, actions(grammar, form)) == form
    for text in "(and)", "(and a)", "(p v v)", "(p a)", "(r v)":
        with pytest.raises(FormError):
            actions(grammar, read_form(text, "lisp"))


@pytest.mark.parametrize("length", [3, 5])
def test_the_parser_spreads_all_its_mass_over_exactly_the_trees_that_fit(length):
    grammar = Grammar(GRAMMAR)
    names = [CLOSE, *map(symbol, grammar.constructors), "x", "token"]
    symbols = Vocabulary(dict.fromkeys(names, 1))
    transitions = Transitions(grammar, symbols, ["x", "token"])
    decoder = TreeDecoder(transitions, symbols, 8, length, memory_size=4)
    own, spelled = len(symbols), [*symbols.symbols, "copied"]
    memory = Memory(torch.randn(1, 2, 4), torch.ones(1, 2, dtype=bool), torch.tensor([[own, -1]]))
    programs = decoder(memory=memory)

    ids = [i for i in range(own + 1) if i != END]
    rows = [row for n in range(length + 1) for row in product(ids, repeat=n)]
    trees = [row for row in rows if form_of(grammar, [spelled[i] for i in row])]
    values = torch.tensor([[*row] + [END] * (length - len(row)) for row in trees])
    log_probs = programs.log_prob(values[:, None])[:, 0]
    assert log_probs.isfinite().all() and log_probs.exp().sum().item() == pytest.approx(1, abs=1e-5)
    found, scores = programs.beam_search(len(trees) + 1)
    assert torch.allclose(scores[:-1, 0], log_probs.sort(descending=True).values, atol=1e-4)
    assert scores[-1, 0] == -torch.inf
    assert {*map(tuple, programs.sample((300,))[:, 0].tolist())} <= {*map(tuple, values.tolist())}
    assert programs.log_prob(torch.full((1, length), END)) == -torch.inf
