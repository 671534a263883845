"""Linked documents, and what makes the two linkers themselves."""

import copy
import hashlib
import io
import json
import random
import tarfile
from pathlib import Path

import pandas as pd
import planted
import pytest
import torch
from draws import assert_mean
from pyro import poutine
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.linking.scoring import ranking_hinge, vote
from pyro_nlp.data.linking.mentions import read_pprforned
from pyro_nlp.networks.linking.entities import ContextAttention, LatentRelations

LINKERS = ["entity-linker", "latent-relation-linker"]


def train(name, data, **options):
    return pyro_nlp.train(
        name, data, **{"quiet": True, **planted.structures.OPTIONS[name], **options}
    )


def linked(rows, seed=0, size=3):
    """Ever new entities with equal priors. Only the gold ones link to each other."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        names = [[f"q{draw.getrandbits(40)}" for _ in range(3)] for _ in range(size)]
        gold = [own[0] for own in names]
        records.append(
            [
                {
                    "text": "it",
                    "entity": own[0],
                    "candidates": [{"entity": x, "links": gold * (x in gold)} for x in own],
                }
                for own in names
            ]
        )
    return pd.DataFrame({"mentions": records})


def hits(run, frame):
    rows = zip(run.predict(frame).prediction, frame.mentions, strict=True)
    return [x == m["entity"] for row in rows for x, m in zip(*row, strict=True)]


@pytest.mark.parametrize("name", LINKERS)
def test_links_are_learned_through_belief_propagation_whatever_the_candidates_order(name):
    run, unseen = train(name, linked(24), epochs=2, rounds=4, vector_share=0), linked(20, seed=1)
    assert run.evaluate(unseen)["f1"] > 0.95
    shuffled = copy.deepcopy(unseen.mentions.tolist())
    for mention in (mention for row in shuffled for mention in row):
        mention["candidates"].reverse()
        del mention["entity"]
    answers = (
        run.predict(x).drop(columns="mentions")
        for x in (unseen, pd.DataFrame({"mentions": shuffled}))
    )
    assert pd.DataFrame.equals(*answers)
    (slope,) = torch.autograd.grad(
        run.model.scores(run.batch(unseen)).sum(), run.model.pairs.coherence.links
    )
    assert slope[:, :3].abs().min() > 0


def test_a_vote_counts_expected_links_to_other_mentions_in_either_direction():
    def mention(*candidates):
        return {"text": "it", "candidates": [dict(zip(keys, x, strict=True)) for x in candidates]}

    keys, run = ("entity", "prior", "links"), train("entity-linker", linked(4), epochs=1)
    mentions = [
        mention(("a", 0.75, ["a", "b"]), ("b", 0.25, ["c", "d"])),
        mention(("c", 0.6, []), ("d", 0.4, ["b"])),
        mention(("b", 1.0, [])),
    ]
    for each in mentions:
        each["entity"] = each["candidates"][0]["entity"]
    votes, ranks = vote(run.batch(pd.DataFrame({"mentions": [mentions]})), 1)
    assert_close(votes[0, :2].expm1(), torch.tensor([[1.0, 1.0], [1.25, 1.25]]))
    assert (
        votes[0, 2, 0].expm1().item() == pytest.approx(1.75) and ranks[0, :, 0].tolist() == [0] * 3
    )


def test_the_local_model_cannot_use_links_and_gains_nothing_from_gold_being_first():
    run = train("entity-linker", linked(24), epochs=2, local=True)
    assert_mean(hits(run, linked(200, seed=1)), 1 / 3, sharper_than=0.11)


def test_attention_keeps_only_the_words_that_some_candidate_matches_best():
    attention, entities = ContextAttention(3, 2), torch.eye(3)
    words = torch.tensor([[0.1, 0, 0], [0, 2.0, 0], [0, 0, 9.0], [1.0, 0, 0], [0, 0, 0]])
    real, kept = torch.tensor([True, True, False]), torch.tensor([2.0, 1.0]).softmax(0)
    assert_close(
        attention.weights(entities, real, words), torch.tensor([0, kept[0], 0, kept[1], 0])
    )
    assert_close(attention(entities, real, words), torch.tensor([kept[1], 2 * kept[0], 0]))


def test_attention_finds_the_telling_word_in_planted_text():
    """One word in 60 is also in the gold title. No word or entity ever comes twice."""

    def documents(rows, seed):
        draw, records = random.Random(seed), []
        for _ in range(rows):
            *words, rival = (f"w{draw.getrandbits(40)}" for _ in range(61))
            gold = draw.choice(words)
            text = " ".join([*words[:30], "Java", *words[30:]])
            place = {"start": text.index("Java"), "end": text.index("Java") + 4}
            records.append((text, [{**place, "entity": gold, "candidates": [gold, rival]}]))
        return pd.DataFrame(records, columns=["text", "mentions"])

    options = {"local": True, "attended_words": 1, "embedding_size": 64, "epochs": 1}
    run, unseen = train("entity-linker", documents(8, 0), **options), documents(200, 1)
    assert run.evaluate(unseen)["f1"] > 0.95
    hidden = unseen.assign(
        text=[t.replace(m[0]["entity"], "x" * len(m[0]["entity"])) for t, m in unseen.values]
    )
    assert_mean(hits(run, hidden), 0.5, sharper_than=0.2)


def test_the_space_is_frozen_once_it_is_trained():
    frame = planted.structures.ambiguous_names(12)
    short, long = (
        train("entity-linker", frame, vector_epochs=1, epochs=n, average=0) for n in (1, 2)
    )
    assert short.model.space.learned.weight.any()
    assert torch.equal(short.model.space.learned.weight, long.model.space.learned.weight)
    assert not torch.equal(short.model.attention.score, long.model.attention.score)


def test_the_two_normalisations():
    others, sides = ~torch.eye(4, dtype=torch.bool)[None], torch.randn(1, 4, 3, 8)
    weights, spare = LatentRelations(8, 3, False, 0.0).weights(others, sides)
    assert spare is None
    assert_close(3 * weights.sum(-1), others.float())
    weights, spare = LatentRelations(8, 3, True, 0.0).weights(others, sides)
    assert_close(3 * (weights.sum(2) + spare), torch.ones(1, 4, 3))
    assert spare.min() > 0 and not weights[~others].any()


def test_the_hinge_counts_each_rival_of_each_linked_mention():
    frame = linked(1)
    frame.mentions[0][1]["entity"] = None
    run = train("entity-linker", frame, local=True, epochs=1)
    batch = run.batch(frame)
    site, scores = (
        poutine.trace(run.model).get_trace(batch).nodes["entities"],
        run.model.scores(batch)[0],
    )
    gold = batch.entities[0].tolist()
    expected = sum(
        (1 + scores[i, c] - scores[i, gold[i]]).relu()
        for i in (0, 2)
        for c in range(3)
        if c != gold[i]
    )
    assert gold[1] == -1 and expected > 0
    assert_close(ranking_hinge(site["fn"], site["value"])[0], expected)


def test_pruning_long_documents_and_mentions_with_nothing_to_choose():
    run = train("entity-linker", linked(8), epochs=1, by_prior=1, by_context=1, max_mentions=4)
    mentions = linked(1, size=9).mentions[0]
    for mention in mentions:
        mention["candidates"] = [c | {"prior": n} for n, c in enumerate(mention["candidates"])]
    mentions[4]["candidates"] = []
    frame = pd.DataFrame({"mentions": [mentions, []]})
    long, empty = run.predict(frame).itertuples()
    assert len(run.batch(frame)) == 4 and empty.prediction == [] and long.prediction.pop(4) is None
    assert all(
        len(x) == 2 and x[0] == m["candidates"][2]["entity"]
        for x, m in zip(long.shortlist, mentions, strict=True)
        if x
    )
    figures, right = run.evaluate(frame), sum(m["entity"] in long.prediction for m in mentions)
    assert (figures["precision"], figures["recall"]) == (right / 8, right / 9)
    assert figures["candidate_recall"] == 8 / 9 and figures["prior_accuracy"] == 0


def test_entity_vectors_come_from_a_file_and_stay_with_the_run(command):
    frame = planted.structures.ambiguous_names(8)
    frame.to_json("a.jsonl", orient="records", lines=True)
    Path("e.vec").write_text("3 2\nENTITY/Java_island 3 4\nrice 1 1\nENTITY/Unseen 0 2\n")
    command(
        "train entity-linker --train a.jsonl --entity-vectors e.vec --epochs 1 --out run --quiet"
    )
    Path("e.vec").unlink()
    run = pyro_nlp.load("run")
    batch = run.batch(
        pd.DataFrame({"mentions": [[{"text": "x", "candidates": ["Unseen", "Java_island"]}]]})
    )
    entities = run.model.space(batch.keys, batch.titles, batch.numbers)[1]
    assert_close(entities[batch.candidates[0, 0]], torch.tensor([[0.6, 0.8], [0, 1]]))
    command("predict run a.jsonl --output b.jsonl")
    row = json.loads(Path("b.jsonl").read_text().splitlines()[0])
    assert row["text"] == frame.text[0] and len(row["prediction"]) == len(row["mentions"])
    for content, message in ("Java_island 1 2\nb 1", "line 2"), ("other 1 2", "no candidate"):
        Path("e.vec").write_text(content)
        with pytest.raises(InputError, match=message):
            train("entity-linker", frame, entity_vectors="e.vec")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"end": 99}, "which has 4"),
        ({"text": "Jav"}, "its characters are 'Java'"),
        ({"candidates": None}, 'list of "candidates"'),
        ({"candidates": ["a", "a"]}, "twice"),
        ({"candidates": [{"entity": "a", "prior": -1}]}, "is -1"),
        ({"candidates": [{"entity": "a", "prior": 1}, "b"]}, "of b is None"),
    ],
)
def test_a_bad_mention_is_named(tmp_path, change, message):
    good = {"start": 0, "end": 4, "entity": "a", "candidates": ["a"]}
    rows = [{"text": "Java", "mentions": x} for x in ([good], [good, good | change])]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match=f"line 2, mention 2.*{message}"):
        train("entity-linker", tmp_path / "a.jsonl")


def test_pprforned_is_shuffled_and_checked(tmp_path):
    lines = ["ENTITY\ttext:A: b\turl:http://example.org/wiki/P0"]
    lines += [
        f"CANDIDATE\tid:{n}\tinCount:{n}\tlinks:1;77\turl:http://example.org/wiki/P{n}\t"
        for n in range(9)
    ]
    content = "\n".join(lines).encode()
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("top/AIDA_candidates/PART_1_1000/1")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    digest = hashlib.sha256(content).hexdigest()
    ((mention,),) = (
        x["mentions"] for x in read_pprforned(tmp_path / "a.tar.gz", range(1, 2), digest)
    )
    assert (mention["text"], mention["entity"]) == ("A: b", "P0")
    priors = [candidate["prior"] for candidate in mention["candidates"]]
    assert priors != sorted(priors) == list(range(9)) and mention["candidates"][0]["links"] == [
        "P1"
    ]
    with pytest.raises(InputError, match="checksum"):
        read_pprforned(tmp_path / "a.tar.gz", range(1, 2), "0")


def test_the_linker_learns_on_documents_that_its_vectors_never_saw():
    run = train("entity-linker", linked(4), epochs=1)
    examples = run._examples(run._table(linked(20), "train"), True)
    first, second = run._entry.schedule(run._system, examples, []).phases
    sides = [{id(e) for e in phase.streams[0].examples} for phase in (first, second)]
    assert list(map(len, sides)) == [15, 5] and sides[0].isdisjoint(sides[1])
