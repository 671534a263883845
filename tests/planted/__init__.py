"""Made-up corpora with a known answer, one for each task."""

import random

import pandas as pd

from . import attention, dialogues, pairs, structures, texts

FILLER = [f"filler{letter}" for letter in "abcdefghijkl"]
TOPICS = {
    "garden": ["rose", "tulip", "spade", "hedge", "compost", "seedling", "trellis", "mulch"],
    "harbour": ["anchor", "mast", "buoy", "pier", "keel", "rudder", "trawler", "tide"],
    "kitchen": ["ladle", "whisk", "oven", "broth", "skillet", "dough", "sieve", "spice"],
}
CUES = {"good": ["superb", "lovely"], "bad": ["dreadful", "tedious"]}


def topics(rows, seed=0):
    draw = random.Random(seed)
    labels = [list(TOPICS)[i % 3] for i in range(rows)]
    texts = [draw.sample(TOPICS[y], 4) + draw.sample(FILLER, draw.randint(0, 4)) for y in labels]
    texts = [" ".join(draw.sample(words, len(words))) for words in texts]
    return pd.DataFrame({"text": texts, "label": labels})


def cued(rows, seed=0):
    """One word of each text gives its label away, and is highlighted."""
    draw, records = random.Random(seed), []
    for i in range(rows):
        label = list(CUES)[i % 2]
        words, cue = draw.choices(FILLER, k=draw.randint(3, 6)), draw.choice(CUES[label])
        words.insert(draw.randint(0, len(words)), cue)
        text = " ".join(words)
        records.append((text, label, [[text.index(cue), text.index(cue) + len(cue)]]))
    return pd.DataFrame(records, columns=["text", "label", "highlights"])


def entities(rows, seed=0):
    """Ever new names: a place ends in -ville, and a person's two names are capitalised."""
    draw, records = random.Random(seed), []

    def name():
        return "".join(draw.choices("bdgkmnoau", k=4))

    for _ in range(rows):
        parts = [[(word, "O")] for word in draw.choices(FILLER, k=draw.randint(1, 4))]
        parts.append([(name() + "ville", "B-LOC")])
        parts.append([(name().title(), "B-PER"), (name().title(), "I-PER")])
        pairs = [pair for part in draw.sample(parts, len(parts)) for pair in part]
        records.append([list(side) for side in zip(*pairs, strict=True)])
    return pd.DataFrame(records, columns=["tokens", "tags"])


def partly_tagged(rows, seed=0):
    draw, frame = random.Random(seed), entities(rows, seed)
    return frame.assign(tags=[[t if draw.random() < 0.8 else "?" for t in x] for x in frame.tags])


# For each task: its corpus, and the figures that must come near 1, or a function that gives them.
PLANTED = {
    "classification": (topics, ["accuracy"]),
    "dialogue": (dialogues.campsites, ["success", "state_accuracy", "detail_precision"]),
    "rationales": (cued, ["accuracy", "highlight_precision"]),
    "tagging": (entities, ["f1"]),
    "partial-tagging": (partly_tagged, ["f1"]),
    "segmentation": (entities, ["f1"]),
    "semi-supervised-tagging": (entities, ["f1"]),
    **attention.PLANTED,
    **pairs.PLANTED,
    **structures.PLANTED,
    **texts.PLANTED,
}
# What a model needs beside its corpus, and sizes at which it learns that quickly.
OPTIONS = {
    # With fewer intentions than the clerk has kinds of reply, what it learns depends on the seed.
    "lidm": {**dialogues.OPTIONS, "intentions": 12, "epochs": 10, "batch_size": 24},
    "lstm-crf": {**structures.SMALL, "epochs": 5},
    "tagger": {**structures.SMALL, "epochs": 5},
    **attention.OPTIONS,
    **structures.OPTIONS,
    **texts.OPTIONS,
}
