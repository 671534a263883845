# %% [markdown]
# # Linking names together
#
# A name such as *Avon* may mean several rivers. If a document also names a town, the river that
# flows through it is the likely one. Can a linker learn that from links between candidates alone?
#
# Here every document has new names, no running text and useless priors. Each of its three mentions
# has three candidates, and only the right ones link to each other.

# %%
import random

import pandas as pd

import pyro_nlp
from pyro_nlp.data import find_corpus


def document(draw: random.Random) -> list[dict]:
    names = ["".join(draw.choices("bdgkmnoau", k=6)) for _ in range(3)]
    gold = [f"{name}_{draw.randrange(3)}" for name in names]
    mentions = []
    for name, right in zip(names, gold, strict=True):
        candidates = [
            {
                "entity": entity,
                "prior": draw.uniform(1, 2),
                "links": gold if entity == right else [],
            }
            for entity in (f"{name}_{sense}" for sense in range(3))
        ]
        mentions.append({"text": name, "entity": right, "candidates": candidates})
    return mentions


draw = random.Random(0)
documents = pd.DataFrame({"mentions": [document(draw) for _ in range(90)]})
train, test = documents[:40], documents[40:]

# %% [markdown]
# ## One mention at a time, or all at once
#
# The joint model is a CRF with an edge between every two mentions. Exact inference in it is
# intractable, so it runs a few rounds of belief propagation, and learns through them. There is no
# text to train word vectors on, so all the documents go to the linker.

# %%
small = {"embedding_size": 16, "vector_share": 0, "rounds": 4, "epochs": 3, "batch_size": 2}
local = pyro_nlp.train("entity-linker", train, local=True, quiet=True, **small)
joint = pyro_nlp.train("entity-linker", train, quiet=True, **small)
table = pd.DataFrame({"local": local.evaluate(test), "joint": joint.evaluate(test)}).T
table[["f1", "prior_accuracy"]]

# %% [markdown]
# The local model can only guess. On real news, priors do most of the work, and linking jointly
# adds several points: see the [results](../docs/results.md#linkers).

# %%
joint.report(test, rows=2)["Predictions"]

# %% [markdown]
# ## On real news
#
# AIDA's documents come with candidates and the links between them. They have no running text, so
# the local model has little beside the prior to go by.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine, for about a minute.

# %%
if (aida := find_corpus("aida-pprforned")).present:
    seen, unseen = aida.load("train").frame[::10], aida.load("dev").frame[::4]
    for name, alone in ("local", True), ("joint", False):
        real = pyro_nlp.train("entity-linker", seen, local=alone, epochs=2, quiet=True)
        print(name, "F1 {f1:.2f}, the prior's {prior_accuracy:.2f}".format(**real.evaluate(unseen)))
