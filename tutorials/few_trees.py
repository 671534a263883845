# %% [markdown]
# # Parsing with few trees
#
# Trees are costly to annotate. What does a parser learn from a few, does unparsed text help, and
# which sentences should be annotated next?
#
# The language here is made up, so that this runs in seconds. A phrase with *of* belongs to the noun
# before it, and one with *near* to the verb.

# %%
import random

import pandas as pd
from pyro import poutine

import pyro_nlp
from pyro_nlp.data import find_corpus

NOUNS, VERBS = ["fox", "miller", "boat", "heron", "mill"], ["sees", "follows", "paints"]


def sentence(draw: random.Random) -> tuple[list[str], list[int], list[str]]:
    tokens = ["the", draw.choice(NOUNS), draw.choice(VERBS), "a", draw.choice(NOUNS)]
    heads, relations = [2, 3, 0, 5, 3], ["det", "nsubj", "root", "det", "obj"]
    for case in draw.choices(["of", "near"], k=draw.randint(0, 3)):
        last = len(tokens)
        tokens += [case, "the", draw.choice(NOUNS)]
        heads += [last + 3, last + 3, last if case == "of" else 3]
        relations += ["case", "det", "nmod" if case == "of" else "obl"]
    return tokens, heads, relations


def treebank(size: int, seed: int) -> pd.DataFrame:
    draw = random.Random(seed)
    rows = [sentence(draw) for _ in range(size)]
    return pd.DataFrame(rows, columns=["tokens", "heads", "relations"])


parsed, test = treebank(4, seed=0), treebank(100, seed=2)
unparsed = treebank(48, seed=1)

# %% [markdown]
# ## Two parsers
#
# `perturb-and-parse` is an autoencoder whose code is a tree, and whose guide is the parser. With
# trees alone it is an ordinary CRF parser. On unparsed text, it adds noise to its arc scores,
# parses softly, and asks a decoder to regenerate the words through that tree.
#
# The labels of `unlabeled` are never read. Both parsers get about as many updates.

# %%
small = {"character_size": 0, "hidden_size": 32, "layers": 1, "decoder_size": 16, "quiet": True}
small |= {"learning_rate": 0.01}
alone = pyro_nlp.train("perturb-and-parse", parsed, epochs=75, **small)
both = pyro_nlp.train("perturb-and-parse", parsed, unlabeled=unparsed, epochs=15, **small)
table = pd.DataFrame({"trees alone": alone.evaluate(test), "with text": both.evaluate(test)}).T
table[["uas", "las"]].round(3)

# %% [markdown]
# Text can hurt as well as help, and seeds differ by several points. Over three seeds on real
# treebanks [it gives no gain](../docs/results.md#dependency-parsers), so compare before you rely
# on it.
#
# ## The soft tree
#
# This is what the decoder is given: for each word, weights on its head that sum to 1. It is smooth
# in the arc scores, so the decoder's gradient reaches the parser.

# %%
longest = test.loc[[test.tokens.map(len).idxmax()]]
words = longest.tokens.iloc[0]
trees = poutine.trace(both.guide).get_trace(both.batch(longest, labels=False)).nodes["tree"]["fn"]
soft = trees.relaxed(temperature=1.0).rsample()[0].detach()
pd.DataFrame(soft.numpy(), index=words, columns=["root", *words]).round(1)

# %% [markdown]
# ## Where the parser is unsure
#
# Each arc's confidence is its exact probability under the CRF. A parser of four trees is
# overconfident, but its wrong arcs still have less. So the weakest sentences are those with most
# to correct. With so few trees, any four more may teach it as much.

# %%
arcs = alone.predict(test).explode(["heads", "prediction", "confidence"])
confidence = arcs.confidence.astype(float).groupby(arcs.heads == arcs.prediction).mean()
confidence.rename({True: "right arcs", False: "wrong arcs"}).round(2)

# %%
weakest = alone.predict(unparsed).confidence.map(min).nsmallest(4).index
more = pd.concat([parsed, unparsed.loc[weakest]])
after = pyro_nlp.train("perturb-and-parse", more, epochs=75, **small).evaluate(test)["uas"]
print(f"UAS {table.uas['trees alone']:.3f} from 4 trees, and {after:.3f} with those 4 more")

# %% [markdown]
# ## On a real treebank
#
# With 100 English trees and their tags, does confidence still tell right arcs from wrong?
# This runs if [the corpus](../docs/data.md#corpora) is on your machine, for half a minute.

# %%
bands = None
if (english := find_corpus("ud-english-partut")).present:
    seen = english.load("train").frame.sample(100, random_state=0)
    real = pyro_nlp.train("perturb-and-parse", seen, max_minutes=0.5, quiet=True)
    arcs = real.predict(english.load("dev").frame).explode(["heads", "prediction", "confidence"])
    sure = pd.cut(arcs.confidence.astype(float), [0, 0.5, 0.9, 0.99, 1])
    right = arcs.heads.astype(int) == arcs.prediction
    bands = right.groupby(sure, observed=True).agg(arcs="size", right="mean").round(2)
bands

# %% [markdown]
# ## With your own files
#
# ```sh
# pyro-nlp train perturb-and-parse --train few.conllu --unlabeled more.conllu
# pyro-nlp predict runs/perturb-and-parse more.conllu --output parsed.conllu --confidence
# ```
#
# The parser reads parts of speech where a file has them, so tag the unparsed text if you can.
