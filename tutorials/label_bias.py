# %% [markdown]
# # Label bias
#
# A transition system makes one decision at a time. Why does it matter whether each decision has its
# own softmax, or whole sequences have one?
#
# In these two sentences, the tag of *old* depends on a word that comes after it. With
# `lookahead=0`, no decision sees a later word.

# %%
import pandas as pd

import pyro_nlp

sentences = pd.DataFrame(
    {"text": ["the old sleep", "the old dog"], "tags": ["DET NOUN VERB", "DET ADJ NOUN"]}
)
small = {"lookahead": 0, "epochs": 60, "hidden_size": 32, "embedding_size": 16, "beam_size": 4}
small |= {
    "character_size": 0,
    "dropout": 0,
    "rarity": 0,
    "learning_rate": 0.02,
    "global_rate": 0.02,
}
runs = {
    kind: pyro_nlp.train(
        "global-transition-tagger", sentences, normalization=kind, quiet=True, **small
    )
    for kind in ("local", "global")
}

# %% [markdown]
# ## The probability of each right answer

# %%
chances = {}
for kind, run in runs.items():
    batch = run.batch(sentences)
    chances[kind] = run.model.decisions(batch).log_prob(batch.tags).exp().tolist()
table = pd.DataFrame(chances, index=sentences.text)
table.round(2)

# %% [markdown]
# The local model splits its probability at *old*, and cannot take that back. Whatever the third
# word is, the third decision's probabilities sum to 1 on both paths. So its two right answers
# together have at most 1, however long it trains or however wide its beam.
#
# The global model may give the third decision a low score on the wrong path, and so gets both
# right. A CRF such as `lstm-crf` is globally normalised too, and exactly. A beam earns its cost
# where the state is too rich for dynamic programming, as in `global-transition`'s parser.
