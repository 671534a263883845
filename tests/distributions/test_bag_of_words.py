import pyro
import pyro.distributions as dist
import pytest
import torch
from draws import assert_frequencies
from pyro.infer import Trace_ELBO, TraceGraph_ELBO
from torch.testing import assert_close

from pyro_nlp.distributions import BagOfWords


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3), (2, 1)])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("sparse", [False, True])
def test_log_prob_sums_over_tokens(shape, rows, sparse):
    logits = torch.randn(*shape, 4)
    counts = torch.tensor([[2.0, 0, 1, 0], [0, 0, 0, 0], [0, 5, 0, 1]])[:rows]
    found = BagOfWords(logits).log_prob(counts.to_sparse() if sparse else counts)
    assert_close(found, (logits.log_softmax(-1) * counts).sum(-1))


def test_samples_follow_the_logits():
    probs = torch.tensor([0.7, 0.3, 0.0])
    bag = BagOfWords(probs.log(), total_count=10_000).expand([2])
    for counts in bag.sample():
        assert_frequencies(counts, 10_000, probs)
    assert bag.log_prob(bag.sample()).isfinite().all()


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="negative"):
        BagOfWords(torch.zeros(2), validate_args=True).log_prob(-torch.ones(1, 2).to_sparse())


def test_any_sparse_layout_with_stored_zeros_and_half_precision():
    logits = torch.tensor([0.0, 1.0, -torch.inf]).bfloat16().requires_grad_()
    cells, counts = torch.tensor([[0, 0, 1, 1], [0, 2, 1, 1]]), torch.tensor([3.0, 0, 500, 1])
    value = torch.sparse_coo_tensor(cells, counts, (2, 3), check_invariants=True)
    expected = torch.tensor([3, 501]) * torch.tensor([0.0, 1.0]).log_softmax(0)
    for layout in value, value.to_sparse_csr():
        assert_close(BagOfWords(logits).log_prob(layout), expected)
    assert torch.autograd.grad(BagOfWords(logits).log_prob(value).sum(), logits)[0].isfinite().all()


def test_bad_logits_are_refused():
    with pytest.raises(ValueError, match=r"logits\[1\] holds NaN"):
        BagOfWords(torch.tensor([[0.0, 0.0], [0.0, torch.nan]]))


def test_sparse_counts_as_an_observed_site():
    counts, loc = torch.tensor([[2.0, 0, 1], [0, 4, 0]]), torch.randn(2, 3)

    def model(value):
        with pyro.plate("documents", 10, subsample=torch.arange(2)):
            logits = pyro.sample("logits", dist.Normal(loc, 1.0).to_event(1))
            pyro.sample("words", BagOfWords(logits), obs=value)

    def guide(value):
        with pyro.plate("documents", 10, subsample=torch.arange(2)):
            pyro.sample("logits", dist.Delta(loc, event_dim=1))

    for kind in Trace_ELBO, TraceGraph_ELBO:
        elbo = kind(3, max_plate_nesting=1, vectorize_particles=True)
        assert elbo.loss(model, guide, counts.to_sparse()) == elbo.loss(model, guide, counts)


def test_many_bags_under_each_of_several_classes():
    torch.manual_seed(0)
    logits, counts = torch.randn(2, 3, 1, 6), torch.rand(9, 6) * (torch.rand(9, 6) < 0.6)
    logits[0, 0, 0, 2], counts[4] = -torch.inf, 0
    bags = BagOfWords(logits)
    torch.testing.assert_close(bags.log_prob(counts.to_sparse()), bags.log_prob(counts))
