"""The CRFs as sites in a user's program, under stock Pyro, against enumeration."""

from functools import partial

import pyro
import pyro.distributions as dist
import pytest
import torch
from draws import assert_frequencies, assert_near, assert_posterior
from enumeration import BY_NAME, gradients
from forcing import Force, mean_gradient
from pyro import poutine
from pyro.infer import MCMC, NUTS, Predictive, Trace_ELBO, TraceEnum_ELBO, TraceGraph_ELBO
from pyro.ops.provenance import get_provenance, track_provenance
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import LinearChainCRF
from pyro_nlp.inference import (
    ConstantBaseline,
    ImplicitMLE,
    KLControl,
    LeaveOneOut,
    ScoreFunction,
    StraightThrough,
    WithoutReplacement,
)

pytestmark = pytest.mark.large
KINDS = ["chain", "semi-markov", "unlabelled-tree", "projective", "non-projective-forest"]
MORE = ["siblings", "alignment", "ctc", "grammar", "recurrence"]


@pytest.fixture(params=KINDS + MORE)
def family(request):
    backend = request.node.callspec.params.get("backend")
    if request.param not in KINDS[::4] and backend in ("torch", "torch-struct"):
        pytest.skip("two kinds show that this back end works in Pyro")
    return BY_NAME[request.param]


class Toy:
    """structure ~ CRF, x ~ Normal(a feature of it), on a subsample of two rows from three."""

    def __init__(self, family, backend, infer=None):
        self.family, self.backend, self.infer = family, backend, infer or {}
        self.lengths = torch.tensor([2, 1, 3 if family.name in KINDS[2:] + MORE[:1] else 2])
        self.lengths[0] -= int(family.name == "alignment")  # It has many structures.
        self.rows, self.x = torch.tensor([2, 0]), torch.randn(3).double()
        self.prior, self.posterior = family.scores(3, 3), family.scores(3, 3)
        self.parameters = [table.requires_grad_() for table in self.prior + self.posterior]
        self.weights = torch.randn(family.listing(3, 3)[0].shape[1:]).double()

    def crf(self, tables, rows):
        options = {"backend": self.backend, "enumerable": True}
        return self.family.build([table[rows] for table in tables], self.lengths[rows], **options)

    def likelihood(self, value):
        return dist.Normal((value * self.weights).flatten(-self.weights.dim()).sum(-1), 1.0)

    def model(self, _=None):
        with pyro.plate("rows", 3, subsample=self.rows, dim=-1) as rows:
            value = pyro.sample("z", self.crf(self.prior, rows))
            pyro.sample("x", self.likelihood(value), obs=self.x[rows])

    def guide(self, _=None):
        with pyro.plate("rows", 3, subsample=self.rows, dim=-1) as rows:
            pyro.sample("z", self.crf(self.posterior, rows), infer=self.infer)

    def listed(self):
        """For each row in use: its values, log p(z), log q(z) and log p(x | z)."""
        p, q = (list(self.family.rows(t, self.lengths)) for t in (self.prior, self.posterior))
        for b in self.rows.tolist():
            values, fit = p[b][0], self.likelihood(p[b][0]).log_prob(self.x[b])
            yield values, p[b][1].log_softmax(0), q[b][1].log_softmax(0), fit

    def losses(self, weight=1.0):
        terms = [q.exp() @ (weight * (q - p) - fit) for _, p, q, fit in self.listed()]
        return 1.5 * torch.stack(terms)

    def draws(self):
        first, second = (values for values, *_ in self.listed())
        return [torch.stack([a, b]) for a in first for b in second]

    def flat_gradient(self, loss):
        return torch.cat([gradient.flatten() for gradient in gradients(loss, self.parameters)])


def stock_mean_gradient(elbo, model, guide, site, values, parameters):
    """Stock ELBOs call backward themselves, and only if a parameter is in the store."""
    total = 0.0
    for value in values:
        force = Force(site, value)
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)

        def forced(force=force):
            for index, parameter in enumerate(parameters):
                pyro.param(str(index), parameter)
            return force(guide)()

        elbo.loss_and_grads(model, forced)
        total = total + force.probability * torch.cat([p.grad.flatten() for p in parameters])
    return total


@pytest.mark.parametrize("kind", [Trace_ELBO, TraceGraph_ELBO])
def test_score_function_gradients_under_subsampling_mask_and_scale(family, backend, kind):
    toy, mask = Toy(family, backend), torch.tensor([True, family.name == "projective"])
    model, guide = (poutine.scale(poutine.mask(f, mask=mask), 0.3) for f in (toy.model, toy.guide))
    found = stock_mean_gradient(kind(), model, guide, "z", toy.draws(), toy.parameters)
    assert_close(found, toy.flat_gradient(0.3 * toy.losses() * mask))


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("particles", [1, 3])
def test_enumeration_in_the_guide(family, backend, expand, particles):
    toy = Toy(family, backend, {"enumerate": "parallel", "expand": expand})
    elbo = TraceEnum_ELBO(particles, max_plate_nesting=1, vectorize_particles=True)
    loss = elbo.differentiable_loss(toy.model, toy.guide)
    assert_close(loss, toy.losses().sum())
    assert_close(toy.flat_gradient(loss), toy.flat_gradient(toy.losses()))


def test_enumeration_in_the_model(family, backend):
    toy = Toy(family, backend)
    model = pyro.infer.config_enumerate(toy.model)
    loss = TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(model, lambda: None)
    expected = -1.5 * sum((p + fit).logsumexp(0) for _, p, _, fit in toy.listed())
    assert_close(loss, expected)
    assert_close(toy.flat_gradient(loss), toy.flat_gradient(expected))


def test_a_masked_row_adds_nothing_under_enumeration(family, backend):
    toy, mask, elbo = Toy(family, backend), torch.tensor([False, True]), TraceEnum_ELBO(1, 1)
    model = pyro.infer.config_enumerate(poutine.mask(toy.model, mask=mask))
    _, (_, p, _, fit) = toy.listed()
    assert_close(elbo.differentiable_loss(model, lambda: None), -1.5 * (p + fit).logsumexp(0))

    def wrong():
        with pyro.plate("rows", 2):
            pyro.sample("z", toy.crf(toy.prior, toy.rows).mask(mask))

    with pytest.raises(NotImplementedError, match="poutine.mask"):
        elbo.loss(pyro.infer.config_enumerate(wrong), lambda: None)


def test_some_rows_are_observed_and_the_rest_latent(family, backend):
    toy, seen = Toy(family, backend), torch.tensor([True, False])
    (values, p, _, fit), _ = toy.listed()
    partial = torch.stack([values[0], torch.full_like(values[0], -1)])

    def model():
        with pyro.plate("rows", 2):
            value = pyro.sample("z", toy.crf(toy.prior, toy.rows), obs=partial, obs_mask=seen)
            pyro.sample("x", toy.likelihood(value), obs=toy.x[toy.rows])

    def guide():
        with pyro.plate("rows", 2), poutine.mask(mask=~seen):
            pyro.sample("z_unobserved", toy.crf(toy.posterior, toy.rows))

    found = stock_mean_gradient(
        TraceGraph_ELBO(), model, guide, "z_unobserved", toy.draws(), toy.parameters
    )
    assert_close(found, toy.flat_gradient(toy.losses()[1] / 1.5 - p[0] - fit[0]))


def test_config_enumerate_passes_over_a_crf_that_did_not_opt_in(family):
    crf = family.build(family.scores(3))
    model = pyro.infer.config_enumerate(lambda: pyro.sample("z", crf))
    assert poutine.enum(model, first_available_dim=-1)().shape == crf.event_shape
    with pytest.raises(NotImplementedError, match="enumerable=True"):
        crf.enumerate_support()


@pytest.mark.parametrize("kind", [Trace_ELBO, TraceGraph_ELBO])
def test_vectorised_particles(family, backend, kind):
    toy = Toy(family, backend)
    loss = kind(4_000, max_plate_nesting=1, vectorize_particles=True).loss(toy.model, toy.guide)
    costs = [(q.exp(), 1.5 * (q - p - fit)) for _, p, q, fit in toy.listed()]
    variance = sum(chances @ (cost - chances @ cost).square() for chances, cost in costs)
    expected = toy.losses().sum()
    assert_near(loss, expected, (variance / 4_000).sqrt(), sharper_than=0.15 * expected)


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive(family, backend, parallel):
    toy = Toy(family, backend)
    count = 2_000 if parallel else 5
    drawn = Predictive(
        toy.model, guide=toy.guide, num_samples=count, parallel=parallel, return_sites=["z"]
    )()["z"]
    values, _, q, _ = next(toy.listed())
    assert_frequencies((drawn[:, 0, None] == values).flatten(2).all(-1).sum(0), count, q.exp())


@pytest.mark.parametrize("member", ["log_partition", "marginals", "entropy", "log_prob", "kl"])
def test_a_cost_that_passes_through_a_crf_reaches_the_site_behind_it(family, backend, member):
    tables, logit = family.scores(3), torch.tensor(0.3).double().requires_grad_()
    other = family.build(family.scores(3), backend=backend)

    def cost(switch):
        crf = family.build([*tables[:-1], tables[-1] * (1 + switch)], backend=backend)
        if member in ("log_partition", "marginals"):
            return getattr(crf, member).square().sum()
        costs = {"entropy": crf.entropy, "log_prob": lambda: crf.log_prob(other.mode)}
        return costs.get(member, lambda: kl_divergence(other, crf))()

    def model():
        pyro.factor("cost", cost(pyro.sample("switch", dist.Bernoulli(logits=logit.detach()))))

    def guide():
        pyro.sample("switch", dist.Bernoulli(logits=logit))

    values = torch.tensor([0.0, 1.0]).double()
    found = stock_mean_gradient(TraceGraph_ELBO(), model, guide, "switch", values, [logit])
    (expected,) = gradients(-logit.sigmoid() * (cost(1.0) - cost(0.0)), [logit])
    assert_close(found[0], expected)
    assert expected.abs() > 1e-4


def test_every_result_keeps_provenance(family, backend):
    *tables, last = family.scores(3)
    lengths = track_provenance(torch.tensor(3), frozenset({"n"}))
    crf = family.build(
        [*tables, track_provenance(last, frozenset({"z"}))], lengths, backend=backend
    )
    allowed = track_provenance(torch.ones(family.shapes(3)[0]).bool(), frozenset({"mask"}))
    soft = crf.relaxed(1.0)
    for result in (
        crf.sample(),
        crf.mode,
        *crf.top_k(2),
        soft.rsample(),
        soft.log_prob(crf.marginals),
    ):
        assert get_provenance(result) == {"z", "n"}
    assert get_provenance(crf.constrain(allowed).marginals) == {"z", "n", "mask"}


def test_a_relaxed_guide_learns_by_pathwise_gradients(family, backend):
    prior, tables = family.scores(3, 1, scale=0.0), family.scores(3, 1, scale=0.0)
    wanted = family.listing(3, 3)[1][0][-1]

    def model():
        with pyro.plate("rows", 1):
            parts = pyro.sample("z", family.build(prior, backend=backend).relaxed(0.5))
            pyro.sample("x", dist.Normal(parts, 0.2).to_event(wanted.dim()), obs=wanted)

    def guide():
        crf = family.build([pyro.param("first", tables[0]), *tables[1:]], backend=backend)
        with pyro.plate("rows", 1):
            pyro.sample("z", crf.relaxed(0.5))

    elbo = pyro.infer.TraceMeanField_ELBO(8, max_plate_nesting=1, vectorize_particles=True)
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.2}), elbo)
    for _ in range(30):
        svi.step()
    learnt = family.build([pyro.param("first"), *tables[1:]])
    assert learnt.log_prob(family.listing(3, 3)[0][-1]).exp() > 0.8


def test_sampled_transitions_with_vectorised_particles(backend):
    emissions, lengths = torch.randn(3, 4, 2).double(), torch.tensor([4, 1, 3])
    tags, loc = torch.randint(2, (3, 4)), torch.randn(2, 2).double().requires_grad_()

    def model():
        transitions = pyro.sample("transitions", dist.Normal(0 * loc.detach(), 1.0).to_event(2))
        with pyro.plate("rows", 3):
            chain = LinearChainCRF(emissions, transitions, lengths, backend=backend)
            pyro.sample("tags", chain, obs=tags)

    def guide():
        pyro.sample("transitions", dist.Delta(loc, event_dim=2))

    loss = Trace_ELBO(5, 1, vectorize_particles=True).differentiable_loss(model, guide)
    expected = -dist.Normal(0.0, 1.0).log_prob(loc).sum()
    tables = emissions, loc, torch.zeros(2), torch.zeros(2)
    for b, (values, totals, _) in enumerate(BY_NAME["stepwise-chain"].rows(tables, lengths)):
        expected = expected - totals.log_softmax(0)[(values == tags[b])[:, : lengths[b]].all(-1)][0]
    assert_close(gradients(loss, [loc]), gradients(expected, [loc]))


@pytest.mark.parametrize("name", ["chain", "non-projective"])
def test_nuts_finds_the_posterior_of_a_weight(name):
    family, lengths = BY_NAME[name], torch.randint(1, 4, [30])
    tables = family.scores(3, 30)
    seen = family.build(tables, lengths).sample()

    def model():
        weight = pyro.sample("weight", dist.Normal(torch.tensor(0.0).double(), 1.0))
        with pyro.plate("rows", 30):
            pyro.sample("seen", family.build([weight * t for t in tables], lengths), obs=seen)

    grid = torch.linspace(-2, 4, 300).double()
    log_posterior = -grid.square() / 2
    for b, (values, totals, _) in enumerate(family.rows(tables, lengths)):
        log_posterior += (grid[:, None] * totals).log_softmax(1)[:, (values == seen[b]).all(-1)][
            :, 0
        ]
    mcmc = MCMC(NUTS(model), num_samples=450, warmup_steps=40, disable_progbar=True)
    mcmc.run()
    assert_posterior(mcmc.get_samples()["weight"], grid, log_posterior.softmax(0))


def test_the_exact_kl_objective_is_unbiased(family, backend):
    weight = 0.2 if backend == "compiled" else 1.0
    toy, control = Toy(family, backend), KLControl(("z",), end=weight)
    objective = ScoreFunction({"z": ConstantBaseline()}, exact_kl=True, kl=[control])
    found = mean_gradient(objective, toy.model, toy.guide, None, "z", toy.draws(), toy.parameters)
    assert_close(found, (toy.losses(weight).sum(), toy.flat_gradient(toy.losses(weight))))


def test_the_exact_kl_objective_has_no_noise_but_the_reconstructions(family):
    toy = Toy(family, "auto")
    objective = ScoreFunction({"z": LeaveOneOut()}, samples=2, exact_kl=True)
    loss = objective(poutine.block(toy.model, hide=["x"]), toy.guide, None)
    expected = 1.5 * sum(q.exp() @ (q - p) for _, p, q, _ in toy.listed())
    assert_close((loss, toy.flat_gradient(loss)), (expected, toy.flat_gradient(expected)))


@pytest.mark.parametrize("prior_follows", [False, True])
def test_the_exact_kl_objective_keeps_the_entropy_when_the_kl_is_unknown(prior_follows):
    emissions = torch.randn(2, 2).double().requires_grad_()
    flat, values = torch.zeros(2, 2).double(), BY_NAME["stepwise-chain"].listing(2, 2)[0]

    def model(_):
        lean = pyro.sample("lean", dist.Normal(0.0, 1.0))
        other = dist.Categorical(logits=torch.tensor([[0.0, 1.0]] * 2)).to_event(1)
        pyro.sample("z", LinearChainCRF(lean * torch.eye(2), flat) if prior_follows else other)

    def guide(_):
        tags = pyro.sample("z", LinearChainCRF(emissions, flat))
        pyro.sample("lean", dist.Delta(tags[0].double()))

    exact, plain = (
        mean_gradient(ScoreFunction(exact_kl=on), model, guide, None, "z", values, [emissions])
        for on in (True, False)
    )
    assert_close(exact, plain)


@pytest.mark.parametrize("enumerated", [False, True])
def test_infer_discrete_refuses_a_latent_crf_but_not_an_observed_one(enumerated):
    toy = Toy(BY_NAME["projective"], "auto")
    model = pyro.infer.config_enumerate(toy.model) if enumerated else toy.model
    with pytest.raises(NotImplementedError, match="cannot find the posterior of a DependencyCRF"):
        pyro.infer.infer_discrete(model, first_available_dim=-2, temperature=0)()

    crf = toy.crf(toy.prior, 0)
    for wrapped in crf.mask(torch.tensor(True)), crf.expand([2]).to_event(1), crf.relaxed(1.0):
        with pytest.raises(NotImplementedError, match="infer_discrete cannot"):
            pyro.infer.infer_discrete(partial(pyro.sample, "z", wrapped), -2)()

    @pyro.infer.config_enumerate
    def mixture():
        which = pyro.sample("which", dist.Categorical(torch.ones(3)))
        chain = LinearChainCRF(9 * torch.eye(3)[which, None], torch.zeros(3, 3))
        pyro.sample("tags", chain, obs=torch.tensor([2]))
        return which

    assert pyro.infer.infer_discrete(mixture, first_available_dim=-1, temperature=0)() == 2


def test_distinct_samples_that_exhaust_the_support_give_the_exact_elbo(family):
    toy = Toy(family, "auto")
    count = max(len(values) for values, *_ in toy.listed()) + 1
    loss = WithoutReplacement("z", count)(toy.model, toy.guide, None)
    expected = toy.losses().sum()
    assert_close((loss, toy.flat_gradient(loss)), (expected, toy.flat_gradient(expected)))


@pytest.mark.parametrize("kind", ["marginals", "own mean", "implicit"])
def test_hard_structures_teach_a_guide_by_pathwise_gradients(family, kind):
    objective = {
        "marginals": StraightThrough("z"),
        "own mean": StraightThrough("z", lambda crf, _: crf.marginals),
        "implicit": ImplicitMLE(0.2),
    }[kind]
    prior, (first, *rest) = family.scores(3, scale=0.0), family.scores(3, scale=0.0)
    (*_, value), ((*_, wanted), *_) = family.listing(3, 3)

    def model(_):
        with pyro.plate("rows", 8):
            parts = pyro.sample("z", family.build(prior))
            pyro.sample("x", dist.Normal(parts, 0.2).to_event(wanted.dim()), obs=wanted)

    def guide(_):
        with pyro.plate("rows", 8):
            pyro.sample("z", family.build([first, *rest]))

    optimizer = torch.optim.Adam([first.requires_grad_()], 0.4)
    for _ in range(15):
        optimizer.zero_grad()
        objective(model, guide, None).backward()
        optimizer.step()
    assert family.build([first, *rest]).log_prob(value).exp() > 0.7
