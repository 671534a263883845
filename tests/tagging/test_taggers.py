"""What makes the partial, semi-Markov and autoencoding CRFs themselves."""

import itertools

import pandas as pd
import planted
import pytest
import torch
from enumeration import gradients
from forcing import interrupted_at
from planted.structures import SMALL
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.tagging import crf_autoencoder, partial_crf
from pyro_nlp.data import Table, Text, schemes
from pyro_nlp.inference import ExactEvidence, Pathwise
from pyro_nlp.networks.characters import final_states
from pyro_nlp.networks.layers import BiLSTM
from pyro_nlp.tasks import PartialOptions, PartialTagging

TAGS = ["O", *(f"{prefix}-{kind}" for kind in ("LOC", "PER") for prefix in "BIES")]
WORDS = ["Bado", "Kumo", "gonaville"]
TAGGINGS = torch.tensor(list(itertools.product(range(9), repeat=3)))[:, None]


def train(name, data, **options):
    return pyro_nlp.train(name, data, **{"quiet": True, "epochs": 1, **SMALL, **options})


def only(kind, rows, seed):
    frame = planted.entities(rows, seed)
    return frame.assign(tags=[[t if t[2:] == kind else "O" for t in x] for x in frame.tags])


def with_gradient(loss, run):
    return loss, torch.autograd.grad(loss, list(run.model.parameters()))


@pytest.mark.parametrize(
    "given, fits",
    [
        ("B-PER I-PER O", lambda found: [s for s in found if s[2] == "PER"] == [(0, 2, "PER")]),
        ("B-PER ? ?", lambda found: any(s[0] == 0 and s[2] == "PER" for s in found)),
        (
            "? I-PER O",
            lambda found: (
                any(s[0] < 2 == s[1] and s[2] == "PER" for s in found)
                and (2, 3, "PER") not in found
            ),
        ),
        ("O ? O", lambda found: set(found) <= {(1, 2, "LOC"), (1, 2, "PER")}),
    ],
)
def test_the_partial_loss_sums_over_the_taggings_that_fit(given, fits):
    run = train("partial-crf", planted.entities(16))
    batch = run.batch(pd.DataFrame({"tokens": [WORDS], "tags": [given]}))
    fitting = [fits(schemes.find_spans([TAGS[i] for i in x])) for x in TAGGINGS[:, 0].tolist()]
    logs = run.model.scorer(batch).log_prob(TAGGINGS[fitting])
    expected = -logs[logs > -torch.inf].logsumexp(0)
    found = ExactEvidence("tags", partial_crf.given_annotation)(run.model, run.guide, batch)
    assert_close(with_gradient(found, run), with_gradient(expected, run), atol=1e-5, rtol=1e-4)


def test_with_complete_annotation_it_is_the_plain_crf():
    frame = planted.entities(16)
    partial, plain = train("partial-crf", frame), train("lstm-crf", frame)
    plain.model.load_state_dict(partial.model.state_dict())
    objective = ExactEvidence("tags", partial_crf.given_annotation)
    found = objective(partial.model, partial.guide, partial.batch(frame))
    expected = Pathwise()(plain.model, plain.guide, plain.batch(frame))
    assert_close(with_gradient(found, partial), with_gradient(expected, plain), atol=1e-4, rtol=0)


def test_two_files_teach_both_types_where_pooling_them_does_not(command):
    for name, seed in ("LOC", 2), ("PER", 3):
        only(name, 90, seed).to_json(f"{name}.jsonl", orient="records", lines=True)
    sizes = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SMALL.items())
    command(f"train partial-crf --train LOC.jsonl --epochs 5 --train=PER.jsonl {sizes} --quiet")
    run, unseen = pyro_nlp.load("runs/partial-crf"), planted.entities(40, seed=1)
    assert run.evaluate(unseen)["f1"] > 0.95
    assert (
        run.evaluate(only("PER", 40, 1))["precision"] > 0.95
    )  # Its places are not held against it.
    pooled = train("partial-crf", "LOC.jsonl,PER.jsonl", epochs=5, pool=True)
    assert pooled.evaluate(unseen)["recall"] < 0.75
    with pytest.raises(SystemExit):
        command("train lstm-crf --train LOC.jsonl PER.jsonl")


def test_types_can_be_renamed_and_kinds_of_tag_cannot_be_mixed():
    run = train("partial-crf", [only("LOC", 8, 0), only("PER", 8, 0)], rename="LOC=PER")
    assert run.batch(only("LOC", 1, 0)).allowed.size(-1) == 5
    with pytest.raises(InputError, match="OLD=NEW"):
        train("partial-crf", only("LOC", 8, 0), rename="LOC")
    with pytest.raises(InputError, match="files of one kind"):
        train("partial-crf", [only("LOC", 8, 0), pd.DataFrame({"text": ["a b"], "tags": ["X Y"]})])
    with pytest.raises(InputError, match="use partial-crf"):
        train("lstm-crf", pd.DataFrame({"text": ["a b c"], "tags": ["B-X ? O"]}))


def test_partial_scores_leave_out_what_the_file_does_not_say():
    frame = pd.DataFrame({"text": ["a b c d e f g h"], "tags": ["B-X O B-X ? O O B-X O"]})
    examples = PartialTagging.parse(PartialOptions(), Table(frame), True)
    task = PartialTagging.fit(PartialOptions(), examples)
    figures = task.measure(
        examples, [{"prediction": ["B-X", "O", "B-X", "I-X", "B-Y", "B-X", "O", "B-X"]}]
    )
    # Gold has words 0 and 6. The guess 2-3 holds a ? and Y is not annotated, so 0, 5 and 7 count.
    assert (figures["precision"], figures["recall"], figures["accuracy"]) == (1 / 3, 1 / 2, 3 / 6)


def test_segment_confidences_match_enumeration():
    run = train("semi-markov-crf", planted.entities(48), epochs=4, max_segment=3)
    frame = pd.DataFrame({"tokens": [WORDS]})
    tagged = {tuple(schemes.find_spans([TAGS[i] for i in x])) for x in TAGGINGS[:, 0].tolist()}
    gold = pd.DataFrame({"tokens": [WORDS] * len(tagged)})
    gold["tags"] = [schemes.write_tags(found, 3, "bio") for found in tagged]
    batch = run.batch(gold)
    mass = run.guide.posterior(batch).log_prob(batch.segments).exp().tolist()
    assert sum(mass) == pytest.approx(1, abs=1e-5)
    row = run.predict(frame).iloc[0]
    assert row.prediction == gold.tags[mass.index(max(mass))] and "I-PER" in row.prediction
    for span in row.spans:
        key = span["start"], span["end"], span["label"]
        expected = sum(p for found, p in zip(tagged, mass, strict=True) if key in found)
        assert span["confidence"] == pytest.approx(expected, abs=1e-4)
    for t, tag in enumerate(row.prediction):
        expected = sum(p for tags, p in zip(gold.tags, mass, strict=True) if tags[t] == tag)
        assert row.confidence[t] == pytest.approx(expected, abs=1e-4)


def test_an_entity_longer_than_a_segment_is_left_out_and_reported(tmp_path):
    long = pd.DataFrame({"tokens": [WORDS], "tags": [["B-PER", "I-PER", "I-PER"]]})
    train(
        "semi-markov-crf", pd.concat([planted.entities(8), long]), max_segment=2, out=tmp_path / "r"
    )
    assert pyro_nlp.load(tmp_path / "r").inspect()["screened"] == {
        "training examples left out: an entity is longer than --max-segment 2": 1
    }
    with pytest.raises(InputError, match="use tagger"):
        train("semi-markov-crf", pd.DataFrame({"text": ["a b"], "tags": ["X Y"]}))


@pytest.mark.parametrize("em", ["mixed", "hard"])
def test_the_autoencoders_evidence_and_counts_match_enumeration(em):
    frame = planted.entities(24)
    run = train("crf-autoencoder", frame, labels=12, em=em, smoothing=0.2)
    untagged = pd.DataFrame({"tokens": [frame.tokens[0][:3]]})
    batch, theta = run.batch(untagged, labels=False), run.model.theta
    table = theta.scores(slice(None))
    assert_close(table.exp().sum(0), torch.ones(9))
    prior = run.model.scorer(batch).log_prob(TAGGINGS)[:, 0]
    legal = TAGGINGS[prior > -torch.inf, 0]
    joint = prior[prior > -torch.inf] + table[batch.forms.ids, legal].sum(-1)
    expected = -joint.max() if em == "hard" else -joint.logsumexp(0)
    found = ExactEvidence("tags", run.model.given_words, em == "hard")(run.model, run.guide, batch)
    assert_close(with_gradient(found, run), with_gradient(expected, run), atol=1e-5, rtol=1e-4)

    weights = (joint == joint.max()).float() if em == "hard" else joint.softmax(0).detach()
    counts = torch.zeros_like(table)
    counts.index_put_((batch.forms.ids.expand_as(legal), legal), weights[:, None], accumulate=True)
    examples = run._examples(Table(untagged), False)
    assert_close(crf_autoencoder.count_words(run._system, examples), counts, atol=1e-5, rtol=0)


def test_untagged_text_teaches_the_autoencoder_a_word_that_no_tagged_sentence_has():
    tagged = [
        (f"{cue} {w}{n}", f"C {tag}")
        for n in range(30)
        for cue, w, tag in (("the", "n", "N"), ("to", "v", "V"))
    ]
    tagged += [(f"or {w}{n}", f"C {w.upper()}") for n in range(30) for w in "nv"]
    frame = pd.DataFrame(tagged, columns=["text", "tags"])
    unseen = pd.DataFrame({"text": ["or cat", "or run"], "tags": ["C N", "C V"]})
    options = {"unlabeled": pd.DataFrame({"text": ["the cat", "to run"] * 20}), "epochs": 5}
    assert (
        train("crf-autoencoder", frame, character_size=0, **options).evaluate(unseen)["accuracy"]
        == 1
    )
    alone = train("crf-autoencoder", frame, character_size=0, ignore_unlabeled=True, **options)
    assert alone.evaluate(unseen)["accuracy"] == 0.75


def test_em_resumes_to_the_same_end(tmp_path, monkeypatch):
    frame, options = planted.entities(40), {"labels": 16, "out": tmp_path / "run"}
    whole = train("crf-autoencoder", frame, labels=16, epochs=2)
    with interrupted_at(monkeypatch, "em", 3):
        assert train("crf-autoencoder", frame, epochs=2, **options).interrupted
    resumed = train("crf-autoencoder", frame, epochs=2, resume=True, **options)
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_tagger_confidences_match_enumeration_over_legal_taggings():
    run = train("lstm-crf", planted.entities(48), epochs=6)
    frame = pd.DataFrame({"tokens": [["Bado", "Kumo", "gonaville"]]})
    names = ["O", *(f"{prefix}-{kind}" for kind in ("LOC", "PER") for prefix in "BIES")]
    values = list(itertools.product(range(9), repeat=3))
    chain = run.guide.posterior(run.batch(frame, labels=False))
    mass = {}
    for value, p in zip(values, chain.log_prob(torch.tensor(values)).exp().tolist(), strict=True):
        tags = [names[i] for i in value]
        found = tuple(schemes.find_spans(tags))
        assert (p > 0) == (schemes.write_tags(found, 3, "iobes") == tags)
        mass[found] = mass.get(found, 0) + p
    row = run.predict(frame).iloc[0]
    assert any(span["end"] - span["start"] > 1 for span in row.spans)
    for span in row.spans:
        key = span["start"], span["end"], span["label"]
        expected = sum(p for found, p in mass.items() if key in found)
        assert span["confidence"] == pytest.approx(expected, abs=1e-4)
    for t, tag in enumerate(row.prediction):
        expected = sum(
            p for found, p in mass.items() if schemes.write_tags(found, 3, "bio")[t] == tag
        )
        assert row.confidence[t] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("lengths", [[3, 1, 7, 3, 2, 7], [1], [4]])
def test_words_are_spelled_as_torchs_own_lstm_would(lengths):
    network, vectors = BiLSTM(3, 4).double(), torch.randn(9, 3).double().requires_grad_()
    words = Text.of([torch.randint(8, [n]).tolist() for n in lengths], 9)
    inputs, weights = [vectors, *network.parameters()], torch.randn(len(lengths), 8).double()
    results = final_states(network, vectors, words), network(vectors[words.ids], words.lengths)[1]
    assert_close(*([x, *gradients(x, inputs, weights)] for x in results))
    firsts = (gradients(x, inputs, weights, create_graph=True) for x in results)
    assert_close(*(gradients(sum(x.square().sum() for x in own), inputs) for own in firsts))
