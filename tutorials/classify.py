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
# `classifier` has a generative story: pick a class, then write words that suit it. For an
# unlabelled article the class is latent, and training must guess one that explains the words. So
# words that no labelled article has are tied to classes by the words that they occur with.
#
# That works only if your classes are what the texts mostly differ by. So it also holds out some
# labels in turn, and weighs the story by how well it predicts them. It reports that weight.

# %%
alone = pyro_nlp.train("classifier", labelled, quiet=True)
run = pyro_nlp.train("classifier", articles, quiet=True)
print(*run.inspect()["findings"], sep="\n")

# %% [markdown]
# With 25 labels the interval is wide. Here we have test articles, which narrow it.

# %%
accuracy = {
    "25 labels": alone.evaluate(test)["accuracy"],
    "and text": run.evaluate(test)["accuracy"],
}
accuracy

# %% [markdown]
# Check that the classes mean what you meant, and which are taken for which.

# %%
for label, words in run.top_words(8).items():
    print(f"{label}:", *words)

# %%
run.confusion(test)

# %% [markdown]
# ## Which answers to check
#
# Most mistakes are among the least confident predictions, so those are the rows to read.
# [Another tutorial](labelling.py) chooses what to label next.

# %%
predicted = run.predict(test).sort_values("confidence")
wrong = predicted.prediction != predicted.label
print(f"The 100 least confident rows hold {wrong[:100].sum()} of the {wrong.sum()} mistakes")
predicted[["label", "prediction", "confidence"]].head()

# %% [markdown]
# `run.save("runs/news")` keeps the model for `pyro-nlp predict`. In a notebook, the next cell shows
# its scores, and the unlabelled articles that it is least sure of.

# %%
run.report(articles, rows=3)
