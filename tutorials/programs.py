# %% [markdown]
# # Questions into programs
#
# In `structvae`, the latent variable is itself a text: the program that a question was written
# from. Its guide is a parser. What keeps that parser's output well formed, even for names that it
# has never seen?

# %%
import random

import pandas as pd

import pyro_nlp
from pyro_nlp.data import find_corpus

RELATIONS = {"near": "near", "above": "north_of", "below": "south_of"}


def pair(draw: random.Random) -> tuple[str, str]:
    word, place = draw.choice(list(RELATIONS)), "".join(draw.choices("bdgkmnoau", k=5))
    question, program = f"towns {word} {place}", f"({RELATIONS[word]} x {place})"
    return (
        (f"count {question}", f"(count {program})") if draw.random() < 0.5 else (question, program)
    )


draw = random.Random(0)
pairs = pd.DataFrame([pair(draw) for _ in range(230)], columns=["source", "target"])
train, test = pairs[:200], pairs[200:]
train.head()

# %% [markdown]
# ## A grammar, and a pointer
#
# Training induces a grammar from the programs, and the parser may take only the actions that it
# allows. Every place in the test set is new, so the parser must copy it from the question.

# %%
small = {"hidden_size": 32, "learning_rate": 0.01, "dropout": 0.1, "epochs": 12, "batch_size": 16}
run = pyro_nlp.train("structvae", train, quiet=True, **small)
figures = run.evaluate(test)
figures

# %% [markdown]
# Even nonsense gets a program of the grammar. Being well formed is no sign of being right.

# %%
odd = run.predict(pd.DataFrame({"source": ["count towns near oslo", "what is the time"]}))
odd

# %% [markdown]
# ## The other direction
#
# The model runs the other way: it draws a program from a prior, and writes a question for it.

# %%
run.sample(3, seed=0)

# %% [markdown]
# That is how questions without programs help, when they are passed as `unlabeled`. The parser
# proposes programs, and is rewarded for those from which the question can be written again. The
# [results](../docs/results.md#structvae) measure that gain. `compression` has the same design, with
# a shorter sentence as its latent.

# %% [markdown]
# ## On real questions
#
# GeoQuery has 500 questions about the United States to learn from.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine, for a minute.

# %%
answers = None
if (geoquery := find_corpus("geoquery")).present:
    real = pyro_nlp.train("structvae", geoquery.load("train").frame, max_minutes=1, quiet=True)
    unseen = geoquery.load("dev").frame
    print(f"exact match {real.evaluate(unseen)['exact_match']:.0%}")
    answers = real.report(unseen, rows=4)["Predictions"]
answers
