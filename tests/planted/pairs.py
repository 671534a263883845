"""Made-up pairs with a known answer."""

import random

import pandas as pd

NOISE = ["indeed", "reportedly", "perhaps"]
VERBS = ["met", "saw", "hired"]
RELATIONS = {"near": "near", "above": "north_of", "below": "south_of"}


def _name(draw):
    return "".join(draw.choices("bdgkmnoau", k=5))


def padded_sentences(rows, seed=0):
    """Ever new names, which only a pointer can write, among words that are to be dropped."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        kept = [_name(draw).title(), draw.choice(VERBS), _name(draw).title()]
        words = list(kept)
        for word in draw.choices(NOISE, k=draw.randint(1, 2)):
            words.insert(draw.randint(1, len(words)), word)
        records.append((" ".join(words) + ".", " ".join(kept) + "."))
    return pd.DataFrame(records, columns=["source", "target"])


def questions(rows, seed=0):
    """Forms that nest or not, over ever new names that must be copied."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        word, place = draw.choice(list(RELATIONS)), _name(draw)
        text, form = f"towns {word} {place}", f"({RELATIONS[word]} x {place})"
        if draw.random() < 0.5:
            text, form = f"count {text}", f"(count {form})"
        records.append((text, form))
    return pd.DataFrame(records, columns=["source", "target"])


PLANTED = {
    "compression": (padded_sentences, ["rouge_2"]),
    "deletion": (padded_sentences, ["f1", "rouge_2"]),
    "semantic-parsing": (questions, ["exact_match"]),
}
_QUICK = {"epochs": 6, "learning_rate": 0.02, "dropout": 0.1}
_STEADY = {"epochs": 9, "learning_rate": 0.012}
VARIANTS = [
    ("compression", {"labels": 120, "hidden_size": 32, **_QUICK}),
    ("structvae", {"labels": 150, "hidden_size": 32, "samples": 2, **_QUICK, **_STEADY}),
]
