# %% [markdown]
# # From a list of names and two annotators to a tagger
#
# Two people have marked the same 60 sentences in doccano, and they do not agree. You also have a
# list with some of the parts' names, and many sentences that nobody has read. Nobody knows the true
# tags, so the tagger treats them as latent.
#
# This cell makes up such files. One annotator skims, and the other tends to take in the next word.

# %%
import json
import random
import tempfile
from pathlib import Path

import pandas as pd

import pyro_nlp

draw, folder = random.Random(0), Path(tempfile.mkdtemp())
STEMS = [a + b + c for a in "bdgkmprt" for b in "aeiou" for c in ("l", "n", "x")]
NAMES = {
    "PART": [stem + ending for stem in STEMS for ending in ("valve", "pump")],
    "TOWN": [stem.title() + ending for stem in STEMS for ending in ("ford", "by")],
}
FRAMES = [
    "We replaced the {PART} in {TOWN} on Monday.",
    "The crew from {TOWN} says that a {PART} is leaking.",
    "One {PART} went to {TOWN} by train.",
]


def sentence() -> dict:
    names = {kind: draw.choice(own) for kind, own in NAMES.items()}
    text = draw.choice(FRAMES).format(**names)
    marks = [[text.index(x), text.index(x) + len(x), kind] for kind, x in names.items()]
    return {"text": text, "label": marks}


def annotated(row: dict, misses: float, overruns: float) -> dict:
    text, marks = row["text"].replace(".", " "), []
    for start, end, kind in row["label"]:
        if draw.random() > misses:
            marks.append(
                [start, text.index(" ", end + 1) if draw.random() < overruns else end, kind]
            )
    return row | {"label": marks}


shared, test = [sentence() for _ in range(60)], pd.DataFrame(sentence() for _ in range(200))
(exports := folder / "exports").mkdir()
for name, habits in ("skims", (0.4, 0.0)), ("overruns", (0.05, 0.4)):
    lines = (json.dumps(annotated(row, *habits)) for row in shared)
    (exports / f"{name}.jsonl").write_text("\n".join(lines))
unread = [sentence()["text"] for _ in range(300)]
rules = pd.DataFrame({"pattern": draw.sample(NAMES["PART"], 140), "label": "PART"})
rules.head()

# %% [markdown]
# ## Train
#
# doccano exports a file for each annotator, so the folder of those is the training data. In a
# table, a column `annotator` does the same. The list has no towns, and so says nothing of them.

# %%
options = {"epochs": 8, "calibrate": False, "quiet": True}
run = pyro_nlp.train("tagger", exports, rules=rules, unlabeled=unread, **options)
sources = run.annotators()
sources

# %% [markdown]
# These figures were estimated without a true tag. They show that one annotator misses entities,
# that the other marks too many tokens, and that the list has about six parts in ten.
#
# ## The consensus
#
# `consensus` gives each text once, with its likeliest entities. The texts in most doubt are those
# to look at again. With `export="doccano"` and a file's name, it writes them for doccano to import.

# %%
agreed = run.consensus(exports)
agreed.nlargest(3, "doubt")[["text", "spans", "doubt"]]

# %% [markdown]
# ## Is it better than one annotator's tags?

# %%
scores = {"all sources": run.evaluate(test)}
for name in "skims", "overruns":
    scores[name] = pyro_nlp.train("tagger", exports / f"{name}.jsonl", **options).evaluate(test)
table = pd.DataFrame(scores).T[["f1", "precision", "recall"]]
table

# %% [markdown]
# A tagger that trains on one annotator learns that annotator's habits too. Here the truth was known
# because the data is made up. For your own data, tag a test set with care: agreement with the
# consensus is not accuracy. [The manual](../docs/annotators.md) has the rest.
