"""Which candidates the priors rule out, and how that is told."""

import pandas as pd
import pytest

import pyro_nlp

TOWNS = [f"town{a}{b}{c}" for a in "abcdefghijk" for b in "abcdefghij" for c in "abcdefghij"]


def documents(priors, gold):
    """The text names the town, and so does the gold entity's title."""
    candidates = [{"entity": f"Mill_{x}", "prior": p} for x, p in zip(TOWNS, priors, strict=False)]
    rows = [
        (
            f"Mill near {TOWNS[n]}",
            [{"start": 0, "end": 4, "entity": f"Mill_{TOWNS[n]}", "candidates": candidates}],
        )
        for n in gold
    ]
    return pd.DataFrame(rows, columns=["text", "mentions"])


@pytest.fixture(scope="module", params=["entity-linker", "latent-relation-linker"])
def run(request):
    frame = documents(range(200, 140, -1), range(60))
    return pyro_nlp.train(request.param, frame, quiet=True, epochs=4, rounds=2, average=0)


def test_an_entity_is_found_however_far_down_flat_priors_rank_it(run, caplog):
    figures = run.evaluate(documents(range(900, 810, -1), range(60, 90)))
    assert figures["f1"] > 0.9 and figures["cut_by_prior"] == 0 and not caplog.text


@pytest.mark.parametrize(
    "priors, kept",
    [
        ([0.5**n for n in range(50)], 30),
        ([1000 - n / 1000 for n in range(150)], 149),  # The last holds 0.67%, the last two 1.3%.
        ([10**6] + [1] * 40 + [0] * 9, 41),
        (range(9000, 7900, -1), 1000),
        ([1] * 1100, 1100),
    ],
)
def test_the_default_cuts_only_a_negligible_tail_and_no_tie(run, priors, kept):
    assert run.batch(documents(priors, [0])).candidates.size(-1) == kept


def test_what_is_cut_is_counted_and_one_call_can_keep_more(run, caplog):
    frame = pd.concat([documents([0.5**n for n in range(40)], [0, 1, 35]), documents([2, 1], [0])])
    assert run.evaluate(frame)["cut_by_prior"] == 1 / 4
    assert "1 of 4 rows have a gold entity that" in caplog.text
    run.predict(frame)
    assert caplog.text.count("3 of 4 rows have candidates that") == 1
    caplog.clear()
    figures = run.evaluate(frame, max_candidates=40)
    assert figures["cut_by_prior"] == 0 and figures["shortlist_recall"] == 1 and not caplog.text


def test_training_counts_the_documents_that_lose_candidates(caplog):
    frame = documents(range(9, 0, -1), [0, 1, 2, 7, 8])
    run = pyro_nlp.train("entity-linker", frame, quiet=True, epochs=1, max_candidates=5)
    counts = {"gold entity" in note: n for note, n in run.inspect()["screened"].items()}
    assert counts == {True: 2, False: 3} and "2 of 5 training examples changed" in caplog.text
