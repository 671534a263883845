"""With the CPU as torch's default device, tensors and models on a GPU give the CPU's results."""

import os

import pytest
import torch
from enumeration import gradients
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp import distributions

DEVICE = os.environ.get("PYRO_NLP_DEVICE", "cuda" * torch.cuda.is_available())
pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def device():
    """It replaces the folder's fixture, which would change the default device."""
    torch.manual_seed(0)


def on_both(results, tables, backend="auto"):
    found = []
    for device, own in ("cpu", "auto"), (DEVICE, "auto" if backend == "compiled" else backend):
        moved = [table.to(device).requires_grad_() for table in map(torch.detach, tables)]
        values = results(own, *moved)
        assert {value.device.type for value in values} == {torch.device(device).type}
        total = sum(value[value.isfinite()].double().square().sum() for value in values)
        found.append([*values, *gradients(total, moved)])
    assert_close(*found, check_device=False)


def test_crfs(family, backend):
    def results(own, *tables):
        crf = family.build(tables, torch.tensor([4, 1, 3]), enumerable=True, backend=own)
        given, soft = crf.constrain(tables[0] > -1.5), crf.relaxed(0.5)
        drawn = crf.log_prob(crf.sample([5])), soft.log_prob(soft.rsample())
        sums = crf.log_partition, crf.marginals, crf.entropy(), given.marginals
        lists = *crf.top_k(3), crf.log_prob(crf.enumerate_support())
        return *sums, *lists, crf.mode, kl_divergence(given, crf), *(x.isfinite() for x in drawn)

    on_both(results, family.scores(4, 3), backend)


def test_the_other_distributions():
    def results(_, unary, pairs, arcs):
        graph = distributions.PairwiseCRF(unary, pairs, 3)
        trees = distributions.LabelledDependencyCRF(arcs, 3)
        found = [graph.marginals, graph.entropy(), graph.mode, *trees.labelled_mode]
        sphere = distributions.VonMisesFisher(unary, unary[:, 0].exp())
        for each in (
            graph,
            trees.labels(trees.sample()),
            sphere,
            distributions.LogisticNormalDirichlet(unary.exp()),
            distributions.RelaxedCategorical(0.5, unary),
            distributions.BagOfWords(unary),
        ):
            found.append(each.log_prob(each.sample()).isfinite())
        words = distributions.BagOfWords(unary).log_prob((unary > 0).double().to_sparse())
        uniform = distributions.HypersphericalUniform(3)
        return *found, words, kl_divergence(sphere, uniform), trees.labelled_marginals

    on_both(results, [torch.randn(shape).double() for shape in ((4, 3), (4, 4, 3, 3), (4, 5, 2))])
