"""PyTorch's own tools give the eager results."""

import pytest
import torch
from enumeration import BY_NAME, gradients
from torch.distributions import kl_divergence
from torch.func import grad, vmap
from torch.testing import assert_close

LENGTHS = torch.tensor([4, 1, 3])


def members(family, tables, lengths):
    crf = family.build(tables, lengths)
    other = family.build([2 * table for table in tables], lengths)
    sums = crf.log_partition, crf.marginals, crf.entropy(), kl_divergence(crf, other)
    return *sums, crf.mode, crf.log_prob(other.mode), crf.constrain(tables[0] > -2).log_partition


def test_vmap_over_rows_and_their_lengths(family):
    tables = family.scores(4, 3)
    found = vmap(lambda lengths, *rows: members(family, rows, lengths))(LENGTHS, *tables)
    assert_close(found, members(family, tables, LENGTHS))
    found = vmap(lambda n, *rows: family.build(rows, n).top_k(3), out_dims=1)(LENGTHS, *tables)
    assert_close(found, family.build(tables, LENGTHS).top_k(3))


def test_each_examples_gradient(family):
    tables = [table.requires_grad_() for table in family.scores(4, 3)]
    crf = family.build(tables, LENGTHS)
    values = crf.sample()

    def loss(rows, value, length):
        return family.build(rows, length).log_prob(value)

    found = vmap(grad(loss))(tuple(tables), values, LENGTHS)
    assert_close(found, gradients(crf.log_prob(values), tables))


def test_vmap_over_the_transitions_alone():
    family = BY_NAME["chain"]
    (emissions, _, *ends), stack = family.scores(4), torch.randn(5, 3, 3).double()
    found = vmap(lambda x: family.build([emissions, x[None], *ends]).marginals)(stack)
    assert_close(found, family.build([emissions, stack[:, None], *ends]).marginals)


def test_vmap_draws_apart_and_still_validates(family):
    tables = family.scores(4, scale=0.1)
    crf = family.build(tables)
    drawn = vmap(lambda _: crf.sample(), randomness="different")(torch.zeros(30))
    assert crf.support.check(drawn).all() and len(drawn.unique(dim=0)) > 3
    with pytest.raises(ValueError, match=r"lengths\[1\] is [56]"):
        vmap(lambda n: family.build(tables, n).log_partition)(torch.tensor([2, 5]))
    with pytest.raises(ValueError, match="NaN"):
        vmap(lambda x: family.build([tables[0] * x, *tables[1:]]).mode)(
            torch.tensor([1, torch.nan])
        )


def test_a_vectorised_jacobian(family):
    first, *rest = family.scores(4, 3)
    rest = [table[0] for table in rest]

    def totals(scores):
        return family.build([scores, *rest], LENGTHS).log_partition

    found = torch.autograd.functional.jacobian(totals, first, vectorize=True)
    assert_close(found.sum(0), family.exact([first, *rest], LENGTHS)[1])


@pytest.mark.filterwarnings("ignore:The .grad attribute", "ignore:.*torch.jit.script.*")
@pytest.mark.parametrize("name", ["chain", "non-projective"])
def test_a_compiled_function(name):
    family = BY_NAME[name]
    first, *rest = family.scores(4, 3)
    tables = [table.requires_grad_() for table in (first, *(table[0] for table in rest))]

    def loss(*tables):
        found = members(family, [table.tanh() for table in tables], LENGTHS)
        return sum(x.double().square().sum() for x in found)

    found, expected = torch.compile(loss, backend="aot_eager")(*tables), loss(*tables)
    assert_close([found, *gradients(found, tables)], [expected, *gradients(expected, tables)])
