# %% [markdown]
# # Phrases from plain sentences: a compound PCFG
#
# Can a model find the phrases of sentences when it never sees a tree? In the compound PCFG of Kim,
# Dyer and Rush (2019), each sentence draws a Gaussian code, a network turns the code into a
# grammar, and that grammar writes the sentence. A guide infers the code, and `PCFG` sums over the
# trees exactly.
#
# It needs [a corpus](../docs/data.md#corpora), which it downloads or finds in `PYRO_NLP_DATA`.

# %%
import random
import re
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_nlp.data import Words, find_corpus
from pyro_nlp.data.parsing.brackets import parse_tree
from pyro_nlp.distributions import PCFG, TreeCRF
from pyro_nlp.inference import Pathwise

SEED = 0
LONGEST = 20  # words in a sentence
VOCABULARY = 1000
NONTERMINALS = 10
PRETERMINALS = 20
CODE = 8
WIDTH = 64
BATCH = 16
EPOCHS = 8
RATE = 0.008
LEAN = 2.0  # towards right-branching trees, at the start

pyro.set_rng_seed(SEED)
torch.set_num_threads(1)

# %% [markdown]
# ## The sentences
#
# CRAFT is a treebank of biomedical articles (Verspoor et al., 2012). As is the custom, punctuation
# is removed, which we find by its gold tags. Beyond that, training sees only words, with one word
# for all numbers and one for all rare words. We keep sentences of 3 to 20 words, and one copy of
# each, since headings recur in every article.
#
# A batch holds sentences of one length, so nothing is padded.

# %%
PUNCTUATION = {",", ".", ":", "``", "''", "-LRB-", "-RRB-", "HYPH"}
Spans = set[tuple[int, int]]  # Each is a first word and a last word.


class Sentence(NamedTuple):
    words: tuple[str, ...]
    phrases: Spans  # for scoring only


def proper(spans: Spans, length: int) -> Spans:
    """Without single words and the whole sentence, which every tree has."""
    return {(first, last) for first, last in spans if 0 < last - first < length - 1}


def read(split: str) -> list[Sentence]:
    table, found = find_corpus("craft-treebank").load(split), {}
    for row, text in enumerate(table.frame.tree):
        tree = parse_tree(text, table.where(row))
        kept = [tag not in PUNCTUATION for tag in tree.tags]
        words = tuple(
            re.sub(r"^[\d.,]+$", "0", token.lower())
            for token, keep in zip(tree.tokens, kept, strict=True)
            if keep
        )
        if 3 <= len(words) <= LONGEST:
            spans = {(sum(kept[:start]), sum(kept[:end]) - 1) for start, end, _ in tree.brackets}
            found.setdefault(words, Sentence(words, proper(spans, len(words))))
    return list(found.values())


train, dev, test = map(read, ["train", "dev", "test"])
vocabulary = Words.fit((word for sentence in train for word in sentence.words), VOCABULARY)
print(f"{len(train)} training, {len(dev)} development and {len(test)} test sentences")


def batches(sentences: list[Sentence]) -> list[tuple[Tensor, list[Sentence]]]:
    shuffled, groups = random.sample(sentences, len(sentences)), []
    for length in range(3, LONGEST + 1):
        alike = [sentence for sentence in shuffled if len(sentence.words) == length]
        groups += [alike[start : start + BATCH] for start in range(0, len(alike), BATCH)]
    random.shuffle(groups)
    return [(torch.tensor([vocabulary.encode(x.words) for x in group]), group) for group in groups]


# %% [markdown]
# ## The model
#
# Each symbol has an embedding. Joined with the sentence's code, it gives the probabilities of the
# symbol's rules: the start picks a nonterminal, a nonterminal picks two children, and a preterminal
# picks a word. They are normalised, so `log_partition` is log p(words | code), with every tree
# counted. `pyro.factor` adds that to the model's density.
#
# The likelihood does little to tell trees that lean right from trees that lean left, and the start
# decides between them. So we give the model what the right-branching baseline knows about English:
# rules whose left child is a word and whose right child is a phrase start with a higher score.


# %%
class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        )

    def forward(self, states: Tensor) -> Tensor:
        return states + self.inner(states)


class Choice(nn.Module):
    """From codes [B, K], each symbol's log-probabilities: [B, symbols, outcomes]."""

    def __init__(self, symbols: int, outcomes: int, depth: int) -> None:
        super().__init__()
        self.symbols = nn.Parameter(torch.randn(symbols, WIDTH))
        self.code = nn.Linear(CODE, WIDTH)
        self.hidden = nn.Sequential(*(Residual() for _ in range(depth)))
        self.output = nn.Linear(WIDTH, outcomes)

    def forward(self, code: Tensor) -> Tensor:
        return self.output(self.hidden(self.symbols + self.code(code)[:, None])).log_softmax(-1)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.size = NONTERMINALS + PRETERMINALS
        self.root = Choice(1, NONTERMINALS, depth=2)
        self.children_of = Choice(NONTERMINALS, self.size**2, depth=0)
        self.word_of = Choice(PRETERMINALS, len(vocabulary), depth=2)
        with torch.no_grad():
            bias = self.children_of.output.bias.view(self.size, self.size)  # left, right
            bias[NONTERMINALS:, :NONTERMINALS] += LEAN

    def grammar(self, code: Tensor, words: Tensor) -> PCFG:
        terminals = self.word_of(code).take_along_dim(words[:, None], -1).mT  # [B, N, T]
        rules = self.children_of(code).unflatten(-1, (self.size, self.size))  # [B, A, A+T, A+T]
        return PCFG(terminals, rules, self.root(code)[:, 0])

    def forward(self, words: Tensor) -> None:
        with pyro.plate("sentences", len(words), dim=-1):
            code = pyro.sample("code", dist.Normal(torch.zeros(CODE), 1.0).to_event(1))
            pyro.factor("words", self.grammar(code, words).log_partition)


# %% [markdown]
# ## The guide
#
# The tree is summed out, so the guide has only the code to infer. An LSTM reads the sentence.


# %%
class Guide(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(vocabulary), 64)
        self.lstm = nn.LSTM(64, 64, batch_first=True, bidirectional=True)
        self.head = nn.Linear(128, 2 * CODE)

    def posterior(self, words: Tensor) -> dist.Distribution:
        states, _ = self.lstm(self.embed(words))
        loc, log_scale = self.head(states.amax(1)).chunk(2, -1)
        return dist.Normal(loc, log_scale.exp()).to_event(1)

    def forward(self, words: Tensor) -> None:
        with pyro.plate("sentences", len(words), dim=-1):
            pyro.sample("code", self.posterior(words))


model, guide = Model(), Guide()

# %% [markdown]
# ## Parsing, and its score
#
# To parse, we take the guide's mean code. The grammar's `mode` is the likeliest tree with its
# symbols, but only brackets are scored. Summing the `marginals` over symbols gives each span's
# probability of being a phrase, and a `TreeCRF` finds the tree with the most brackets right in
# expectation.
#
# The score is unlabelled bracket F1, with the counts of all sentences pooled. Single words and the
# whole sentence do not count, and a span with several labels counts once.


# %%
@torch.no_grad()
def parse(words: Tensor) -> list[Spans]:
    grammar = model.grammar(guide.posterior(words).mean, words)
    trees = TreeCRF(grammar.marginals.sum(-1, keepdim=True)).mode[..., 0]
    return [set(map(tuple, tree.nonzero().tolist())) for tree in trees]


def right_branching(words: Tensor) -> list[Spans]:
    count, length = words.shape
    return count * [{(first, length - 1) for first in range(length)}]


def left_branching(words: Tensor) -> list[Spans]:
    count, length = words.shape
    return count * [{(0, last) for last in range(length)}]


def bracket_f1(parser: Callable[[Tensor], list[Spans]], sentences: list[Sentence]) -> float:
    shared = total = 0
    for words, group in batches(sentences):
        for spans, sentence in zip(parser(words), group, strict=True):
            guessed = proper(spans, len(sentence.words))
            shared += len(guessed & sentence.phrases)
            total += len(guessed) + len(sentence.phrases)
    return 2 * shared / total


# %% [markdown]
# ## Training
#
# `Pathwise` is the ELBO with reparameterised codes and an exact KL. The development trees only
# report progress: the last epoch's model is the one that is tested.

# %%
untrained = bracket_f1(parse, test)
objective = Pathwise()
weights = [*model.parameters(), *guide.parameters()]
optimizer = torch.optim.Adam(weights, RATE, betas=(0.75, 0.999), fused=True)
for epoch in range(1, EPOCHS + 1):
    total = 0.0
    for words, _ in batches(train):
        loss = objective(model, guide, words)
        optimizer.zero_grad()
        (loss / len(words)).backward()
        nn.utils.clip_grad_norm_(weights, 3.0)
        optimizer.step()
        total += loss.item()
    nats = total / sum(len(sentence.words) for sentence in train)
    print(f"epoch {epoch}: {nats:.3f} nats a word, development F1 {bracket_f1(parse, dev):.1%}")

# %% [markdown]
# ## The result
#
# These are the scores on 3,769 test sentences, after training on the words of 7,644. The settings
# were chosen with the development trees. A run takes about four minutes on one core.
#
# | Trees | Seeds | Bracket F1 |
# |---|---|---|
# | left-branching | | 9.1 |
# | right-branching | | 38.3 |
# | the model before training | 0 to 2 | 37.2 to 38.1 |
# | compound PCFG | 0 to 2 | 40.3 to 47.5 |
# | compound PCFG with `LEAN = 0.0` | 0 | 11.3 |
#
# Each seed beats right-branching trees, by 2 to 9 points, and the default seed is the best of the
# three. But the model needs its start. Without it, the grammar leans left and its trees are mostly
# wrong, although its training ELBO is as good.

# %%
table = pd.Series(
    {
        "left-branching": bracket_f1(left_branching, test),
        "right-branching": bracket_f1(right_branching, test),
        "before training": untrained,
        "compound PCFG": bracket_f1(parse, test),
    }
)
print((100 * table).round(1).to_string())

for sentence in [x for x in dev if len(x.words) == 8][:3]:
    shown = list(sentence.words)
    for first, last in proper(parse(torch.tensor([vocabulary.encode(shown)]))[0], len(shown)):
        shown[first], shown[last] = f"[{shown[first]}", f"{shown[last]}]"
    print(*shown)

# %% [markdown]
# ## From here
#
# - `grammar.sample()`, `top_k(5)` and `entropy()` show how unsure a parse is.
# - If some brackets are known, pass a mask of the spans that do not cross them to `constrain`, and
#   train on that distribution's `log_partition`.
# - For hundreds of symbols, `LowRankPCFG` takes three factors in place of `rules`.
