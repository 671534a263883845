"""The translators: their objectives against sums by hand, their decoding and their alignments."""

import itertools
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from draws import assert_mean, interval
from forcing import Force, mean_gradient
from planted.attention import OPTIONS, bitext
from pyro import poutine
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue import System
from pyro_nlp.catalogue.attention import structured_attention_translation as segmenting
from pyro_nlp.catalogue.attention import variational_attention as entry
from pyro_nlp.data import Table, Vocabulary
from pyro_nlp.data.attention.alignments import error_rate, read_links
from pyro_nlp.data.tokenizer import joined_tokens, spelled_out
from pyro_nlp.inference import ScoreFunction
from pyro_nlp.networks.outputs import ClusteredSoftmax, Words
from pyro_nlp.tasks import Example, Translation

NAME = "variational-attention"


def untrained(estimator, pairs=(("a b c", "x y"), ("b", "y x y")), entry=entry):
    options = {"latent": True} if estimator == "latent" else {"estimator": estimator}
    config = entry.Config(embedding_size=8, hidden_size=8, min_count=1, **options)
    examples = Translation.parse(
        config, Table(pd.DataFrame(pairs, columns=["source", "target"])), True
    )
    task = Translation.fit(config, examples)
    model, guide = (part.eval() for part in entry.build(config, task))
    return System(config, task, model, guide), task.collate(task.encode(examples))


def tables(system, batch):
    """log p(z) and log p(y | z), each [W, N], from the model's trace at one position at a time."""
    columns = []
    for position in range(batch.text.real.size(1)):
        held = {"alignment": torch.full_like(batch.target.flat, position)}
        trace = poutine.trace(poutine.condition(system.model, held)).get_trace(batch)
        trace.compute_log_prob()
        columns.append(torch.stack([trace.nodes[x]["log_prob"] for x in ("alignment", "target")]))
    return torch.stack(columns, -1)


def parameters(system):
    return list(torch.nn.ModuleList(system[2:]).parameters())


def gradient(loss, system):
    parts = torch.autograd.grad(loss, parameters(system), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def negative_bound(system, batch):
    (prior, fit), q = tables(system, batch), system.guide.posterior(batch)
    return (q.probs * (q.logits - prior - fit)).sum()


@torch.no_grad()
def test_a_latent_selection_is_summed_out_of_the_perplexity():
    system, batch = untrained("latent", [("a b", "x y")], segmenting)
    system.model.translator.values.weight *= 20  # The selection then matters.
    terms = []
    for selection in itertools.product([0, 1], repeat=batch.text.real.size(1)):
        held = {"selection": torch.tensor(selection).expand(len(batch.target.flat), -1)}
        trace = poutine.trace(poutine.condition(system.model, held)).get_trace(batch)
        trace.compute_log_prob()
        terms.append(trace.nodes["selection"]["log_prob"] + trace.nodes["target"]["log_prob"])
    exact = torch.stack(terms).logsumexp(0)
    ratios = torch.stack([system.model.read(batch)[0] - exact for _ in range(80)]).exp()
    assert_mean(ratios, 1, sharper_than=0.1)
    system.model.latent = False
    (low, high), soft = interval(ratios), (system.model.read(batch)[0] - exact).exp()
    assert ((soft < low) | (soft > high)).any()


@pytest.mark.parametrize("estimator", ["exact", "enumerate"])
def test_the_summed_objectives_are_exact(estimator):
    system, batch = untrained(estimator)
    marginal = -tables(system, batch).sum(0).logsumexp(-1).sum()
    expected = marginal if estimator == "exact" else negative_bound(system, batch)
    loss = entry.objective(system)(system.model, system.guide, batch)
    assert_close(loss, expected)
    assert_close(-system.model.read(batch)[0].sum(), marginal)
    assert_close(gradient(loss, system), gradient(expected, system), atol=1e-5, rtol=1e-4)


def test_the_sampled_gradient_is_unbiased_and_its_baseline_lowers_the_variance():
    system, batch = untrained("score", [("a b", "x")])
    values, exact = (
        list(map(torch.tensor, itertools.product(range(3), repeat=2))),
        negative_bound(system, batch),
    )
    objective, programs = entry.objective(system), system[2:]
    loss, found = mean_gradient(
        objective, *programs, batch, "alignment", values, parameters(system)
    )
    assert_close(loss, exact.detach())
    assert_close(found, gradient(exact, system), atol=1e-5, rtol=1e-4)

    def spread(objective):
        """The exact variance of the gradient for the guide's pull towards the diagonal."""
        chances, slopes = [], []
        for value in values:
            force = Force("alignment", value)
            loss = objective(system.model, force(system.guide), batch)
            parts = torch.autograd.grad(loss, system.guide.tension)
            chances.append(force.probability)
            slopes.append(parts[0].flatten())
        chances, slopes = torch.tensor(chances), torch.stack(slopes)
        return (chances @ (slopes - chances @ slopes).square()).sum()

    assert spread(objective) < 0.1 * spread(ScoreFunction(exact_kl=True))


def test_padding_is_never_attended_and_only_the_guide_sees_later_words():
    system, batch = untrained("enumerate")
    changed = replace(batch, target=system.task.ended([[2, 2], [3, 2, 3]]))
    priors = [system.model.read(x)[1]["prior"] for x in (batch, changed)]
    guides = [system.guide.posterior(x).probs for x in (batch, changed)]
    assert not priors[0][3:, 2:].any() and not guides[0][3:, 2:].any()
    assert torch.equal(priors[0][0], priors[1][0]) and not torch.equal(guides[0][0], guides[1][0])


@pytest.mark.parametrize("estimator", ["exact", "soft"])
def test_the_beam_scores_translations_as_the_model_does(estimator):
    system, batch = untrained(estimator)
    system.model.translator.output.bias.data[1] += 2  # so that none runs to the limit
    translations = system.model.translations(batch)
    found, log_probs = translations.beam_search(3)
    assert_close(translations.log_prob(found), log_probs)
    target = system.task.ended(ids[ids != 1].tolist() for ids in found[2])
    terms = system.model.read(replace(batch, target=target))[0].split(target.lengths.tolist())
    assert_close(torch.stack([x.sum() for x in terms]), log_probs[2])


def test_the_bonus_pays_for_no_more_words_than_each_row_is_given():
    system, batch = untrained("soft")
    system.model.translator.output.bias.data[1] += 5  # The end is the likeliest symbol.
    translations = system.model.translations(batch)
    found, log_probs = translations.beam_search(3, 20.0, rewarded=torch.tensor([2, 5]))
    assert (found[0] != 1).sum(-1).tolist() == [2, 5]
    assert_close(translations.log_prob(found), log_probs)


def test_a_clustered_word_has_the_probability_of_its_row_in_the_whole_table():
    output = ClusteredSoftmax(16, Vocabulary({str(i): 1000 - i for i in range(700)}))
    words, ids = Words(output, torch.randn(2, 3, 16)), torch.tensor([5, 350, 701])
    assert_close(words.log_prob(ids), words.logits[:, range(3), ids])
    assert_close(words.logits.logsumexp(-1), torch.zeros(2, 3))


@pytest.fixture(scope="module")
def run():
    frame = bitext(180).drop(columns="links")
    return pyro_nlp.train(NAME, frame, batch_size=16, quiet=True, **OPTIONS[NAME])


def test_the_guide_finds_planted_links_and_predict_writes_them(run, command, tmp_path):
    unseen = bitext(30, seed=1)
    figures = run.evaluate(unseen)
    run.save("run")
    for side in "source", "target":
        (tmp_path / side).write_text("\n".join(unseen[side]) + "\n")
    command("predict run source,target --align guide --output links.txt")
    lines = (tmp_path / "links.txt").read_text().splitlines()
    gold = [read_links(row.links, row.source, row.target, "") for row in unseen.itertuples()]
    written = [{tuple(map(int, x.split("-"))) for x in line.split()} for line in lines]
    diagonal = [{(i, i) for i in range(len(source.split()))} for source in unseen.source]
    assert error_rate(gold, written) == pytest.approx(figures["guide_aer"])
    # With two verbs in all, any position's state can carry the verb. The nouns must be found.
    assert all(
        {(0, 0), (len(own.sure) - 2, len(own.sure) - 1)} <= x
        for own, x in zip(gold, written, strict=True)
    )
    assert figures["guide_aer"] < error_rate(gold, diagonal) - 0.3


def test_translations_keep_case_and_spacing_and_attention_is_labelled(run):
    frame = pd.DataFrame({"source": ["Fuchs der Reiher sieht"]})
    assert run.predict(frame).prediction.tolist() == ["fox sees the Heron."]
    (views,) = run.attention(frame)
    assert views.keys() == {"prior", "posterior", "guide"}
    assert list(views["prior"].index) == ["fox", "sees", "the", "Heron", ".", "</s>"]
    assert list(views["prior"].columns) == ["Fuchs", "der", "Reiher", "sieht", "</s>"]
    with pytest.raises(InputError, match="no column 'target'"):
        run.predict(frame, align="guide")


def test_a_model_without_a_guide_says_so():
    small = {**OPTIONS[NAME], "epochs": 1, "quiet": True}
    run = pyro_nlp.train(NAME, bitext(8), estimator="soft", **small)
    with pytest.raises(InputError, match="no guide to --align by.*prior"):
        run.predict(bitext(2), align="guide")


@pytest.mark.parametrize("text", ["Don't (ever) re-run it, O'Neill!", "猫が好き。 3.5 km", ""])
def test_joined_tokens_spell_their_text(text):
    assert spelled_out(joined_tokens(text)) == text


def test_the_alignment_error_of_a_case_worked_by_hand():
    gold = read_links("0-0 1-1 2?1", "a b c", "x y", "")
    assert error_rate([gold], [{(0, 0), (2, 1), (2, 0)}]) == pytest.approx(1 - (1 + 2) / (3 + 2))
    for text, message in ("0-2", "outside"), ("0:1", "no link"):
        with pytest.raises(InputError, match=f"line 4.*{message}"):
            read_links(text, "a b c", "x y", "line 4")


@pytest.mark.parametrize(
    "reference, predicted",
    [("我今天很想去公园", "我今天很想去公司"), ("きょうはあめです", "きょうはあめでし")],
)
def test_bleu_counts_characters_where_words_have_no_spaces(reference, predicted):
    task = pyro_nlp.load(
        Path(__file__).parents[1] / "saved_runs/format-1/variational-attention"
    )._task
    figures = task.measure([Example([], reference)], [{"prediction": predicted}])
    assert figures["bleu"] == pytest.approx((7 / 8 * 6 / 7 * 5 / 6 * 4 / 5) ** 0.25)
