"""Made-up text without labels, whose topics or probabilities are known."""

import math
import random

import pandas as pd

_WORDS = {
    "orchard": "apple pear plum cherry ladder basket blossom cider graft windfall",
    "railway": "signal sleeper carriage platform ticket whistle tunnel siding guard gauge",
    "theatre": "curtain stage actor prompt balcony matinee script usher encore costume",
}
THEMES = {theme: words.split() for theme, words in _WORDS.items()}
SENTENCES = [
    "the red hen {} over the gate",
    "a small boat {} past our harbour at dawn",
    "my old uncle {} home",
    "some quiet owls {} through dark woods",
]
VERBS = ["went", "drifted"]
ENTROPY = math.log(len(SENTENCES) * len(VERBS))  # nats a sentence


def documents(rows, seed=0):
    """Each is about one theme, which its column ``theme`` names."""
    draw, themes = random.Random(seed), [list(THEMES)[i % 3] for i in range(rows)]
    texts = [" ".join(draw.choices(THEMES[theme], k=draw.randint(15, 30))) for theme in themes]
    return pd.DataFrame({"text": texts, "theme": themes})


def themes_found(run, unseen):
    """How often a document's nearest one by its proportions shares its theme, and how much of the
    gap between knowing no theme and knowing the right one the model closes."""
    shares = run.proportions(unseen).to_numpy()
    distances = abs(shares[:, None] - shares).sum(-1)
    nearest = distances.argsort(-1, kind="stable")[:, 1]
    figures = run.evaluate(unseen)
    if run.name == "vae":  # Given the theme, the other themes' 20 words are certain to be absent.
        closed = (figures["prior_reconstruction"] - figures["reconstruction"]) / 15
    else:  # A theme has 10 of the 30 words. Batch normalisation caps how sharp logits can be.
        reachable = 15 if run.name in ("nvlda", "prodlda") else 12
        closed = (30 - figures["sampled_perplexity_per_corpus"]) / (30 - reachable)
    return {
        "neighbours": (unseen.theme.values == unseen.theme.values[nearest]).mean(),
        "gap": closed,
    }


def sentences(rows, seed=0):
    draw = random.Random(seed)
    return pd.DataFrame(
        {"text": [draw.choice(SENTENCES).format(draw.choice(VERBS)) for _ in range(rows)]}
    )


def entropy_reached(run, unseen):
    """Word frequencies alone cost about 22 nats a sentence. No model can beat the entropy."""
    nll = run.evaluate(unseen)["nll"]
    assert nll > ENTROPY - 0.2
    return {"gap": 1 - (nll - ENTROPY) / 20}


def codes_used(run, unseen):
    """A code must tell which of the four sentences it came from. A collapsed one gets a quarter."""
    if run.name == "language-model":
        return entropy_reached(run, unseen)
    rebuilt, given = (x.str.split().str[1] for x in (run.predict(unseen).prediction, unseen.text))
    return entropy_reached(run, unseen) | {"rebuilt": (rebuilt == given).mean()}


def edits_made(run, unseen):
    return entropy_reached(run, unseen) | {
        "rebuilt": (run.predict(unseen).prediction == unseen.text).mean()
    }


PLANTED = {
    "topics": (documents, themes_found),
    "sentences": (sentences, codes_used),
    "edits": (sentences, edits_made),
}
_QUICK = {"learning_rate": 0.02, "importance_samples": 10, "batch_size": 30, "average": 0.9}
BAGS = {**_QUICK, "num_topics": 3, "hidden_size": 16, "epochs": 25}
_FACTORISED = {**BAGS, "latent_size": 4, "embedding_size": 8, "thinning": 0.5}
_SIZES = {"hidden_size": 24, "embedding_size": 12, "epochs": 14, "dropout": 0.0}
SMALL = {**_QUICK, **_SIZES, "latent_size": 4, "kappa": 5}
# These sentences hold so little that at the KL's full weight a collapsed posterior is the best one.
_ANNEALED = {**SMALL, "anneal_steps": 400}
OPTIONS = {
    **dict.fromkeys(["vae", "nvdm"], BAGS),
    "nvlda": {**BAGS, "num_topics": 10, "alpha": 0.1, "dropout": 0, "topic_dropout": 0},
    "prodlda": BAGS,
    "topics": {"num_topics": 3, "epochs": 3},
    **dict.fromkeys(["gsm", "gsb", "rsb"], {**_FACTORISED, "num_topics": 5}),
    "rsb-tf": {**_FACTORISED, "num_topics": 2, "gamma": 0.001},
    "language-model": {"learning_rate": 0.02, "batch_size": 30, "average": 0.9, **_SIZES},
    "sentence-vae": {**SMALL, "anneal_steps": 70},  # Its word dropout keeps the code in use.
    "dilated-vae": _ANNEALED,
    "vmf-vae": {**SMALL, "kappa": 14, "epochs": 18},
    "semi-amortized-vae": {**_ANNEALED, "refine_steps": 2},
    "lagging-vae": {**_ANNEALED, "interval": 1},
    "prototype-editor": {
        **SMALL,
        "neighbours": 3,
        "importance_samples": 1,
        "kappa": 60,
        "learning_rate": 0.01,
    },
}
# The parts combine: each guide and schedule on another paper's decoder.
VARIANTS = [
    ("nvdm", {"posterior": "vmf", "kappa": 20, "updates": "alternating", "interval": 2}),
    ("prodlda", {"updates": "aggressive", "interval": 1}),
    ("gsm", {"decoder": "document", "refine_steps": 2, "free_bits": 0.1}),
    ("dilated-vae", {"posterior": "vmf", "kappa": 20, "refine_steps": 1}),
]
