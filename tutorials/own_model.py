# %% [markdown]
# # A model of your own: ProdLDA under another prior
#
# Every model of the catalogue is one file, meant to be copied. We copy `prodlda`, give its code a
# Laplace prior in place of the Gaussian, and train both. Does the peaked prior make a document's
# topics fewer?
#
# Run this file as a script, or turn it into a notebook with `jupytext --to ipynb`. It reads BBC
# articles (Greene and Cunningham, 2006), from the `demo` extra.
#
# ## The copy
#
# You would make these edits in an editor. The imports become absolute, and the entry gets a name of
# its own.

# %%
import inspect
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pandas as pd

import pyro_nlp
from pyro_nlp.catalogue.topics import prodlda

source = inspect.getsource(prodlda)
for dots, package in ("...", ""), ("..", "catalogue."), (".", "catalogue.topics."):
    source = source.replace(f"from {dots}", f"from pyro_nlp.{package}")
source = source.replace('name="prodlda"', 'name="laplace-prodlda"')
print(inspect.getsource(prodlda.ProdLDA.forward))

# %% [markdown]
# That is the whole story, and its first site is the prior. A Laplace distribution has the same
# variance if its scale is smaller by the root of 2.

# %%
source = source.replace("import Normal", "import Laplace")
source = source.replace(
    "Normal(self.origin, self.scale)", "Laplace(self.origin, self.scale / 2**0.5)"
)

folder = tempfile.TemporaryDirectory()
Path(folder.name, "laplace_prodlda.py").write_text(source)
sys.path.append(folder.name)
mine = import_module("laplace_prodlda")

# %% [markdown]
# ## Training both
#
# `train` takes an entry wherever it takes a name. Nothing else needs an edit: the objective and the
# figures read the prior from the model's trace, so the KL below is to the Laplace distribution.

# %%
options = {"num_topics": 10, "vocabulary_size": 1000, "epochs": 40, "quiet": True}
options["full_length"] = 0  # the plain ELBO, so that the priors alone differ
runs = {
    "Gaussian": pyro_nlp.train("prodlda", "bbc-news", **options),
    "Laplace": pyro_nlp.train(mine.ENTRY, "bbc-news", **options),
}
rows = {}
for name, run in runs.items():
    figures = run.evaluate("bbc-news", importance_samples=10)
    rows[name] = {key: figures[key] for key in ("elbo", "kl", "coherence")}
    rows[name]["largest_share"] = run.proportions("bbc-news").max(axis=1).mean()
table = pd.DataFrame(rows).T
print(table.round(3))

# %% [markdown]
# No: under both, a document's largest topic has a little under half of it, and the bounds are
# within a few nats. The guide is still Gaussian, so it cannot follow the prior's peak. The next
# experiment is a guide of your own, in `build`.
#
# ## Keeping it
#
# A run folder holds the model's name, and never its code. Another process must import the file and
# call `add_entry(ENTRY)` before `load`, or name the file to a command:
# `pyro-nlp evaluate DIR --data bbc-news --entry laplace_prodlda.py`.

# %%
runs["Laplace"].save(Path(folder.name, "run"))
again = pyro_nlp.load(Path(folder.name, "run"))
print(again, *again.top_words(6).values(), sep="\n")
