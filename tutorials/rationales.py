# %% [markdown]
# # The words behind a prediction
#
# `rationale` selects a few words and predicts from those alone. Nobody tells it which to select.
# Does it find the ones that matter?
#
# These reviews are made up, so the answer is known: the label is about the food, and the word about
# the service is noise.

# %%
import random

import pandas as pd

import pyro_nlp
from pyro_nlp.data import find_corpus

FOOD = {"good": ["delicious", "fresh", "tender"], "bad": ["burnt", "stale", "greasy"]}
SERVICE = ["friendly", "rude", "slow", "quick"]


def review(draw: random.Random) -> tuple[str, str, str]:
    label = draw.choice(list(FOOD))
    cue = draw.choice(FOOD[label])
    parts = [
        f"the {draw.choice(['fish', 'pie'])} was {cue}",
        f"our waiter was {draw.choice(SERVICE)}",
    ]
    return " and then ".join(draw.sample(parts, 2)), label, cue


draw = random.Random(0)
reviews = pd.DataFrame([review(draw) for _ in range(200)], columns=["text", "label", "cue"])
train, test = reviews[:160], reviews[160:]

# %% [markdown]
# ## One word in ten
#
# The selection is a latent variable, a chain of on and off. `select` is the share of words that it
# may use, and a multiplier raises the price of a word until that share holds.

# %%
run = pyro_nlp.train("rationale", train, select=0.1, epochs=10, batch_size=16, quiet=True)
predicted = run.predict(test)
chosen = predicted.rationale.map(lambda words: words[0]["text"])
found = (chosen == test.cue).mean()
print(f"accuracy {run.evaluate(test)['accuracy']:.0%}; the food's word is selected in {found:.0%}")

# %%
run.report(test, rows=5)["Predictions"]

# %% [markdown]
# ## What a rationale does not prove
#
# The predictor sees only the selected words, but the generator has read them all. It could signal
# the label by picking *the* for good and *was* for bad. So look at what is selected, by class,
# before you believe it.

# %%
pd.crosstab(chosen, predicted.prediction)

# %% [markdown]
# ## On real reviews
#
# Half a minute on Yelp's sentences, keeping three words in ten.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine.

# %%
page = None
if (yelp := find_corpus("yelp-sentences")).present:
    seen, unseen = (
        yelp.load(split).frame.sample(5000, random_state=0) for split in ("train", "dev")
    )
    real = pyro_nlp.train("rationale", seen, select=0.3, max_minutes=0.5, quiet=True)
    print(f"accuracy {real.evaluate(unseen)['accuracy']:.0%}")
    page = real.report(unseen, rows=8)["Predictions"]
page
