"""Where a sentence model stops writing, and what keeps the editor quick over many sentences."""

import copy
import re
from dataclasses import replace

import planted
import pytest
import torch
from draws import assert_mean
from planted.texts import sentences
from tqdm import tqdm

import pyro_nlp
from pyro_nlp.catalogue.sentences import edit_figures
from pyro_nlp.data import Vocabulary
from pyro_nlp.data.sentences.neighbours import NeighbourIndex
from pyro_nlp.data.vocabulary import END
from pyro_nlp.networks import LSTMDecoder

TEXT = "my old uncle went home"
USES = {
    "predict": lambda run: run.predict([TEXT] * 3),
    "sample": lambda run: run.sample(3),
    "interpolate": lambda run: run.interpolate(TEXT, TEXT, 3),
    "edit": lambda run: run.edit(TEXT, 3),
    "analogy": lambda run: run.edit(TEXT, 3, like=(TEXT, TEXT)),
}


def train(name, **options):
    options = planted.texts.OPTIONS[name] | {"epochs": 1} | options
    return pyro_nlp.train(name, sentences(16), quiet=True, **options)


@pytest.mark.parametrize(
    "name, uses",
    [
        ("language-model", ["sample"]),
        ("vmf-vae", ["predict", "sample", "interpolate"]),
        ("dilated-vae", ["predict", "sample", "interpolate"]),
        ("prototype-editor", ["predict", "sample", "edit", "analogy"]),
    ],
)
def test_a_text_that_never_ends_is_marked_and_counted(name, uses, caplog):
    run = train(name, max_words=12, **{"copying": "none"} if "edit" in uses else {})
    bias = (run.model.editor if "edit" in uses else run.model).decoder.output.bias.data
    bias[END + 1] = 40  # It is sure of every word.
    for cut in True, False:
        bias[END] = -99 if cut else 99
        for use in uses:
            caplog.clear()
            found = USES[use](run)
            assert found.truncated.tolist() == [cut] * 3, use
            assert re.findall(r"(\d of \d) rows reached", caplog.text) == ["3 of 3"] * cut
            assert "confidence" not in found or found.confidence.iloc[0] == (not cut)


def test_imputation_gives_every_word_or_refuses(command):
    run = train("vmf-vae", max_words=5)
    assert len(run.impute("my _ uncle went _").split()) == 5
    with pytest.raises(pyro_nlp.InputError, match="at most 5 words"):
        run.impute("my _ uncle went _ home")
    run.save("r")
    assert "\t" not in command("sample r")


def test_a_search_for_the_best_alone_finds_the_same_one_in_fewer_steps():
    decoder, steps = LSTMDecoder(Vocabulary.fit("abcdef"), 4, 8, 30, 0.0), []
    decoder.output.weight.data *= 10
    decoder.output.register_forward_hook(lambda _, x, __: steps.append(len(x[0])))
    words, found = decoder(3 * torch.randn(200, 4)), []
    for best_only in False, True:
        steps.clear()
        values, log_probs = words.beam_search(3, best_only=best_only)
        found.append((values[0], log_probs[0], sum(steps)))
    torch.testing.assert_close(found[0][:2], found[1][:2])
    assert found[1][2] < found[0][2]


def test_a_text_that_no_hash_matches_still_gets_its_nearest_prototype():
    texts = [list(range(n, n + 20 + n // 100)) for n in range(0, 400, 50)]
    queries = [[text[0], *range(500, 560)] for text in texts]
    index = NeighbourIndex(texts, 600)
    assert not all(len(near) for near, _ in index.search(queries))
    assert index.nearest(queries) == list(range(8))


@pytest.fixture(scope="module")
def editor():
    return train("prototype-editor")


def test_a_sample_of_the_edits_estimates_the_figures_of_them_all(editor, monkeypatch):
    def edited(system, texts, *_):
        scored.append(len(texts))
        return torch.tensor([[-2.0 * len(x) - gap for x in texts] for gap in (1, 0)])

    monkeypatch.setattr(edit_figures, "_edited", edited)
    monkeypatch.setattr(edit_figures, "_of_edit_vectors", lambda *_: {})
    run, texts, scored = copy.copy(editor), sentences(40), []
    whole, found = run.evaluate(texts), []
    monkeypatch.setattr(edit_figures, "_MOST_EDITED", 10)
    for seed in range(200):
        run.config = replace(run.config, seed=seed)
        found.append(run.evaluate(texts))
    assert scored == [40] + [10] * 200 and whole["nll_sampling_error"] == 0
    assert {(x["examples"], x["edited_examples"]) for x in found} == {(40, 10)}
    assert whole["language_model_nll"] - whole["nll"] > 2
    for name in "elbo", "nll":
        assert_mean([x[name] for x in found], whole[name], sharper_than=0.5)
    # The spread within ten texts falls short of the corpus's by a known factor.
    excess = [(x["nll"] - whole["nll"]) ** 2 - x["nll_sampling_error"] ** 2 / 0.9 for x in found]
    assert_mean(excess, 0, sharper_than=torch.tensor([x["nll"] for x in found]).var())


def test_evaluation_shows_progress_on_standard_error_and_quiet_training_none(capsys, monkeypatch):
    def at_once(**options):
        return tqdm(**options | {"delay": 0})

    monkeypatch.setattr(edit_figures, "tqdm", at_once)
    run = train("prototype-editor")
    assert not capsys.readouterr().err
    run.evaluate(sentences(4))
    out, err = capsys.readouterr()
    assert not out and "language model: 100%" in err and "editor: 100%" in err
