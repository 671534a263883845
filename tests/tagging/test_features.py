"""The CRF over shapes and affixes that stands beside the tagger's network."""

import random

import pandas as pd
import planted
import torch
from forcing import interrupted_at
from planted.structures import SMALL
from pyro import poutine
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp.catalogue.recipes.tagger.features import LinearScorer
from pyro_nlp.data import Text
from pyro_nlp.data.tagging.features import DISTANCES, commonest_features, features_of
from pyro_nlp.tasks import Sentences

ROWS = [["The", "IL-2", "gene", "is", "the", "gene"], ["IL-4"], ["No", "gene", "is"]]
NAMES = commonest_features(sum(ROWS, []), 1000)
TEXT = Text(torch.zeros(10).long(), torch.tensor([6, 1, 3]), 1, tokens=ROWS)


def train(data, **options):
    return pyro_nlp.train("tagger", data, **{"quiet": True, **SMALL, **options})


def counted():
    """``[B, N, features]``, by reading each token's neighbours one at a time."""
    counts = torch.zeros(3, 6, len(NAMES))
    for b, row in enumerate(ROWS):
        for t in range(len(row)):
            for n, step in enumerate(DISTANCES):
                for name in features_of(row[t + step])[n] if 0 <= t + step < len(row) else ():
                    if name in NAMES:
                        counts[b, t, NAMES.index(name)] += 1
    return counts


def test_an_emission_is_the_sum_of_its_features_weights():
    scorer = LinearScorer(NAMES, 3, (4, 4))
    weights = scorer.weights.data.normal_().clone().requires_grad_()
    found, expected = (
        scorer.scores(Sentences(TEXT, None))[0][TEXT.real],
        (counted() @ weights)[TEXT.real],
    )
    assert_close(found, expected)
    (found.square().sum() + expected.square().sum()).backward()
    assert_close(scorer.weights.grad.to_dense(), weights.grad)


def test_the_tagger_is_the_product_of_its_two_crfs():
    run = train(planted.entities(20), epochs=1, feature_share=0.25)
    frame, model = pd.DataFrame({"tokens": [["Bakoville", "fillera"]]}), run.model
    batch, numbers = run.batch(frame, labels=False), torch.arange(len(run._task.tags))
    taggings = torch.cartesian_prod(numbers, numbers)[:, None]
    network, linear = (
        model.network.chain(*scorer(batch), batch).log_prob(taggings).exp()
        for scorer in (model.network.scores, model.linear.scores)
    )
    product = (network**0.75 * linear**0.25).detach()
    tags = poutine.trace(model).get_trace(batch).nodes["tags"]["fn"]
    assert_close(tags.log_prob(taggings).exp(), product / product.sum())


def drugs(rows, seed):
    """Words that never recur, of which those with one ending are entities."""
    draw = random.Random(seed)
    endings = [draw.choices(["mab", "ing", "ous"], k=5) for _ in range(rows)]
    tokens = [["".join(draw.choices("cdfhklprt", k=6)) + x for x in row] for row in endings]
    tags = [["B-DRUG" if x == "mab" else "O" for x in row] for row in endings]
    return pd.DataFrame({"tokens": tokens, "tags": tags})


def test_they_find_new_words_that_the_network_cannot_spell(tmp_path):
    options = {"character_size": 0, "epochs": 8}
    train(drugs(60, 0), out=tmp_path, **options)
    assert pyro_nlp.load(tmp_path).evaluate(drugs(30, 1))["f1"] > 0.95
    assert train(drugs(60, 0), feature_share=0, **options).evaluate(drugs(30, 1))["f1"] < 0.6


def test_a_run_that_stops_among_their_passes_resumes_to_the_same_end(tmp_path, monkeypatch):
    frame = planted.entities(40)
    with interrupted_at(monkeypatch, "features", 1):
        assert train(frame, epochs=3, out=tmp_path).interrupted
    resumed = pyro_nlp.train("tagger", frame, out=tmp_path, resume=True, quiet=True)
    assert_close(resumed.model.state_dict(), train(frame, epochs=3).model.state_dict())


def test_a_small_corpus_is_all_trained_on():
    frame = planted.entities(200)
    assert "dev_f1" not in train(frame, epochs=1).history
    assert "dev_f1" in train(frame, epochs=1, feature_share=0).history
