"""Penn brackets, their scorer, and the two constituency parsers."""

import random
from pathlib import Path

import pandas as pd
import planted
import pytest
import torch
from draws import assert_counts
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.parsing.factored_encoder import FactoredLayer
from pyro_nlp.data import Text
from pyro_nlp.data.parsing.brackets import Tree, parse_tree, read_trees, tree_parts, write_tree
from pyro_nlp.distributions.anchored import cell
from pyro_nlp.tasks import Parsed
from pyro_nlp.tasks.parsing.constituency import bracket_scores

PARSERS = ["anchored-crf-parser", "span-parser"]
MESSY = """*x* a header *x*
( (S (NP-SBJ-1 (NNS Herons))
     (VP (VBD were)
         (VP (VBN seen) (NP (-NONE- *-1))
             (PP-LOC=2 (-LRB- -LRB-) (IN at) (NP (CD 5\u00a0am)) (-RRB- -RRB-))))
     (. .)) )

(TOP (FRAG (S (NP (-NONE- *)) (VP (VB Look))))) (NP (NN fox))
"""


def train(name, data, **options):
    options = {"quiet": True, **planted.structures.OPTIONS[name], "epochs": 1, **options}
    return pyro_nlp.train(name, data, **options)


def random_tree(draw, size):
    if size == 1 and draw.random() < 0.6:
        return f"({draw.choice('xy')} w{draw.randint(0, 3)})"
    cuts = [0, *sorted(draw.sample(range(1, size), draw.randint(0, min(3, size - 1)))), size]
    children = (random_tree(draw, b - a) for a, b in zip(cuts, cuts[1:], strict=False))
    return f"({draw.choice('AB')} {' '.join(children)})"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_traces_function_tags_and_wrappers_are_dropped(tmp_path, newline):
    (tmp_path / "a.mrg").write_text(MESSY, newline=newline)
    table = next(tree_parts(tmp_path))
    first, second, third = (parse_tree(text, "") for text in table.frame.tree)
    assert first.tokens == ["Herons", "were", "seen", "-LRB-", "at", "5\u00a0am", "-RRB-", "."]
    spans = (0, 8, "S"), (0, 1, "NP"), (1, 7, "VP"), (2, 7, "VP"), (3, 7, "PP"), (5, 6, "NP")
    assert tuple(first.brackets) == spans and first.tags[3] == "-LRB-"
    assert write_tree(second) == "(TOP (FRAG (S (VP (VB Look)))))"
    assert write_tree(third) == "(NP (NN fox))" and table.where(2).endswith("a.mrg, line 8")


@pytest.mark.parametrize(
    "text, message",
    [
        ("(S (A a))\n\n(S (A a)\n(S (A a))", "line 3: this tree is never closed"),
        ("(S (A a))\n(S (A a)))", "line 2: '\\)' is outside"),
        ("(S (A a))\n(S (A two words))", "line 2: 'two' is out of place"),
        ("(S " + "(A a)" * 1001 + ")", "line 1 has 1,001 tokens"),
    ],
)
def test_a_bad_tree_is_named(tmp_path, text, message):
    (tmp_path / "a.tree").write_text(text)
    with pytest.raises(InputError, match=message):
        train("span-parser", tmp_path / "a.tree")


def test_a_deep_tree_needs_no_recursion():
    text = "(A " * 5000 + "(x w)" + ")" * 5000
    assert write_tree(parse_tree(text, "")) == text


def test_bracket_scores_by_hand():
    gold = "(TOP (S (NP (NP (N a))) (, ,) (VP (V b) (PRT (R c)) (NP (N d))) (X (. .))))"
    guess = "( (S (NP (N a) (N ,)) (VP (V b) (ADVP (N c)) (PP (N d) (. .)))))"
    # Gold: S, NP twice, VP, PRT and NP; X holds only punctuation. Of five guesses, PP is wrong.
    figures = bracket_scores([parse_tree(gold, "")] * 2, [parse_tree(x, "") for x in (guess, gold)])
    expected = {"precision": 10 / 11, "recall": 10 / 12, "f1": 20 / 23, "exact_match": 0.5}
    assert figures == pytest.approx(expected | {"tag_accuracy": 7 / 8})


@pytest.mark.parametrize("name", PARSERS)
def test_any_training_tree_has_mass_and_decodes_to_itself(name):
    draw = random.Random(0)
    texts = [f"( {random_tree(draw, draw.randint(1, 7))})" for _ in range(40)]
    frame = pd.DataFrame({"tree": [*texts, "( (A (x w0)) (y w1))"]})
    run = train(name, frame)
    batch, examples = run.batch(frame), run._examples(pyro_nlp.data.Table(frame), True)
    crf = run.model.scorer(batch)
    assert (crf[0] if name == "span-parser" else crf).log_prob(batch.tree).isfinite().all()
    rows = run._task.decode(Parsed(batch.tree, batch.tags, batch.tree * 0.0), examples)
    assert [row["prediction"] for row in rows] == frame.tree.tolist()


@pytest.mark.parametrize("name", PARSERS)
def test_it_writes_trees_for_any_text_and_reads_no_tags(name, command):
    Path("train.mrg").write_text("\n".join(planted.structures.brackets(20).tree))
    train(name, "train.mrg", out="run")
    Path("new.txt").write_text("fox\nthe fox (a red one) sees a boat " + "and a boat " * 30 + "\n")
    command("predict run new.txt --output plain.mrg")
    command("predict run plain.mrg --output sure.mrg --confidence")
    plain, sure = (
        [parse_tree(x, "") for x in read_trees(Path(f)).frame.tree]
        for f in ("plain.mrg", "sure.mrg")
    )
    assert plain == sure and [len(tree.tokens) for tree in plain] == [1, 100]
    assert plain[1].tokens[2] == "-LRB-" and "-0." in Path("sure.mrg").read_text()
    retagged = [write_tree(Tree(t.tokens, ["X"] * len(t.tags), [], "")) for t in plain]
    answers = pyro_nlp.load("run").predict(pd.DataFrame({"tree": retagged}))
    assert answers.prediction.tolist() == Path("plain.mrg").read_text().splitlines()


@pytest.mark.parametrize("name", PARSERS)
def test_a_brackets_confidence_is_how_often_samples_have_it(name):
    run = (
        train(name, planted.structures.brackets(32), loss="likelihood")
        if name == "span-parser"
        else train(name, planted.structures.brackets(32))
    )
    frame = pd.DataFrame({"text": ["fox a sees of the old"]})
    crf = run.model.scorer(run.batch(frame, labels=False))
    drawn = (crf[0] if name == "span-parser" else crf).sample([2000])[:, 0]
    chains, found = [(), *run._task.code.chains], run.predict(frame).spans[0]
    assert min(span["confidence"] for span in found) < 0.9
    for span in found:
        labels = tuple(
            s["label"] for s in found if (s["start"], s["end"]) == (span["start"], span["end"])
        )
        hits = [
            chains[n] == labels for n in drawn[:, cell(span["start"], span["end"] - 1)].tolist()
        ]
        assert_counts(sum(hits), len(hits), span["confidence"])


def test_a_rules_score_depends_on_the_words_at_its_split():
    run = train("anchored-crf-parser", planted.structures.brackets(32))
    batch = run.batch(
        pd.DataFrame({"text": ["a a a a fox a a a a", "a a a a sees a a a a"]}), labels=False
    )
    _, spans, splits, *_ = run.model.scorer.tables(Text(batch.text.flat, batch.text.lengths, 0))
    assert_close(*spans[:, cell(0, 8)])
    assert (splits[0] - splits[1]).std(-1).gt(1e-4).nonzero()[:, 0].tolist() == [3, 4, 5, 6]


def test_content_reaches_positions_only_through_the_attention_weights():
    layer, real = FactoredLayer(8, 2, 0.0), torch.ones(1, 5, dtype=torch.bool)
    states = torch.randn(2, 1, 5, 8)
    other = torch.stack([torch.randn(1, 5, 8), states[1]])
    assert not torch.allclose(layer(states, real)[1], layer(other, real)[1], atol=1e-3)
    layer.attend[1].weight.data[0, :, :16] = 0  # the content's queries and keys
    assert_close(layer(states, real)[1], layer(other, real)[1])
