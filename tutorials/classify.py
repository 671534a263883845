# %% [markdown]
# # Classifying with 25 labels
#
# You have a pile of articles and time to label five of each kind. How good a classifier can you
# get?
#
# The data is a table with the columns `text` and `label`, in which most labels are empty. These are
# BBC articles (Greene and Cunningham, 2006), from the `demo` extra.

# %%
import pyro_nlp
from pyro_nlp.data import find_corpus

news = find_corpus("bbc-news")
articles, test = news.load("train").frame[::2], news.load("test").frame
labelled = articles.groupby("label").sample(5, random_state=0)
articles = articles.assign(label=labelled.label)  # empty in every other row
articles.label.value_counts(dropna=False)

# %% [markdown]
# ## With and without the unlabelled articles
#
# `ssvae` tells a story: pick a class, then write words that suit it. For an unlabelled article the
# class is latent, and the guide, which is the classifier, must guess one that explains the words.
# So words that no labelled article has are tied to classes by the company that they keep.

# %%
small = {"vocabulary_size": 3000, "epochs": 10, "quiet": True}
alone = pyro_nlp.train("ssvae", labelled, **small)
run = pyro_nlp.train("ssvae", articles, **small)
accuracy = {
    "25 labels": alone.evaluate(test)["accuracy"],
    "and text": run.evaluate(test)["accuracy"],
}
accuracy

# %% [markdown]
# Check that the classes mean what you meant. If the articles differed most in something other than
# your labels, the unlabelled ones would pull the classes towards that.

# %%
run.top_words(8)

# %% [markdown]
# ## What to label next
#
# Most mistakes are among the least confident predictions, so those are the rows to read.

# %%
predicted = run.predict(test).sort_values("confidence")
wrong = predicted.prediction != predicted.label
predicted[["label", "prediction", "confidence"]].head()

# %% [markdown]
# `run.save("runs/news")` keeps the model for `pyro-nlp predict`. In a notebook, the next cell shows
# its learning curves, its graph and some predictions.

# %%
run.report(articles, rows=3)
