"""``CRFLayer`` against enumeration, and against the layer that it replaces."""

import itertools

import pytest
import torch
from enumeration import gradients
from torch.func import functional_call, grad, vmap
from torch.testing import assert_close

from pyro_nlp.data import schemes
from pyro_nlp.networks import CRFLayer

MASK = [[0, 1, 0, 1, 1], [1, 1, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 0], [1, 0, 1, 0, 1]]


def layer_of(size=3, batch_first=True, **options):
    layer = CRFLayer(size, batch_first, **options).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def listed(layer, emissions):
    """Each tagging's log-probability, for one row with no gaps."""
    taggings = list(itertools.product(range(layer.num_tags), repeat=len(emissions)))
    scores = [
        sum(emissions[t, tag] for t, tag in enumerate(y))
        + sum(layer.transitions[pair] for pair in itertools.pairwise(y))
        + layer.start_transitions[y[0]]
        + layer.end_transitions[y[-1]]
        for y in taggings
    ]
    return dict(zip(taggings, torch.stack(scores).log_softmax(0), strict=True))


@pytest.mark.parametrize("scale", [1.0, 1e3])
@pytest.mark.parametrize("batch_first", [True, False])
def test_gaps_are_skipped_whatever_they_hold(batch_first, scale):
    layer, mask = layer_of(batch_first=batch_first), torch.tensor(MASK)
    layer.transitions.data *= scale
    emissions = torch.randn(5, 5, 3).double().masked_fill(mask[..., None] == 0, torch.nan)
    tags, real = torch.randint(3, (5, 5)).masked_fill(mask == 0, 99), mask.bool()
    inputs, weights = [emissions.requires_grad_(), *layer.parameters()], torch.randn(5)
    rows = {b: listed(layer, emissions[b, real[b]]) for b in (0, 1, 3, 4)}
    zero = emissions.new_zeros(())
    expected = torch.stack(
        [rows[b][tuple(tags[b, real[b]].tolist())] if b in rows else zero for b in range(5)]
    )

    def laid(x):
        return x if batch_first else x.transpose(0, 1)

    for given in (tags, mask), (tags, real), (tags.masked_fill(~real, -100),):
        found = layer(laid(emissions), *map(laid, given), reduction="none")
        assert_close(found, expected)
        assert_close(gradients(found, inputs, weights), gradients(expected, inputs, weights))
        assert_close(
            layer(laid(emissions), *map(laid, given), reduction="token_mean"), expected.sum() / 11
        )
    best = [list(max(rows[b], key=rows[b].get)) if b in rows else [] for b in range(5)]
    assert layer.decode(laid(emissions), laid(mask)) == best
    hot = torch.nn.functional.one_hot(tags * mask, 3) * mask[..., None]
    marginals = laid(layer.marginals(laid(emissions), laid(mask)))
    assert_close(marginals, hot - gradients(expected, [emissions])[0])


@pytest.mark.filterwarnings("ignore:where received a uint8")
@pytest.mark.parametrize("size", [5, 130])
@pytest.mark.parametrize("batch_first", [True, False])
def test_it_loads_a_checkpoint_of_pytorch_crf_and_gives_its_results(size, batch_first):
    torchcrf = pytest.importorskip("torchcrf")
    theirs, ours = torchcrf.CRF(size, batch_first), CRFLayer(size, batch_first)
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    mask = torch.arange(6) < torch.tensor([6, 1, 3, 6, 2, 5])[:, None]
    mask, tags = mask if batch_first else mask.T, torch.randint(size, (6, 6))
    emissions = torch.randn(6, 6, size, requires_grad=True)
    for reduction in "none", "sum", "mean", "token_mean":
        results = []
        for layer in ours, theirs:
            found = layer(emissions, tags, mask=mask, reduction=reduction)
            results.append([found, *gradients(found, [emissions, *layer.parameters()])])
        assert_close(*results, atol=2e-5, rtol=1e-5)
    assert ours.decode(emissions, mask) == theirs.decode(emissions, mask)
    assert ours.decode(emissions) == theirs.decode(emissions)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_loses_nothing(dtype):
    layer, tags = CRFLayer(3), torch.randint(3, (50, 2))
    emissions = (5 * torch.randn(50, 2, 3)).to(dtype).requires_grad_()
    with torch.autocast(emissions.device.type, dtype):
        found = layer(emissions, tags)
    assert_close(found, layer(emissions.float(), tags))
    assert gradients(found, [emissions])[0].dtype == dtype


@pytest.mark.parametrize("scheme", ["bio", "iob1", "iobes", "bilou", "bmes"])
def test_constraints_leave_just_the_taggings_that_a_scheme_writes(scheme):
    prefixes = {"iobes": "BIES", "bilou": "BILU", "bmes": "BMES"}.get(scheme, "BI")
    names = ["O", *(f"{prefix}-{kind}" for kind in "XY" for prefix in prefixes)]
    layer = layer_of(len(names), constraints=names, scheme="iob1" if scheme == "iob1" else None)
    assert set(layer.state_dict()) == {"start_transitions", "end_transitions", "transitions"}
    emissions, sound = torch.randn(1, 3, len(names)).double(), []
    for y in itertools.product(range(len(names)), repeat=3):
        tags = [names[number] for number in y]
        sound += [y] * (schemes.write_tags(schemes.find_spans(tags), 3, scheme) == tags)
    found = layer(emissions.expand(len(sound), -1, -1), torch.tensor(sound), reduction="none")
    free = listed(layer, emissions[0])
    assert_close(found, torch.stack([free[y] for y in sound]).log_softmax(0))
    assert layer.decode(emissions) == [list(sound[found.argmax()])]


def test_second_derivatives_and_each_examples_gradient():
    layer, mask = layer_of(), torch.tensor(MASK)
    emissions, tags = torch.randn(5, 5, 3).double().requires_grad_(), torch.randint(3, (5, 5))
    assert torch.autograd.gradgradcheck(lambda x: layer(x, tags, mask), [emissions], fast_mode=True)

    def loss(parameters, *row):
        return functional_call(layer, parameters, tuple(x[None] for x in row))

    found = vmap(grad(loss), (None, 0, 0, 0))(dict(layer.named_parameters()), emissions, tags, mask)
    for row, total in enumerate(layer(emissions, tags, mask, "none")):
        assert_close(found["transitions"][row], gradients(total, [layer.transitions])[0])


@pytest.mark.parametrize("names", [{"B-X": 1, "I-X": 2, "O": 0}, {2: "I-X", 0: "O", 1: "B-X"}])
def test_a_mapping_of_tags_is_read_by_its_numbers(names):
    emissions = torch.tensor([[[5.0, 0, 0], [0, 0, 9]]])
    assert CRFLayer(3, True, constraints=names).decode(emissions) == [[1, 2]]


@pytest.mark.parametrize("size", [2, 130])
def test_rows_with_no_position(size):
    layer, emissions = CRFLayer(size, True), torch.zeros(2, 0, size)
    assert layer(emissions, torch.zeros(2, 0).long(), reduction="none").tolist() == [0, 0]
    assert layer.decode(emissions) == [[], []] and layer.marginals(emissions).shape == (2, 0, size)
    pairs = CRFLayer(2, True, constraints=["B-X", "E-X"])
    assert pairs.decode(torch.zeros(2, 2, 2), torch.tensor([[0, 0], [1, 1]])) == [[], [0, 1]]


def call(tags, **options):
    tags = torch.tensor(tags)
    return CRFLayer(3, True, **options)(torch.zeros(*tags.shape, 3), tags)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: CRFLayer(0), "invalid number of tags"),
        (lambda: call([[0, 3]]), r"tags\[0, 1\] is not from 0 to 2"),
        (lambda: call([[0, -1]]), r"tags\[0, 1\] is not"),
        (lambda: call([[0.0]]), "whole numbers"),
        (lambda: call([[0, -100, 2]], constraints=["O", "B-X", "I-X"]), r"tags\[0, 2\] breaks"),
        (lambda: call([[0, 1]], constraints=["O", "B-X", "E-X"]), r"tags\[0, 1\] breaks"),
        (lambda: CRFLayer(2, constraints=["O"]), "name all 2"),
        (lambda: CRFLayer(2, constraints=["O", "NOUN"]), "'NOUN' marks no entity"),
        (lambda: CRFLayer(2, constraints=["O", "S-X"], scheme="bio"), "not in the scheme"),
        (lambda: CRFLayer(2, constraints=["O", "I-X"]), "scheme='iob1'"),
        (lambda: CRFLayer(2, constraints={"O", "B-X"}), "is a set"),
        (lambda: CRFLayer(2, constraints={1: "O", 2: "B-X"}), "numbered from 0"),
        (
            lambda: CRFLayer(1).decode(torch.zeros(1, 1, 1), torch.tensor([[-1e4]])),
            "neither 0 nor 1",
        ),
        (lambda: CRFLayer(2, constraints=torch.ones(2, 2).bool()), r"\[3, 3\]"),
        (lambda: CRFLayer(2).decode(torch.zeros(4, 1, 3)), "last dimension of emissions is 2"),
        (lambda: CRFLayer(2).decode(torch.zeros(4, 1, 2), torch.ones(1, 4)), "and mask must match"),
        (lambda: CRFLayer(1)(torch.zeros(1, 1, 1), torch.zeros(1, 1), None, "max"), "reduction"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
