"""Texts with known labels, and annotators who get them wrong at known rates."""

import random

import numpy as np
import pandas as pd

from pyro_nlp.data.schemes import Span, find_spans, write_tags

CLASSES = ["bills", "cards", "loans"]
WORDS = {
    "bills": ["invoice", "overdue", "charge", "statement", "fee", "receipt"],
    "cards": ["chip", "pin", "contactless", "wallet", "swipe", "plastic"],
    "loans": ["mortgage", "borrow", "interest", "lender", "instalment", "debt"],
}
FRAMES = [
    "we fitted PART in TOWN last week today",
    "the crew from TOWN says that PART is leaking badly",
    "nothing at all needed any work",
]


def message(draw, label):
    """Most of its words are of any class, so the text alone leaves doubt."""
    words = [
        draw.choice(WORDS[label if draw.random() < 0.5 else draw.choice(CLASSES)]) for _ in range(4)
    ]
    return f"{' '.join(words)} {draw.randrange(10**6)}"


def crowd_of_classes(count, skills, readers=3, seed=0):
    draw, rows = random.Random(seed), []
    truth = draw.choices(CLASSES, k=count)
    for label in truth:
        text = message(draw, label)
        for name in draw.sample([*skills], readers):
            said = label if draw.random() < skills[name] else draw.choice(CLASSES)
            rows.append({"text": text, "annotator": name, "label": said})
    return pd.DataFrame(rows), np.array(truth)


def sentence(draw):
    def stem():
        return "".join(draw.choice("bdgkmprt") + draw.choice("aeiou") for _ in range(2))

    tokens, spans = [], []
    for word in draw.choice(FRAMES).split():
        town = ["Port"] * draw.randrange(2) + [stem().title() + "ford"]
        own = {"PART": [f"{stem()}valve"], "TOWN": town}.get(word, [word])
        spans += [Span(len(tokens), len(tokens) + len(own), word)] * word.isupper()
        tokens += own
    tokens.append(str(draw.randrange(10**6)))
    return tokens, write_tags(spans, len(tokens), "bio")


def crowd_of_tags(count, habits, seed=0):
    """:param habits: each annotator's chances of missing an entity, and of adding a token to it."""
    draw, rows, truth = random.Random(seed), [], []
    for tokens, tags in (sentence(draw) for _ in range(count)):
        truth.append(tags)
        for name, (misses, overruns) in habits.items():
            spans = [x for x in find_spans(tags) if draw.random() > misses]
            spans = [x._replace(end=x.end + (draw.random() < overruns)) for x in spans]
            said = write_tags(spans, len(tokens), "bio")
            rows.append({"tokens": tokens, "annotator": name, "tags": said})
    return pd.DataFrame(rows), truth
