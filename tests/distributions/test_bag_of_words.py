import pytest
import torch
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
    assert_close(bag.sample() / 10_000, probs.expand(2, 3), atol=0.02, rtol=0)
    assert bag.log_prob(bag.sample()).isfinite().all()


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="negative"):
        BagOfWords(torch.zeros(2), validate_args=True).log_prob(-torch.ones(1, 2).to_sparse())
