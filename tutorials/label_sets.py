# %% [markdown]
# # One tagger from corpora with different labels
#
# One corpus marks drugs and another marks diseases. Each leaves the other's entities as `O`. How do
# we get one tagger that finds both?
#
# The corpora here are made up, so that this runs in seconds and we know every answer.

# %%
import random

import pandas as pd

import pyro_nlp
from pyro_nlp.data import find_corpus

FRAMES = [
    "patients with DISEASE were given DRUG",
    "DRUG did not relieve the DISEASE",
    "we saw DISEASE after DRUG was stopped",
    "the trial compared DRUG with rest",
    "DISEASE is rare in children",
]
ENDINGS = {"DRUG": ["ol", "ine", "mab"], "DISEASE": ["itis", "osis", "emia"]}


def corpus(size: int, annotated: list[str], seed: int) -> pd.DataFrame:
    draw, rows = random.Random(seed), []
    for frame in draw.choices(FRAMES, k=size):
        tokens = [
            "".join(draw.choices("abdekor", k=4)) + draw.choice(ENDINGS[x]) if x in ENDINGS else x
            for x in frame.split()
        ]
        rows.append((tokens, [f"B-{x}" if x in annotated else "O" for x in frame.split()]))
    return pd.DataFrame(rows, columns=["tokens", "tags"])


drugs, diseases = corpus(80, ["DRUG"], seed=0), corpus(80, ["DISEASE"], seed=1)
test = corpus(100, ["DRUG", "DISEASE"], seed=2)
drugs.head()

# %% [markdown]
# ## What `O` means
#
# In the drug corpus, `O` only says "not a drug". `partial-crf` reads it so: that token may be `O`
# or any part of a disease. It maximises the probability of all the taggings that fit, which one
# more pass of the forward algorithm sums exactly.
#
# Give it a list. Each table annotates the types that occur in it. For comparison, `pool=True` joins
# the tables and takes every `O` at its word.

# %%
small = {"embedding_size": 16, "character_size": 16, "hidden_size": 32, "learning_rate": 0.02}
runs = {
    name: pyro_nlp.train("partial-crf", [drugs, diseases], pool=pool, epochs=6, quiet=True, **small)
    for name, pool in (("partial", False), ("pooled", True))
}
table = pd.DataFrame({name: run.evaluate(test) for name, run in runs.items()}).T
table[["precision", "recall", "f1"]].round(2)

# %% [markdown]
# The pooled tagger was told, half of the time, that a disease is nothing. It finds few or none.
#
# ## The posterior fills in what a corpus left out
#
# The guide is the exact posterior over tags, given the annotation. On more text like the drug
# corpus's, it keeps the drugs and adds the diseases. Tag 0 is `O`.

# %%
run, more = runs["partial"], corpus(5, ["DRUG"], seed=3)
posterior = run.guide.posterior(run.batch(more))
filled = more.assign(
    entity=[
        (1 - row[: len(x), 0]).tolist()
        for row, x in zip(posterior.marginals, more.tokens, strict=False)
    ]
)
filled.explode(["tokens", "tags", "entity"]).astype({"entity": float}).round(2).head(12)

# %% [markdown]
# ## On real corpora
#
# bc5cdr marks chemicals and diseases in medical abstracts. We hide the diseases in one part of it
# and the chemicals in another, and score on both types.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine, for about a minute.


# %%
def only(kind: str, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(tags=[[x if x.endswith(kind) else "O" for x in row] for row in rows.tags])


if (abstracts := find_corpus("bc5cdr")).present:
    seen, unseen = abstracts.load("train").frame, abstracts.load("dev").frame[:500]
    parts = [only("Chemical", seen[:1000]), only("Disease", seen[1000:2000])]
    for name, pool in ("partial", False), ("pooled", True):
        real = pyro_nlp.train("partial-crf", parts, pool=pool, max_minutes=0.5, quiet=True)
        print(
            name, "precision {precision:.2f}, recall {recall:.2f}".format(**real.evaluate(unseen))
        )

# %% [markdown]
# ## With your own files
#
# ```sh
# pyro-nlp train partial-crf --train drugs.conll diseases.conll --rename Chemical=DRUG
# ```
#
# `--rename` merges types that the files spell differently, and `?` marks a single token whose tag
# nobody knows.
#
# `O` wins only because each type is ruled out somewhere. If the corpora's texts are easy to tell
# apart, the tagger can fill one's `O` tokens with the other's types at no cost. So check precision
# on a little text of your own that has every type marked.
