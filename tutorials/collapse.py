# %% [markdown]
# # Watching a posterior collapse, and curing it
#
# A sentence VAE draws a code, and an LSTM writes a sentence from it. The ELBO charges the KL for
# whatever the guide puts in the code. But an LSTM can write good sentences with no code at all, and
# early in training the code is only noise. So the guide stops paying, the KL falls to 0, and every
# sentence gets the same posterior. That is posterior collapse.
#
# Run this file as a script, or turn it into a notebook with `jupytext --to ipynb`.
#
# ## Sentences with something to encode
#
# Each made-up review is about one thing, in one mood. A useful code would hold those choices.

# %%
import random

import matplotlib.pyplot as plt
import pandas as pd
import torch

import pyro_nlp
from pyro_nlp.data import find_corpus

torch.set_num_threads(1)  # The networks are small.

THINGS = {"soup": "ate", "film": "saw", "album": "heard", "novel": "read"}
MOODS = {"loved": ["superb", "lovely"], "hated": ["horrid", "dreary"]}


def reviews(count: int, seed: int) -> list[str]:
    draw, texts = random.Random(seed), []
    for _ in range(count):
        thing, mood = draw.choice(list(THINGS)), draw.choice(list(MOODS))
        verdict = draw.choice(MOODS[mood])
        texts.append(f"we {THINGS[thing]} the {thing} and {mood} it , a {verdict} {thing}")
    return texts


training, held_out = reviews(640, 0), reviews(100, 1)
SMALL = {"hidden_size": 32, "embedding_size": 16, "latent_size": 4, "learning_rate": 0.01}


def train(model: str, **options: object) -> pyro_nlp.Run:
    return pyro_nlp.train(model, training, dev=held_out, epochs=25, quiet=True, **SMALL, **options)


# %% [markdown]
# ## The collapse
#
# `sentence-vae` has two remedies on by default. We switch them off, and training ends with a
# warning. The likeliest sentence is then much the same whichever sentence's code we start from.

# %%
runs = {"plain": train("sentence-vae", anneal_steps=0, word_dropout=0)}
ENDS = (
    "we ate the soup and loved it , a superb soup",
    "we saw the film and hated it , a dreary film",
)
print(*runs["plain"].interpolate(*ENDS, steps=4).text, sep="\n")

# %% [markdown]
# ## Three cures
#
# - Make the code cheap at first and the decoder weak. Annealing raises the KL's weight from 0, and
#   word dropout hides some of the words that the decoder has written.
# - Give each dimension of the code some free nats, below which the KL is not pressed.
# - Fix the KL. A von Mises-Fisher guide of fixed concentration pays the same whatever it encodes.

# %%
runs["annealing, word dropout"] = train("sentence-vae", anneal_steps=200, word_dropout=0.6)
runs["free bits"] = train("sentence-vae", anneal_steps=0, word_dropout=0, free_bits=1.0)
runs["von Mises-Fisher"] = train("vmf-vae", kappa=30)

figure, axes = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
for name, run in runs.items():
    history = run.history
    axes[0].plot(history.step, history.dev_kl, label=name)
    axes[1].plot(history.step, history.dev_prior_reconstruction - history.dev_reconstruction)
axes[0].set(xlabel="updates", ylabel="nats", title="KL")
axes[1].set(xlabel="updates", title="What a sentence's own code saves over a random one")
figure.legend(loc="outside lower center", ncols=4)
plt.show()

# %% [markdown]
# The KL says what the code costs, and not whether it is used: the von Mises-Fisher guide has its KL
# from the first update. The right panel is the test. It compares the cost of a sentence under its
# own code with that under a code from the prior.

# %%
COLUMNS = ["nll", "kl", "mutual_information", "reconstruction", "prior_reconstruction"]
table = pd.DataFrame(
    {name: run.evaluate(held_out, importance_samples=50) for name, run in runs.items()}
).T[COLUMNS]
print(table.round(2).to_string())

# %% [markdown]
# There are 16 equally likely sentences, so no model's NLL can be under log 16 = 2.77, and the
# collapsed one is as near to that as any. A cure does not buy a better language model. It buys a
# code that means something:

# %%
path = runs["von Mises-Fisher"].interpolate(*ENDS, steps=6).text
print(*path, sep="\n")

# %% [markdown]
# ## On real sentences
#
# Half a minute each for the plain VAE and the von Mises-Fisher one, on Yelp's sentences.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine.

# %%
if (yelp := find_corpus("yelp-sentences")).present:
    seen, unseen = yelp.load("train").frame.text[::6], yelp.load("dev").frame.text[::20]
    brief = {"max_minutes": 0.5, "dev": unseen, "quiet": True}
    real = {
        "plain": pyro_nlp.train("sentence-vae", seen, anneal_steps=0, word_dropout=0, **brief),
        "von Mises-Fisher": pyro_nlp.train("vmf-vae", seen, kappa=60, **brief),
    }
    for name, run in real.items():
        steps = run.interpolate("the food was great !", "i will never go back there .", steps=5)
        print(f"{name}, KL {run.history.dev_kl.iloc[-1]:.2f}:", *steps.text, sep="\n  ")

# %% [markdown]
# ## The slower cures
#
# A decoder learns to ignore the code because the guide lags behind the true posterior. Two more
# options go for that cause, at several times the cost of an update: `updates="aggressive"` trains
# the guide several times before each step of the decoder, and `refine_steps=5` improves each
# sentence's posterior by gradient ascent. All these options combine, on any decoder.
# [Results](../docs/results.md#sentence-models) compares them on real sentences.
