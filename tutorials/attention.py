# %% [markdown]
# # Soft, structured and posterior attention
#
# An attention map looks like an alignment. Is it one? Three translators learn the same task here,
# and each is asked which source words it uses for each target word.
#
# The languages are made up, so that this runs in seconds. The source puts its verb last, an
# adjective after its noun, and some meanings in two words.

# %%
import random

import matplotlib.pyplot as plt
import pandas as pd

import pyro_nlp
from pyro_nlp.data import find_corpus

NOUNS = {"vulpo": "fox", "ardeo": "heron", "muel isto": "miller", "vent muelo": "windmill"}
ADJECTIVES = {"olda": "old", "ruga": "red", "kvieta": "quiet"}
VERBS = {"vidas": "sees", "pentras": "paints", "post iras": "follows"}


def pair(draw: random.Random) -> tuple[str, str, str]:
    """A source, its target, and the true links between their words."""
    parts = [draw.choice(list(x.items())) for x in (NOUNS, ADJECTIVES, NOUNS, ADJECTIVES, VERBS)]
    owners = [number for number, (words, _) in enumerate(parts) for _ in words.split()]
    order = [1, 0, 4, 3, 2]
    links = " ".join(f"{i}-{order.index(owner)}" for i, owner in enumerate(owners))
    return " ".join(words for words, _ in parts), " ".join(parts[n][1] for n in order), links


draw = random.Random(0)
pairs = pd.DataFrame([pair(draw) for _ in range(240)], columns=["source", "target", "links"])
train, test = pairs[:200].drop(columns="links"), pairs[200:]

# %% [markdown]
# ## Three translators
#
# - **Soft** attention averages the source's states under a softmax, inside the network.
# - **Structured** attention averages them under the marginals of a chain of on and off.
# - **Variational** attention picks one position, as a latent variable. Its guide has read the word
#   that is being written, so it approximates a *posterior* over positions.

# %%
small = {"embedding_size": 32, "hidden_size": 32, "batch_size": 20, "learning_rate": 0.02}
small |= {"dropout": 0.0, "epochs": 12, "beam_size": 2, "quiet": True}
runs = {
    "soft": pyro_nlp.train("variational-attention", train, estimator="soft", **small),
    "structured": pyro_nlp.train("structured-attention-translation", train, **small),
    "variational": pyro_nlp.train("variational-attention", train, guide_size=16, **small),
}
table = pd.DataFrame({name: run.evaluate(test) for name, run in runs.items()}).T
table.filter(regex="perplexity|aer").round(3)

# %% [markdown]
# All three translate almost perfectly. `prior_aer` is the alignment error of the attention itself,
# before the word is known. `posterior_aer` and `guide_aer` are the errors once it is known, which
# only the variational model has. A target word gets one link, so the two-word meanings keep every
# error rate above 0.
#
# ## The pictures
#
# `run.attention` gives labelled tables, with a row for each target word.

# %%
shown = pd.DataFrame(
    [("muel isto olda ardeo ruga post iras", "old miller follows red heron")],
    columns=["source", "target"],
)
views = {name: run.attention(shown)[0] for name, run in runs.items()}
maps = {
    "soft": views["soft"]["prior"],
    "structured": views["structured"]["prior"],
    "posterior": views["variational"]["posterior"],
    "its guide": views["variational"]["guide"],
}
figure, panels = plt.subplots(1, 4, figsize=(13, 3.6), sharey=True, layout="constrained")
for panel, (title, weights) in zip(panels, maps.items(), strict=True):
    panel.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    panel.set_xticks(range(weights.shape[1]), weights.columns, rotation=60)
    panel.set_yticks(range(weights.shape[0]), weights.index)
    panel.set_title(title)
plt.show()

# %% [markdown]
# Structured attention spreads over several words, since the chain may switch any number of them on.
# The posterior is sharp, and the guide stays close to it: their KL is what the bound gives away.
#
# None of them is obliged to be right. The encoder's state at one position knows its neighbours, so
# a model can translate well while it looks one word away. Judge attention as an alignment only
# against links that people made, as the [results page](../docs/results.md#word-alignment) does.

# %%
peaks = pd.Series({title: weights.max(axis=1).mean() for title, weights in maps.items()})
peaks.round(2)

# %% [markdown]
# ## Links for your own pairs
#
# With `align`, `predict` reads both sides, and writes the usual `i-j` links.

# %%
runs["variational"].predict(shown, align="guide")

# %% [markdown]
# ## On real translations
#
# A minute on English and Spanish sentences, of which some have links that native speakers made. The
# links only score the result, and a lower error is better.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine.

# %%
errors = None
if (xlwa := find_corpus("alignments-xlwa")).present:
    linked = xlwa.load("dev").frame
    text = pd.concat([xlwa.load("train").frame, linked.drop(columns="links")], ignore_index=True)
    real = pyro_nlp.train("variational-attention", text, batch_size=16, max_minutes=1, quiet=True)
    errors = pd.Series(real.evaluate(linked)).filter(like="aer").round(2)
errors
