"""What only grammars have. The common tests have the rest, on a grammar with one preterminal."""

import math

import pytest
import torch
import torch_struct
from draws import assert_frequencies
from enumeration import Grammar, gradients
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import PCFG, LowRankPCFG

FAMILY, LENGTHS = Grammar("two of each", 2, 2), torch.tensor([4, 2, 3])


def factors(scale=1.0, forbid=0.0, batch=()):
    shapes = (3, 4, 2), (*batch, 2, 3), (3, 4), (*batch, 3, 4), (2,)
    tables = [scale * torch.randn(shape).double() for shape in shapes]
    for table in tables[1:4]:
        table[torch.rand(table.shape) < forbid] = -math.inf
    tables[0][1, 2:] = math.nan
    return [table.requires_grad_() for table in tables]


def formed(terminals, head, left, right, root):
    terms = head[..., None, None] + (left[..., None] + right[..., None, :])[..., None, :, :, :]
    rules = terms.clamp(min=-1e300).logsumexp(-3)
    return terminals, rules.where(rules > -1e299, -math.inf), root


@pytest.mark.parametrize("kind", ["full", "low rank"])
@pytest.mark.parametrize("scale, forbid, batch", [(1, 0, ()), (1, 0.3, (3,)), (1e3, 0.2, ())])
def test_against_enumeration(kind, scale, forbid, batch):
    tables = factors(scale, forbid, batch)
    trees = PCFG(*formed(*tables), LENGTHS) if kind == "full" else LowRankPCFG(*tables, LENGTHS)
    listed = [torch.zeros(3, 4, 4, 4), *formed(*tables)]
    total, marginals, entropy = FAMILY.exact(listed, LENGTHS - 1)
    pairs = [(trees.log_partition, total), (trees.marginals, marginals)]
    pairs.append(((trees if kind == "full" else trees.dense()).entropy(), entropy))
    count, rows = 3_000, list(FAMILY.rows(listed, LENGTHS - 1))
    drawn = trees.sample([count])
    for b, (values, totals, _) in enumerate(rows):
        log_p, allowed = totals.log_softmax(0), totals.isfinite()
        pairs.append(
            (
                trees.log_prob(
                    values[allowed, None].where(torch.eye(3)[b, :, None, None, None] > 0, drawn[0])
                )[:, b],
                log_p[allowed],
            )
        )
        assert_close(trees.log_prob(trees.mode)[b], log_p.max())
        seen = (drawn[:, b].flatten(1) @ values.flatten(1).T == values[0].sum()).sum(0)
        assert_frequencies(seen, count, log_p.exp())
    for found, expected in pairs:
        weights = torch.randn_like(expected)
        assert_close(found, expected, atol=1e-6, rtol=1e-6)
        ours, theirs = (gradients(x, tables, weights) for x in (found, expected))
        assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*arg_constraints.*")
def test_against_torch_struct():
    tables = [torch.randn(s).requires_grad_() for s in ((2, 9, 5), (2, 3, 8, 8), (2, 3))]
    lengths = torch.tensor([9, 6])
    ours, theirs = PCFG(*tables, lengths), torch_struct.SentCFG(tuple(tables), lengths)
    assert_close(ours.log_partition, theirs.partition)
    assert_close(gradients(ours.log_partition, tables), gradients(theirs.partition, tables))
    assert_close(ours.log_prob(ours.mode), theirs.max - theirs.partition, atol=1e-4, rtol=0)


def test_a_normalised_grammar_gives_the_probability_of_a_long_sentence():
    """One nonterminal, whose children are each a word with probability 0.6."""
    n, sides = 150, torch.tensor([0.4, 0.6], dtype=torch.float64).log()
    trees = PCFG(torch.full((n, 1), -9.0), (sides[:, None] + sides)[None], torch.zeros(1))
    count = math.comb(2 * n - 2, n - 1) // n
    expected = math.log(count) + n * (math.log(0.6) - 9) + (n - 2) * math.log(0.4)
    assert trees.log_partition.item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("width", [1, 3])
def test_one_word_has_no_tree(width):
    tables = [x[:, :width] if x.dim() == 3 else x for x in factors()]
    for trees in PCFG(*formed(*tables), 1), LowRankPCFG(*tables, 1):
        assert (trees.log_partition == -math.inf).all() and not trees.marginals.any()
        assert not any(x.any() for x in gradients(trees.log_partition, tables))
        with pytest.raises(ValueError, match="allows no tree"):
            trees.sample()


def test_a_known_bracket():
    trees, allowed = LowRankPCFG(*factors(), LENGTHS), torch.ones(4, 4, 1, dtype=torch.bool)
    allowed[1, 2] = False
    without = (trees.constrain(allowed).log_partition - trees.log_partition).exp()
    assert_close(without, 1 - trees.marginals[:, 1, 2].sum(-1))


def test_a_large_low_rank_grammar_forms_no_rules(monkeypatch):
    monkeypatch.setenv("PYRO_NLP_MEMORY_GB", "0.2")
    shapes = (2, 6, 1000), (500, 10), (10, 1500), (10, 1500), (500,)
    trees = LowRankPCFG(*map(torch.randn, shapes))
    assert trees.marginals.sum().item() == pytest.approx(2 * 11)
    with pytest.raises(NotImplementedError, match="approximate_mode"):
        _ = trees.mode
    assert (trees.log_prob(trees.approximate_mode) > trees.log_prob(trees.sample())).all()
    with pytest.raises(MemoryError, match="1,125,000,000 rules"):
        trees.dense()
    for request in trees.entropy, lambda: trees.top_k(2), lambda: kl_divergence(trees, trees):
        with pytest.raises(NotImplementedError, match="dense"):
            request()


def test_the_approximate_mode_is_exact_at_rank_one():
    terminals, head, left, right, root = factors(3.0)
    trees = LowRankPCFG(terminals, head[:, :1], left[:1], right[:1], root, LENGTHS)
    assert_close(trees.log_prob(trees.approximate_mode), trees.log_prob(trees.mode))


def test_hard_and_distinct_draws_of_a_low_rank_grammar():
    tables = factors(1e4)
    trees = LowRankPCFG(*tables, LENGTHS)
    assert_close(trees.sample_without_replacement(3)[1], trees.dense().top_k(3)[1])
    trees = LowRankPCFG(*factors(), LENGTHS)
    for hard in trees.straight_through(), trees.implicit(1.0):
        drawn = hard.rsample()
        assert_close(hard.log_prob(drawn), trees.log_prob(drawn))
        assert gradients(hard.log_prob(drawn), [drawn])[0].isfinite().all()


def test_shapes_that_do_not_fit_are_named():
    z = torch.zeros
    with pytest.raises(ValueError, match=r"rules has shape \[2, 4, 4\]; pass \[..., 2, 5, 5\]"):
        PCFG(z(4, 3), z(2, 4, 4), z(2))
    with pytest.raises(ValueError, match=r"right has shape \[5, 7\]; pass \[..., 7, 5\]"):
        LowRankPCFG(z(4, 3), z(2, 7), z(7, 5), z(5, 7), z(2))
    with pytest.raises(ValueError, match=r"terminals\[0, 0\] is NaN"):
        PCFG(z(4, 3) / 0, z(2, 5, 5), z(2))
