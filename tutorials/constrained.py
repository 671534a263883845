# %% [markdown]
# # Constrained generation: masking, and the true conditional
#
# To make a language model follow a pattern, most tools mask the tokens that would break it. The
# text is then valid, but it is not what the model believes given the pattern. Here we see the two
# differ, and correct one to the other with sequential Monte Carlo (SMC).
#
# This needs the `transformers` extra, and downloads DistilGPT2. It takes about a minute on a CPU.

# %%
import os

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pyro_nlp.distributions import Automaton, LanguageModel
from pyro_nlp.inference import sequential_monte_carlo

NAME = os.environ.get("TUTORIAL_MODEL", "distilbert/distilgpt2")
model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
torch.manual_seed(0)

# %% [markdown]
# ## A model is a distribution
#
# `LanguageModel` is the distribution of a prompt's continuations. A value is a row of tokens, which
# the end token fills up. This one must also end its line, so we make the line break its end token.

# %%
(newline,) = tokenizer.encode("\n", add_special_tokens=False)
lm = LanguageModel.from_texts(
    model, tokenizer, "Buckingham Palace is in", max_length=5, end=newline, enumerable=True
)
print(lm.decode(lm.sample([4]), tokenizer))

# %% [markdown]
# ## Masking
#
# We allow four answers. `constrain` renormalises each step over the tokens that can still finish
# one of them.

# %%
answers = Automaton.from_regex(r" (Paris|London|the sea|a box)\.", tokenizer)
masked = lm.constrain(answers)


def shares(values: torch.Tensor, log_weights: torch.Tensor) -> pd.Series:
    """Each text's share of the weight. A text has several tokenisations, which are added up."""
    weights = pd.Series(log_weights.softmax(0).tolist(), lm.decode(values, tokenizer))
    return weights.groupby(level=0).sum()


table = pd.DataFrame({"masking": shares(masked.sample([1000]), torch.zeros(1000))})
print(table.round(2))

# %% [markdown]
# Masking chooses the first token without looking further. " the" and " a" are likely ways to go on,
# so it takes them, and is then forced to finish with words that the model finds absurd.
#
# ## The true conditional
#
# This language is small enough to list, in every tokenisation. The model's own probabilities of
# those values, renormalised once, are the conditional.

# %%
every = masked.enumerate_support()
with torch.no_grad():
    log_probs = lm.log_prob(every)
table = table.join(shares(every, log_probs).rename("exact"), how="outer")

# %% [markdown]
# SMC needs no list. Its particles follow the masked model, and each is weighted by the probability
# that masking took from it. When the weights grow uneven, the heavy particles are copied in place
# of the light ones. The weights' mean estimates the chance that the model obeys unaided.

# %%
values, log_weights = sequential_monte_carlo(lm, answers, particles=1000)
table["SMC"] = shares(values, log_weights)
table = table.fillna(0)
print(table.round(2))
errors = table.drop(columns="exact").sub(table.exact, axis=0).abs().sum() / 2
print(f"total variation from exact: masking {errors.masking:.2f}, SMC {errors.SMC:.2f}")
print(f"chance of obeying: {log_weights.exp().mean():.2g}, exactly {log_probs.exp().sum():.2g}")

# %% [markdown]
# ## A language too large to list
#
# Now a whole sentence must mention rain. Masking does not act until it has to, so it writes about
# anything and puts the word in at the last moment. The weights favour the particles that came to it
# by themselves.

# %%
stories = LanguageModel.from_texts(
    model, tokenizer, "The game was called off", max_length=12, end=newline
)
sentence = Automaton.from_regex(r"( [a-z]+)+\.", tokenizer)
rainy = sentence & Automaton.from_phrases(tokenizer, required=[" rain"])
print("masking:", *stories.decode(stories.constrain(rainy).sample([4]), tokenizer), sep="\n")
values, log_weights = sequential_monte_carlo(stories, rainy, particles=400)
print("SMC:", shares(values, log_weights).nlargest(4).round(2), sep="\n")

# %% [markdown]
# SMC can only reweight what its particles find. If nearly all of the weight ends on one text, use
# more particles, or a `potential` that rewards promising prefixes.
# [Language models](../docs/language-models.md) describes both.
