"""Reading and matching rules, and training from them."""

import json
import random

import pandas as pd
import pytest
from planted.sources import CLASSES, WORDS, message, sentence

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.cli import main
from pyro_nlp.data import Table, schemes, tokenize
from pyro_nlp.data.rules import Matcher, read_rules

KEYWORDS = pd.DataFrame((WORDS[x][n], x) for x in CLASSES for n in range(2))
KEYWORDS.columns = ["pattern", "label"]


def found(text, *rows):
    frame = pd.DataFrame([(*row, False)[:3] for row in rows], columns=["pattern", "label", "regex"])
    tokens = tokenize(text) if isinstance(text, str) else text
    return [(*x[:2], x.rule.label) for x in Matcher(read_rules(Table(frame)))(tokens)]


def test_phrases_match_as_a_search_through_the_tokens_does():
    draw = random.Random(0)
    for _ in range(50):
        tokens = draw.choices(["a", "b", "ab", "B"], k=12)
        phrases = {tuple(draw.choices(["a", "b", "ab"], k=draw.randint(1, 3))) for _ in range(6)}
        low = [token.lower() for token in tokens]
        expected = {
            (i, i + len(x), "x") for x in phrases for i in range(12) if (*low[i : i + len(x)],) == x
        }
        assert set(found(tokens, *((" ".join(x), "x") for x in phrases))) == expected


@pytest.mark.parametrize(
    "text, rule, expected",
    [
        ("In STRASSE  eins", ("straße eins", "x"), [(1, 3, "x")]),
        (["1", ",", "2", "-", "DMH"], ("1,2-DMH", "x"), [(0, 5, "x")]),
        (["aspirin-induced"], ("aspirin", "x"), []),
        ("我在東京工作", ("東京", "x"), [(2, 4, "x")]),
        ("a.c abc", ("a.c", "x"), [(0, 3, "x")]),
        ("see K-12 and k-3", (r"K-\d+", "x", "TRUE"), [(1, 4, "x")]),
        ("anything", (r"z*", "x", "yes"), []),
    ],
)
def test_what_a_rule_matches(text, rule, expected):
    assert found(text, rule) == expected


def test_a_pattern_that_runs_away_is_stopped_and_named():
    with pytest.raises(InputError, match=r"rule '\(a\|aa\)\+\$' was stopped"):
        found("a" * 80 + "!", ("(a|aa)+$", "x", True))


@pytest.mark.parametrize(
    "lines, message",
    [
        ("pattern,label,regex\nfine,x,\n(oops,x,true", r"line 3: '\(oops' is no usable"),
        ("pattern,label,regex\n(a{999}){999}{999999},x,1", "line 2.*repeats something"),
        ("pattern,label\nlonely,", "line 2: the label is None"),
        ("pattern,label,regex\na,x,perhaps", "line 2: regex is 'perhaps'"),
        ("name,type\naspirin,drug", "header with pattern and label"),
        ("pattern,label\nunheard,x\nunseen,y", "no rule matches any text"),
    ],
)
def test_bad_rules_are_refused_by_line(tmp_path, lines, message):
    (path := tmp_path / "rules.csv").write_text(lines)
    with pytest.raises(InputError, match=message):
        pyro_nlp.train("classifier", ["one text", "another"], rules=path)


def test_a_papers_model_takes_no_rules():
    with pytest.raises(InputError, match="ssvae takes no rules.*classifier, tagger"):
        pyro_nlp.train("ssvae", ["a text"], rules=KEYWORDS)


def test_keywords_alone_teach_the_words_around_them_and_claim_no_accuracy(tmp_path, capsys):
    draw = random.Random(0)
    (tmp_path / "texts.txt").write_text("\n".join(message(draw, x) for x in CLASSES * 200))
    rows = "".join(f"{a};{b}\n" for a, b in KEYWORDS.values)
    (tmp_path / "rules.csv").write_text(f"Our keywords\n\nPattern;LABEL\n{rows}\n;\n")
    files = ["--train", tmp_path / "texts.txt", "--rules", tmp_path / "rules.csv"]
    main(list(map(str, ["train", "classifier", *files, "--out", tmp_path / "run"])))
    assert "No accuracy is estimated" in capsys.readouterr().out
    run = pyro_nlp.load(tmp_path / "run")
    assert run.predict([" ".join(WORDS[x][2:]) for x in CLASSES]).prediction.tolist() == CLASSES
    assert "cv_accuracy" not in run.inspect()["figures"]
    assert run.annotators().kind.to_dict() == {"rules": "rules"}


def test_a_saved_classifier_keeps_its_rules_as_features(tmp_path, caplog):
    names = {
        x: random.Random(0).sample([f"item{n}" for n in range(120)], 120)[i::3]
        for i, x in enumerate(CLASSES)
    }
    rules = pd.DataFrame(
        [(name, x.upper()) for x in CLASSES for name in names[x]], columns=["pattern", "label"]
    )
    frame = pd.DataFrame(
        [(f"about {name}", x) for x in CLASSES for name in names[x][:20]], columns=["text", "label"]
    )
    pyro_nlp.train("classifier", frame, rules=rules, quiet=True).save(tmp_path / "run")
    assert "holds the rules" in caplog.text
    new = [f"about {name}" for x in CLASSES for name in names[x][20:]]
    assert pyro_nlp.load(tmp_path / "run").predict(new).prediction.tolist() == sorted(CLASSES * 20)


def entities(rows):
    return {(i, x) for i, tags in enumerate(rows) for x in schemes.find_spans(tags)}


def test_a_tagger_finds_the_names_that_its_list_lacks(tmp_path):
    draw = random.Random(0)
    tokens, tags = zip(*(sentence(draw) for _ in range(400)), strict=True)
    names = sorted({(" ".join(tokens[i][a:b]), x) for i, (a, b, x) in entities(tags)})
    rules = pd.DataFrame(draw.sample(names, len(names) * 6 // 10), columns=["pattern", "label"])
    texts = pd.DataFrame({"tokens": tokens})
    pyro_nlp.train("tagger", texts, rules=rules, epochs=3, quiet=True, out=tmp_path / "run")
    run = pyro_nlp.load(tmp_path / "run")
    assert len(entities(run.consensus(texts).prediction) & entities(tags)) > 0.9 * len(
        entities(tags)
    )
    (own,), marked = run.annotators().itertuples(), sum(x != "O" for y in tags for x in y)
    assert own.recall == pytest.approx(own.marks / marked, abs=0.1) and own.recall < 0.8
    new = pd.DataFrame((sentence(draw) for _ in range(50)), columns=["tokens", "tags"])
    assert run.evaluate(new)["f1"] > 0.9 and "No F1 is estimated" in run.inspect()["findings"][0]
    assert len(json.loads((tmp_path / "run" / "schema.json").read_text())["rules"]) == len(rules)
    with pytest.raises(InputError, match="no checkpoint for this data"):
        pyro_nlp.train("tagger", texts, rules=rules[1:], out=tmp_path / "run", resume=True)
    pyro_nlp.train("tagger", texts, rules=rules, out=tmp_path / "run", resume=True, quiet=True)


def test_a_list_is_a_feature_where_nothing_else_tells_a_name():
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=6)) for _ in range(2000)]
    listed = set(words[::4])
    rows = [words[i : i + 10] for i in range(0, 2000, 10)]
    rows = [draw.sample(row, 10) for row in rows]
    frame = pd.DataFrame(
        {"tokens": rows, "tags": [["B-X" if x in listed else "O" for x in y] for y in rows]}
    )
    rules = pd.DataFrame({"pattern": sorted(listed), "label": "x"})
    run = pyro_nlp.train("tagger", frame[:100], rules=rules, epochs=8, quiet=True)
    assert run.evaluate(frame[100:])["f1"] > 0.9 and run.inspect()["figures"]["cv_f1"] > 0.8


def test_a_label_that_no_text_matches_is_learned_from_its_phrases(caplog):
    rules = pd.DataFrame({"pattern": ["card", "loan", "stolen", "q+z"], "label": [*"abcd"]})
    rules["regex"] = rules.label == "d"
    texts = [f"my {word} number {n}" for word in ("card", "loan") for n in range(10)]
    run = pyro_nlp.train("classifier", texts, rules=rules, quiet=True)
    assert run.predict(["stolen", "card"]).prediction.tolist() == ["c", "a"]
    assert "the rules' label 'd'" in caplog.text
    assert run.consensus(["stolen"] + texts).prediction[0] == "c"
    run = pyro_nlp.train("tagger", texts, rules=rules, epochs=20, quiet=True)
    assert run.predict(["stolen"]).prediction[0] == ["B-c"]
