"""The tutorials on real corpora, each run on a small planted corpus in that corpus's files."""

import ast
import json
import random
import re
from pathlib import Path

import jupytext
import pytest

TUTORIALS = Path(__file__).parents[1] / "tutorials"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRO_NLP_DATA", str(tmp_path))
    random.seed(0)

    def write(name, lines):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")

    return write


def run(name, **constants):
    cells, found = jupytext.read(TUTORIALS / name).cells, {"__name__": "__main__"}
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    for constant, value in constants.items():
        code, count = re.subn(rf"(?m)^{constant} = .*", f"{constant} = {value}", code)
        assert count == 1, constant
    exec(code, found)
    return found


DEPENDENTS = {  # on the left and on the right
    "VERB": (["SCONJ", "AUX", "PUNCT"], ["NOUN", "PART"]),
    "NOUN": (["DET", "ADP"], ["CCONJ"]),
}


def dependency_tree():
    """A head goes on taking dependents by the toss of a coin."""

    def grow(tag, head):
        own, sides = object(), [[], []]
        for side, choices in zip(sides, DEPENDENTS.get(tag, ()), strict=False):
            while random.random() < 0.5:
                side += grow(random.choice(choices), own)
        return [*sides[0], (own, tag, head), *sides[1]]

    words = grow("VERB", None)
    numbers = {None: 0} | {own: i for i, (own, _, _) in enumerate(words, 1)}
    line = "{}\tw\t_\t{}\t_\t_\t{}\tdep\t_\t_\n"
    return "".join(line.format(numbers[own], tag, numbers[head]) for own, tag, head in words)


def test_the_valence_model_finds_planted_heads(write):
    for split in "dev", "test":
        write(f"ud-english-ewt/en_ewt-ud-{split}.conllu", [dependency_tree() for _ in range(300)])
    found = run("valence.py", STEPS=40)
    scores = found["table"].test
    assert found["counted"][:5].tolist() == pytest.approx([1, 2, 7, 30, 143], rel=1e-5)
    assert scores["DMV, function words"] > 0.8 and scores["DMV, both hints"] > 0.7
    assert scores.filter(regex="word$").max() < 0.55


def test_the_valence_model_takes_at_most_40_lines():
    module = ast.parse((TUTORIALS / "valence.py").read_text(encoding="utf-8"))
    (own,) = (node for node in module.body if getattr(node, "name", "") == "Valence")
    assert own.end_lineno - own.lineno + 1 <= 40


def bracketed_tree(depth=3):
    """An expression in prefix notation, whose first operands right-branching trees miss."""
    if depth < 3 and (not depth or random.random() < 0.55):
        return f"(NN {random.choice('wxyz')})"
    operands = f"{bracketed_tree(depth - 1)} (, ,) {bracketed_tree(depth - 1)}"
    return f"(S (VB {random.choice(['add', 'join'])}) (NP {operands}))"


def test_the_compound_pcfg_finds_planted_phrases(write):
    for split, count in ("train", 400), ("dev", 20), ("test", 60):
        write(f"craft-treebank/craft-ids-{split}.txt", [split])
        write(f"craft-treebank/penn/{split}.tree", [bracketed_tree() for _ in range(count)])
    found = run("compound_pcfg.py", NONTERMINALS=3, PRETERMINALS=8, WIDTH=16, EPOCHS=5)
    scores = found["table"]
    nested = [x for x in found["train"] if [len(w) > 1 for w in x.words] == [1, 1, 0, 0, 0]]
    assert nested and all(x.phrases == {(1, 4), (1, 3), (2, 3)} for x in nested)
    assert scores["compound PCFG"] > 0.65 and scores.drop("compound PCFG").max() < 0.55


SOUNDS = {"a": "A", "i": "I", "o": "O", "b": "B", "d": "D", "l": "L", "h": "", "x": "K S"}


def entry():
    """h is silent, x is two phones, and a word that ends in o turns every a into E."""
    word = "".join(
        random.choice("bdlhx") + random.choice("aio") for _ in range(random.randint(3, 5))
    )
    sounds = SOUNDS | {"a": "E"} if word.endswith("o") else SOUNDS
    return word + "\t" + " ".join(sounds[letter] for letter in word if letter != "h")


def test_alignments_find_planted_sounds_and_ctc_a_distant_rule(write):
    for split, count in ("train", 500), ("dev", 20), ("test", 60):
        write(f"g2p-french/fre_{split}.tsv", [entry() for _ in range(count)])
    found = run("letters_to_sounds.py", WIDTH=24, EPOCHS=12, RATE=0.03, DROPOUT=0.0)
    wrong = found["table"].words
    for letter in "bdlhio":
        assert found["heard"]["", letter].most_common(1)[0][0] == tuple(SOUNDS[letter])
    assert wrong["CTC"] < 0.1 and wrong["table"] > 0.15

    said = {"same": "B A", "swapped": "B O", "short": "A", "long": "B A L O", "mute": ""}
    rates = found["error_rates"](lambda word: said[word].split(), [(x, ["B", "A"]) for x in said])
    assert rates == pytest.approx({"words": 4 / 5, "phones": (0 + 1 + 1 + 2 + 2) / 10})


def tagged_sentence():
    """Three tags follow one another in a circle, each with words of its own."""
    line, start = "{0}\t{1}{2}\t_\t{1}\t_\t_\t{3}\tdep\t_\t_\n", random.randrange(3)
    tags = [["DET", "NOUN", "VERB"][(start + i) % 3] for i in range(random.randint(3, 8))]
    return "".join(line.format(i + 1, x, random.choice("abcd"), i) for i, x in enumerate(tags))


def test_both_hidden_markov_models_find_planted_tags(write, command, monkeypatch):
    monkeypatch.setattr("pyro_nlp.catalogue.registry._added", {})
    for split, count in ("train", 500), ("test", 50):
        write(
            f"ud-english-partut/en_partut-ud-{split}.conllu",
            [tagged_sentence() for _ in range(count)],
        )
    found = run("bayesian_hmm.py", SEEDS=1, EPOCHS=40)
    assert (found["table"].many_to_one > 0.95).all() and (found["table"].v_measure > 0.45).all()

    write("words.txt", ["the cat sat", "the dog sat"] * 5)
    monkeypatch.setattr("pyro_nlp.catalogue.registry._added", {})
    entry = f"--entry {TUTORIALS / 'bayesian_hmm.py'}"
    command(f"train bayesian-hmm {entry} --train words.txt --states 1 --epochs 2 --out run")
    figures = json.loads(command(f"evaluate run {entry} --data ud-english-partut --json"))
    assert figures["v_measure"] == 0 and figures["many_to_one"] == pytest.approx(1 / 3, abs=0.05)
