"""Made-up corpora for the attention models."""

import random

import pandas as pd

from .structures import dependencies

LEXICON = {
    "det": {"der": "the", "ein": "a"},
    "adj": {"alte": "old", "rote": "red"},
    "noun": {"Fuchs": "fox", "Müller": "miller", "Reiher": "Heron"},
    "verb": {"sieht": "sees", "malt": "paints"},
}
ROOMS, THINGS = ["attic", "shed", "hall"], ["key", "coin", "map"]


def bitext(rows, seed=0):
    """The source's verb comes last, and the target's second. ``links`` are the true ones."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        kinds = ["noun", "det", *["adj"] * draw.randint(0, 1), "noun", "verb"]
        words = [draw.choice(list(LEXICON[kind].items())) for kind in kinds]
        order = [0, len(words) - 1, *range(1, len(words) - 1)]
        source, target = " ".join(word for word, _ in words), " ".join(words[i][1] for i in order)
        links = " ".join(f"{i}-{j}" for j, i in enumerate(order))
        records.append((source, target + ".", links))
    return pd.DataFrame(records, columns=["source", "target", "links"])


def claims(rows, seed=0):
    """The hypothesis keeps the premise's noun, denies it, or names another."""
    draw, records = random.Random(seed), []
    for i in range(rows):
        thing, other = draw.sample(THINGS, 2)
        source = f"a {'small ' * draw.randint(0, 2)}{thing} lies here"
        target = [f"a {thing} lies", f"no {thing} lies", f"a {other} lies"][i % 3]
        records.append((source, target, ["yes", "no", "maybe"][i % 3]))
    return pd.DataFrame(records, columns=["source", "target", "label"])


def stories(rows, seed=0):
    draw, records = random.Random(seed), []
    for _ in range(rows):
        places = {thing: draw.choice(ROOMS) for thing in draw.sample(THINGS, draw.randint(2, 3))}
        asked = draw.choice(list(places))
        facts = [f"The {thing} is in the {room}." for thing, room in places.items()]
        records.append(
            (facts, f"Where is the {asked}?", places[asked], [list(places).index(asked)])
        )
    return pd.DataFrame(records, columns=["facts", "question", "label", "support"])


def roles(rows, seed=0):
    """A verb's dependents are its arguments."""
    names, frame = (
        {"nsubj": "ARG0", "obj": "ARG1", "obl": "ARGM", "root": "V"},
        dependencies(rows, seed),
    )
    frames = [
        [{"predicate": own.index("root"), "roles": [names.get(name, "_") for name in own]}]
        for own in frame.relations
    ]
    return frame.assign(frames=frames)


PLANTED = {
    "entailment": (claims, ["accuracy"]),
    "question-answering": (stories, ["accuracy"]),
    "roles": (roles, ["f1", "uas"]),
    "translation": (bitext, ["bleu"]),
}
_SMALL = {"embedding_size": 16, "hidden_size": 32, "learning_rate": 0.02, "dropout": 0.0}
_TRANSLATOR = {**_SMALL, "embedding_size": 32, "epochs": 9, "beam_size": 2}
OPTIONS = {
    "lisa": {
        "embedding_size": 16,
        "character_size": 0,
        "width": 32,
        "heads": 2,
        "layers": 2,
        "learning_rate": 0.01,
        "dropout": 0.0,
        "layer_dropout": 0.0,
        "epochs": 5,
    },
    "structured-attention": {**_SMALL, "epochs": 10, "learning_rate": 0.004},
    "structured-attention-qa": {"hidden_size": 32, "hops": 2, "learning_rate": 0.01, "epochs": 8},
    "structured-attention-translation": _TRANSLATOR,
    "variational-attention": {**_TRANSLATOR, "guide_size": 16},
}
VARIANTS = [
    ("lisa", {"syntax": "tree"}),
    ("structured-attention", {"latent": True, "samples": 2}),
    ("structured-attention-qa", {"latent": True}),
    ("structured-attention-translation", {"latent": True}),
    ("variational-attention", {"estimator": "score"}),
]
