# %% [markdown]
# # Four rounds of labelling, and when to stop
#
# You have no test set, so you must judge a classifier by what it says of itself. Can you? Here we
# label what it suggests, and compare its claimed accuracy with the truth after each round.
#
# These are BBC articles (Greene and Cunningham, 2006) from the `demo` extra. The corpus's own
# labels stand in for yours.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import pyro_nlp
from pyro_nlp.data import find_corpus

news = find_corpus("bbc-news")
truth, test = news.load("train").frame[::3], news.load("test").frame
articles = truth.assign(label=truth.groupby("label").sample(2, random_state=0).label)

# %% [markdown]
# ## The loop
#
# `to_label` returns rows of your table with their own index, so the answers go straight back in.
# From the shell, `pyro-nlp suggest RUN articles.csv -n 20 --output next.csv` writes the same rows.

# %%
rounds = []
for number in range(5):
    run = pyro_nlp.train("classifier", articles, quiet=True)
    figures = run.inspect()["figures"]
    claim = [figures[key] for key in ("cv_accuracy", "cv_low", "cv_high")]
    rounds.append([articles.label.count(), *claim, run.evaluate(test)["accuracy"]])
    if number < 4:
        rows = run.to_label(articles, n=20).index
        articles.loc[rows, "label"] = truth.label[rows]  # This is where you would read them.

table = pd.DataFrame(rounds, columns=["labels", "claimed", "low", "high", "true"])
table

# %%
figure, axes = plt.subplots(figsize=(6, 3.5))
axes.fill_between(table.labels, table.low, table.high, alpha=0.2, label="its 95% interval")
axes.plot(table.labels, table.claimed, "o-", label="claimed")
axes.plot(table.labels, table.true, "ko--", label="true, on test articles")
axes.set(xlabel="Labels", ylabel="Accuracy")
axes.legend()
plt.show()

# %% [markdown]
# Most suggested articles are hard ones, so plain cross-validation on them would fall as the
# model improves. The claim corrects for that, by how much surer the model is of the unlabelled
# articles than of the held-out ones. Stop when the
# interval's lower end is good enough for you.
#
# ## Slips
#
# Suppose that a sports article is filed under business.
# `label_issues` cross-validates the table, and lists the
# labels that a model which has not seen them disbelieves.

# %%
slip = run.predict(articles[articles.label.isna() & (truth.label == "sports")]).confidence.idxmax()
articles.loc[slip, "label"] = "business"
issues = run.label_issues(articles, n=5)
issues.drop(columns="text")

# %% [markdown]
# ## Texts of no class
#
# `novelty` is the share of the known classes' texts that look more familiar. With `reject=0.05`, a
# text gets no class if that is over 95%, which also turns away about 5% of real articles.

# %%
texts = [test.text[0], "Fold two beaten eggs into warm flour, and bake it for half an hour."]
answers = run.predict(texts, reject=0.05)
answers
