# %% [markdown]
# # A latent tree in your own Pyro program
#
# Can a model find the dependency trees behind sentences when it never sees a tree? We write the
# model and a parser as its guide, train both, and check the parser against the truth.
#
# Run this file as a script, or turn it into a notebook with `jupytext --to ipynb`.

# %%
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pyro_nlp.distributions import DependencyCRF
from pyro_nlp.inference import LeaveOneOut, ScoreFunction

pyro.set_rng_seed(0)
torch.set_num_threads(1)  # The tensors are small.

# %% [markdown]
# ## Sentences with known trees
#
# A toy language has a word for the root and five others. First a tree is drawn, with short arcs
# more likely. Then each word is drawn given its head's word, from the top of the tree down.
#
# `DependencyCRF` takes scores `[..., N, N+1]` for each word and head. Head 0 is the root, so the
# word at index `i` is head `i + 1`. With `lengths`, sentences of several lengths share a tensor.

# %%
WORDS = ["ROOT", "sees", "cat", "old", "very", "so"]
GRAMMAR = torch.eye(6).roll(1, 1)[:, 1:] + 0.02  # Each word likes the next as its dependent.
N = 7

distance = (torch.arange(1, N + 1)[:, None] - torch.arange(N + 1)).abs()
short_arcs = -0.5 * distance * (torch.arange(N + 1) > 0)


def head_words(words: Tensor, heads: Tensor) -> Tensor:
    """The word that each word depends on. `heads` may have extra axes on the left."""
    return pad(words, (1, 0)).expand(*heads.shape[:-1], -1).gather(-1, heads)


def sentences(count: int) -> tuple[Tensor, Tensor, Tensor]:
    lengths = torch.randint(3, N + 1, [count])
    heads = DependencyCRF(short_arcs, lengths).sample()
    choices = dist.Categorical(GRAMMAR).sample([count, N]) + 1  # One for each possible head.
    words = torch.zeros_like(heads)
    for _ in range(N):  # Each round settles one more level of the trees.
        words = choices.gather(-1, head_words(words, heads)[..., None])[..., 0]
    return words, lengths, heads


train_words, train_lengths, _ = sentences(2_000)
test_words, test_lengths, test_heads = sentences(500)

# %% [markdown]
# ## The model and the guide
#
# The tree is a sample site like any other. The model has the same story as above, but must learn
# the grammar. The guide is a parser: it scores each arc from its two words and its length.
#
# The CRF ignores padding by itself, but the words' likelihood needs a mask.

# %%
Batch = tuple[Tensor, Tensor]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.grammar = nn.Parameter(torch.zeros(6, 5))

    def forward(self, batch: Batch) -> None:
        words, lengths = batch
        with pyro.plate("sentences", len(words), dim=-1):
            heads = pyro.sample("tree", DependencyCRF(short_arcs, lengths))
            each = dist.Categorical(logits=self.grammar[head_words(words, heads)])
            real = torch.arange(N) < lengths[:, None]
            pyro.sample("words", each.mask(real).to_event(1), obs=words - 1)


class Guide(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.affinity = nn.Parameter(torch.zeros(6, 6))
        self.reach = nn.Parameter(torch.tensor(1.0))

    def posterior(self, words: Tensor, lengths: Tensor) -> DependencyCRF:
        arcs = self.affinity[words[:, :, None], pad(words, (1, 0))[:, None]]
        return DependencyCRF(arcs + self.reach * short_arcs, lengths)

    def forward(self, batch: Batch) -> None:
        with pyro.plate("sentences", len(batch[0]), dim=-1):
            pyro.sample("tree", self.posterior(*batch))


def attachment(parser: DependencyCRF) -> float:
    """The share of test words that get their true head."""
    real = torch.arange(N) < test_lengths[:, None]
    return float((parser.mode == test_heads)[real].float().mean())


model, guide = Model(), Guide()
before = attachment(guide.posterior(test_words, test_lengths))
print(f"Before training: {before:.0%} of heads are right")

# %% [markdown]
# ## Training
#
# A tree cannot be reparameterised, so the guide learns by the score function. Stock
# `pyro.infer.TraceGraph_ELBO` would do. `ScoreFunction` adds two things: each of four trees is
# judged against the other three, and the KL between the two CRFs is exact, not sampled.

# %%
objective = ScoreFunction({"tree": LeaveOneOut()}, samples=4, exact_kl=True)
optimizer = torch.optim.Adam([*model.parameters(), *guide.parameters()], lr=0.1)
for step in range(300):
    rows = torch.randint(len(train_words), [64])
    loss = objective(model, guide, (train_words[rows], train_lengths[rows]), step)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step:3}: {loss.item() / train_lengths[rows].sum():.2f} nats a word")

# %% [markdown]
# ## What did it learn?
#
# Some sentences are ambiguous, so even the true grammar makes mistakes. Its posterior is a
# `DependencyCRF` too, which shows how well any parser could do.

# %%
true_arcs = dist.Categorical(GRAMMAR).logits[
    pad(test_words, (1, 0))[:, None], test_words[..., None] - 1
]
ceiling = attachment(DependencyCRF(true_arcs + short_arcs, test_lengths))
after = attachment(guide.posterior(test_words, test_lengths))
print(f"After training: {after:.0%}; with the true grammar: {ceiling:.0%}")

parser = guide.posterior(test_words[:1], test_lengths[:1])
length = int(test_lengths[0])
print(
    *(WORDS[word] for word in test_words[0, :length]),
    "| true heads",
    test_heads[0, :length].tolist(),
)
for heads, log_prob in zip(*parser.top_k(3), strict=True):
    print(heads[0, :length].tolist(), f"{log_prob.exp().item():.2f}")

# %% [markdown]
# ## From here
#
# - Pass `projective=False` to all the CRFs to allow crossing arcs. Nothing else changes.
# - If some trees are known, observe them with `obs=`; if only some arcs are, use `constrain`.
# - If the model can read soft trees, `relaxed(temperature)` gives pathwise but biased gradients.
