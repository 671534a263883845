"""Transition systems, beams, early updates and label bias."""

import itertools

import numpy as np
import pandas as pd
import planted
import pytest
import torch
from draws import assert_frequencies
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp.distributions import DependencyCRF
from pyro_nlp.networks.transitions.decisions import Decisions, DecisionScorer
from pyro_nlp.networks.transitions.machines import ArcStandard, Tagger

PARSER = ArcStandard(np.array([[True, False], [False, True]]))
TAGGER = Tagger(np.ones((3, 3), bool), 1, 1, 2)


def prefixes(machine, scores, length, width):
    """For each step, the raw and the locally normalised score of every legal prefix."""
    layers, states = [{(): (0.0, 0.0)}], {(): machine.start(np.array([length]), width)}
    for _ in range(machine.steps_per_word * length):
        layers.append({})
        for path, (raw, local) in layers[-2].items():
            own = scores(machine.view(states[path]))[0]
            for decision in own.isfinite().nonzero()[:, 0].tolist():
                states[*path, decision] = after = states[path].copy()
                machine.advance(after, np.array([decision]))
                layers[-1][*path, decision] = (
                    raw + own[decision],
                    local + own.log_softmax(0)[decision],
                )
    return layers[1:]


def setting(machine, lengths):
    scorer = DecisionScorer(machine, 4, 8, 0.0).double()
    for parameter in scorer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    scores = scorer(torch.randn(len(lengths), max(lengths), 4).double())
    layers = [
        prefixes(machine, lambda view, row=row: scores(np.array([row]), view), n, max(lengths))
        for row, n in enumerate(lengths)
    ]
    return scorer, scores, layers


def padded(paths, size):
    return torch.tensor([[*path, *[0] * (size - len(path))] for path in paths])


def test_the_parser_builds_every_projective_tree_and_nothing_else():
    paths = padded(setting(PARSER, [4])[2][0][-1], 8).numpy()
    heads, relations = PARSER.arcs(paths, np.full(len(paths), 4))
    trees = DependencyCRF(torch.zeros(4, 5), enumerable=True).enumerate_support().tolist()
    assert set(map(tuple, heads.tolist())) == set(map(tuple, trees))
    assert (relations == (heads > 0)).all()
    for tree in trees:
        path = PARSER.oracle(tree, [int(head > 0) for head in tree])
        assert path in paths.tolist() and PARSER.arcs(np.array([path]), np.array([4]))[
            0
        ].tolist() == [tree]


def test_the_parser_sees_the_stack_the_buffer_and_outermost_children():
    states = PARSER.start(np.array([8]), 8)
    for decision in 0, 0, 0, 2, 0, 2, 2, 0, 4, 0:  # 2 <- 3 <- 4, 1 <- 4, 4 -> 5; then shift 6
        PARSER.advance(states, np.array([decision]))
    words, labels, _ = (part[0].tolist() for part in PARSER.view(states))
    assert words == [6, 4, 0, 7, 8, 0, 0, 0, 1, 0, 5, 0, 3, 0, 0, 0, 0, 0, 0]
    assert labels == [2 * bool(word) for word in words[7:]]


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("machine", [PARSER, TAGGER])
def test_a_beam_that_holds_everything_is_exact(machine, local):
    _, scores, layers = setting(machine, [3, 2])
    crf = Decisions(machine, scores, torch.tensor([3, 2]), 9, local)
    (paths, shares), drawn = crf.beam_search(9), crf.sample([500 if local else 3000])
    for row, (*_, listed) in enumerate(layers):
        logs, order = (
            torch.stack([x[local] for x in listed.values()]).log_softmax(0).sort(descending=True)
        )
        values = padded(listed, paths.size(-1))[order]
        assert torch.equal(paths[: len(values), row], values)
        assert_close(shares[:, row].exp().sum(), logs.exp().sum())
        assert_close(shares[: len(values), row], logs)
        assert_close(crf.log_prob(paths)[: len(values), row], logs)
        assert_frequencies((drawn[:, row, None] == values).all(-1).sum(0), len(drawn), logs.exp())


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("machine", [PARSER, TAGGER])
def test_the_early_loss_is_that_of_the_step_where_gold_falls_out(machine, resume):
    scorer, scores, layers = setting(machine, [4, 3])
    crf, stops = Decisions(machine, scores, torch.tensor([4, 3]), 2, False), set()
    for golds in zip(layers[0][-1], itertools.cycle(layers[1][-1])):
        expected = []
        for gold, steps in zip(golds, layers, strict=True):
            beam, loss = [()], 0.0
            for number, layer in enumerate(steps, 1):
                options, prefix = [path for path in layer if path[:-1] in beam], gold[:number]
                beam = sorted(options, key=lambda path, layer=layer: -layer[path][0].item())[:2]
                if prefix not in beam or number == len(steps):
                    stops.add((prefix in beam, number == len(steps)))
                    rivals = torch.stack([layer[path][0] for path in {*beam, prefix}])
                    beam, loss = [prefix], loss + rivals.logsumexp(0) - layer[prefix][0]
                    if not resume:
                        break
            expected.append(loss)
        sides = crf.early_loss(padded(golds, crf.event_shape[0]), resume), torch.stack(expected)
        assert_close(*sides)
        weights = list(scorer.parameters())
        assert_close(*(torch.autograd.grad(x.sum(), weights, retain_graph=True) for x in sides))
    assert {(True, True), (False, False)} <= stops


@pytest.mark.parametrize("normalization", ["local", "global"])
def test_label_bias(normalization):
    """The second tag depends on the third word, which its decision cannot see."""
    frame = pd.DataFrame({"text": ["a b c", "a b e"], "tags": ["A B C", "A D E"]})
    options = planted.structures.OPTIONS["global-transition-tagger"] | {"epochs": 80, "rarity": 0}
    options |= {"lookahead": 0, "dropout": 0, "character_size": 0, "global_rate": 0.02}
    run = pyro_nlp.train(
        "global-transition-tagger", frame, normalization=normalization, quiet=True, **options
    )
    batch = run.batch(frame)
    total = run.model.decisions(batch).log_prob(batch.tags).exp().sum().item()
    assert 0.95 < total <= 1 + 1e-6 if normalization == "local" else total > 1.9
    assert (run.evaluate(frame)["accuracy"] == 1) == (normalization == "global")


def test_the_compressor_aligns_targets_and_reports_those_that_are_no_deletion():
    rows = [
        ("The mayor, the cook said, opened the bridge (again).", "The mayor opened the bridge."),
        ("Rain fell hard.", "It rained."),
    ]
    frame = pd.DataFrame(rows, columns=["source", "target"])
    run = pyro_nlp.train("global-transition-compressor", frame, epochs=30, rarity=0, quiet=True)
    assert run.batch(frame[:1]).tags.tolist() == [[1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1]]
    assert list(run.inspect()["screened"].values()) == [1]
    assert run.predict(frame).prediction[0] == rows[0][1]
