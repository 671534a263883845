# %% [markdown]
# # A structure of your own: trees with valence
#
# What if the library lacks your structure? Write its recurrence, and `RecurrenceCRF` makes it a
# distribution with sums, marginals, samples, entropy and best structures. We do that for the
# dependency model with valence, or DMV (Klein and Manning, 2004), and then induce English trees
# with it from parts of speech.
#
# It needs [a corpus](../docs/data.md#corpora), which it downloads or finds in `PYRO_NLP_DATA`.

# %%
from itertools import permutations, product
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pyro_nlp.data import Vocabulary, find_corpus
from pyro_nlp.distributions import Chart, DependencyCRF, RecurrenceCRF, Weights

N = 10  # words in the longest sentence
STEPS = 100
RATE = 0.1
DISTANCE = 0.3  # an arc's cost for each word of its length

pyro.set_rng_seed(0)
torch.set_num_threads(1)

# %% [markdown]
# ## The recurrence
#
# In the DMV a head takes its dependents on each side, from the nearest outwards. Before each one
# it decides to go on, and after the last it decides to stop. Both decisions depend on its
# *valence*: whether it has a dependent on that side yet. So a tree's score is more than a sum over
# arcs, and `DependencyCRF` cannot express it.
#
# `axes` names the tables of scores. `recurrence` gets them without batch axes, as weights that are
# indexed as in NumPy: `*` joins the parts of one tree, and `sum` joins alternatives. It fills three
# arrays, each indexed by a side, a head, and the word at which the span ends on that side:
#
# - `half`: the head with some whole dependents, which reach to `end`. It may yet take more.
# - `done`: the same, after the head has stopped.
# - `arc`: the head has just taken `end`, which so far has only the side that faces the head.
#
# Cells may be assigned in any order, since the library works out which needs which.

# %%
LEFT, RIGHT = 0, 1


class Valence(RecurrenceCRF):
    """Projective trees with one root. A value marks its cells of `arcs`."""

    axes = {
        "arcs": "N, N+1",  # word, head; head 0 is the root, and word i is head i + 1
        "go": "N, 2, 2",  # head, side, valence
        "stop": "N, 2, 2",
    }

    @staticmethod
    def recurrence(chart: Chart, arcs: Weights, go: Weights, stop: Weights) -> dict[int, Weights]:
        n = len(arcs)
        half, done, arc = (chart.new(name, 2, n, n) for name in ("half", "done", "arc"))
        for head, side in product(range(n), (LEFT, RIGHT)):
            half[side, head, head] = 1  # the head alone
            done[side, head, head] = stop[head, side, 0]

        for head, end in permutations(range(n), 2):
            side, back, step = (RIGHT, LEFT, 1) if end > head else (LEFT, RIGHT, -1)

            # The head's half reaches to `edge`. It goes on, and the inner side of `end` meets it.
            edge = np.arange(head, end, step)
            going = half[side, head, edge] * go[head, side, np.where(edge == head, 0, 1)]
            meeting = (going * done[back, end, edge + step]).sum()
            arc[side, head, end] = meeting * arcs[end, head + 1]

            # The head's last dependent adds its outer side, which reaches to `end`.
            last = edge + step
            half[side, head, end] = (arc[side, head, last] * done[side, last, end]).sum()
            done[side, head, end] = half[side, head, end] * stop[head, side, 1]

        # For each length m, one word is the root's, and its two sides cover the sentence.
        return {
            m: (arcs[:m, 0] * done[LEFT, :m, 0] * done[RIGHT, :m, m - 1]).sum()
            for m in range(1, n + 1)
        }


# %% [markdown]
# ## Is it right?
#
# With every score zero, each tree weighs 1, so the partition function must count the projective
# trees with one root: C(3n - 2, n - 1) / n for n words. With scores on arcs alone, the marginals
# must be those of `DependencyCRF`. And the expected `counts` must show each word stopping once
# on each side, and going on once for each dependent.

# %%
sizes, nothing = torch.arange(1, N + 1), torch.zeros(N, 2, 2)
counted = Valence(torch.zeros(N, N + 1), nothing, nothing, sizes).log_partition.exp()
known = torch.tensor([comb(3 * n - 2, n - 1) / n for n in range(1, N + 1)])
assert torch.allclose(counted, known)
print("Trees of 1 to 5 words:", counted[:5].round().long().tolist())

scores = torch.randn(N, N + 1)
marginals = Valence(scores, nothing, nothing).marginals
assert torch.allclose(marginals, DependencyCRF(scores).marginals, atol=1e-5)

counts = Valence(scores, *torch.randn(2, N, 2, 2)).counts
assert torch.allclose(counts["stop"].sum(-1), torch.ones(N, 2))
assert torch.allclose(counts["go"].sum((1, 2)), counts["arcs"][:, 1:].sum(0))

# %% [markdown]
# ## The sentences
#
# We take the sentences of 2 to 10 words, without their punctuation, from the English Web Treebank
# of Universal Dependencies (Silveira et al., 2014). The model sees only their gold parts of speech.
# `ud-english-ewt` trains on the treebank's dev file, so we hold out every fifth of those sentences
# for development.
#
# The recurrence is traced once for each size of its tables, so all sentences are padded to `N`.


# %%
class Sentences(NamedTuple):
    tags: Tensor  # [B, N]
    lengths: Tensor  # [B]
    heads: Tensor  # [B, N], for scoring only; -1 in padding


def read(split: str) -> list[tuple[list[str], list[int]]]:
    frame, found = find_corpus("ud-english-ewt").load(split).frame, []
    for tags, heads in zip(frame.upos, frame.heads, strict=True):
        kept = [i for i, tag in enumerate(tags) if tag != "PUNCT"]
        numbers = {0: 0} | {i + 1: number for number, i in enumerate(kept, 1)}
        heads = [numbers.get(int(heads[i])) for i in kept]
        if 2 <= len(kept) <= N and None not in heads:
            found.append(([tags[i] for i in kept], heads))
    return found


def padded(rows: list[tuple[list[str], list[int]]]) -> Sentences:
    return Sentences(
        torch.tensor([vocabulary.encode(tags) + [0] * (N - len(tags)) for tags, _ in rows]),
        torch.tensor([len(tags) for tags, _ in rows]),
        torch.tensor([heads + [-1] * (N - len(heads)) for _, heads in rows]),
    )


rows = read("train")
vocabulary = Vocabulary.fit(tag for tags, _ in rows for tag in tags)
train = padded([row for i, row in enumerate(rows) if i % 5])
dev, test = padded(rows[::5]), padded(read("test"))
print(f"{len(train.tags)} training, {len(dev.tags)} development, {len(test.tags)} test sentences")

# %% [markdown]
# ## The model
#
# The root picks a tag. Each head then decides to go on or stop given its tag, the side and its
# valence, and picks each dependent's tag given its own and the side. With those log-probabilities
# as scores, `log_partition` is log p(tags), and `pyro.factor` adds it to the model's density. The
# tree is summed out, so no guide is needed. Training climbs that likelihood from uniform
# probabilities.
#
# Likelihood alone does not lead to the treebank's trees, in which function words hang below content
# words. So the model can take two hints, as penalties on arcs: function words are seldom heads, and
# arcs are short. With those, it climbs a penalised likelihood.

# %%
FUNCTION_WORDS = vocabulary.encode(["ADP", "AUX", "CCONJ", "DET", "PART", "SCONJ"])
offsets = torch.arange(N)[:, None] - torch.arange(N)  # [word, head]


def hints(tags: Tensor, leaves: bool, distance: float) -> Tensor:
    """Scores for arcs, [B, N, N+1]."""
    barred = torch.isin(tags, torch.tensor(FUNCTION_WORDS)) & leaves
    return pad(-10.0 * barred[:, None] - distance * offsets.abs(), (1, 0))


class DMV(nn.Module):
    def __init__(self, leaves: bool, distance: float) -> None:
        super().__init__()
        size, self.leaves, self.distance = len(vocabulary), leaves, distance
        self.root = nn.Parameter(torch.zeros(size))
        self.dependent = nn.Parameter(torch.zeros(size, 2, size))  # head, side, dependent
        self.decision = nn.Parameter(torch.zeros(size, 2, 2, 2))  # head, side, valence, go or stop

    def trees(self, sentences: Sentences) -> Valence:
        tags, side = sentences.tags, torch.where(offsets > 0, RIGHT, LEFT)
        root = self.root.log_softmax(-1)[tags, None]
        dependent = self.dependent.log_softmax(-1)[tags[:, None], side, tags[:, :, None]]
        go, stop = self.decision.log_softmax(-1)[tags].unbind(-1)
        arcs = torch.cat([root, dependent], -1) + hints(tags, self.leaves, self.distance)
        return Valence(arcs, go, stop, sentences.lengths)

    def forward(self, sentences: Sentences) -> None:
        with pyro.plate("sentences", len(sentences.tags), dim=-1):
            pyro.factor("tags", self.trees(sentences).log_partition)


def fit(model: DMV) -> DMV:
    objective, optimizer = pyro.infer.Trace_ELBO(), torch.optim.Adam(model.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        objective.differentiable_loss(model, lambda _: None, train).backward()
        optimizer.step()
    return model


def attachment(heads: Tensor, sentences: Sentences) -> float:
    """The share of words that get their true head."""
    return float((heads == sentences.heads)[sentences.heads >= 0].float().mean())


# %% [markdown]
# ## The result
#
# These are the shares of words that get their true head, in 1,020 test sentences, after training on
# the gold tags of 784. Training draws nothing at random, so there is no range over seeds. The whole
# script takes about 10 seconds on one core.
#
# | Parser | Hints | Directed attachment |
# |---|---|---|
# | previous word | | 15.7% |
# | next word | | 35.4% |
# | next content word | function words | 42.1% |
# | DMV | | 26.5% |
# | DMV | short arcs | 28.8% |
# | DMV | function words | 31.8% |
# | DMV | both | 49.4% |
#
# The DMV needs both hints to beat the next word. It then also beats the rule that takes the nearest
# content word to the right, which knows as much. The gain is fragile. `DISTANCE` was chosen with
# the development trees, where 0.3 to 0.5 gives 53% or 54%, but 0.2 gives 40% and 0.6 gives 43%.


# %%
def next_word(sentences: Sentences, skipped: list[int]) -> Tensor:
    """Each word hangs from the next whose tag is not skipped, or else from the root."""
    real = torch.arange(N) < sentences.lengths[:, None]
    usable = real & ~torch.isin(sentences.tags, torch.tensor(skipped))
    return pad(usable[:, None] & (offsets < 0), (1, 0)).int().argmax(-1)


models = {
    "DMV": fit(DMV(leaves=False, distance=0.0)),
    "DMV, short arcs": fit(DMV(leaves=False, distance=DISTANCE)),
    "DMV, function words": fit(DMV(leaves=True, distance=0.0)),
    "DMV, both hints": fit(DMV(leaves=True, distance=DISTANCE)),
}


def compare(sentences: Sentences) -> dict[str, float]:
    guesses = {
        "previous word": torch.arange(N),
        "next word": next_word(sentences, []),
        "next content word": next_word(sentences, FUNCTION_WORDS),
        **{name: model.trees(sentences).mode.argmax(-1) for name, model in models.items()},
    }
    return {name: attachment(heads, sentences) for name, heads in guesses.items()}


table = pd.DataFrame({"development": compare(dev), "test": compare(test)})
print((100 * table).round(1))

# %% [markdown]
# We wrote only a sum, but the distribution also has each sentence's best trees and its entropy.

# %%
row = int((dev.lengths - 6).abs().argmin())
length = int(dev.lengths[row])
trees = models["DMV, both hints"].trees(Sentences(*(x[row : row + 1] for x in dev)))
tags = [vocabulary.symbols[tag] for tag in dev.tags[row, :length]]
print(*tags, "| true heads", dev.heads[row, :length].tolist())
for tree, log_prob in zip(*trees.top_k(3), strict=True):
    print(tree[0, :length].argmax(-1).tolist(), f"{log_prob.exp().item():.2f}")
print(f"Entropy: {trees.entropy().item():.2f} nats")

# %% [markdown]
# ## From here
#
# - For EM in place of gradients, add up `counts` by tag and normalise them.
# - `Valence` can be a `pyro.sample` site, in a model or a guide, like
#   [any latent tree](latent_tree.py).
# - For a third valence, make the last axis of `go` and `stop` longer, and give `half` an axis that
#   counts the dependents.
