# %% [markdown]
# # A rationale in words, learned from answers alone
#
# Some questions take two steps. Here a language model first writes a simpler question, and then
# answers that one. Nobody shows it the simpler question: that is a latent variable, and training
# raises the probability of the right answer with it summed out.
#
# This needs the `transformers` extra, and downloads Flan-T5 small. It takes a few minutes on a CPU.
#
# ## Made-up stories
#
# Three people each have a thing and are in a place. The question asks where a thing is.

# %%
import os
import random
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import pyro
import torch
from torch import Tensor
from torch.nn import Module
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from pyro_nlp.distributions import Automaton, LanguageModel
from pyro_nlp.inference import FromPrior, Objective, PriorSamples

NAME = os.environ.get("TUTORIAL_MODEL", "google/flan-t5-small")
STEPS, LENGTH = int(os.environ.get("TUTORIAL_STEPS", "30")), 16
tokenizer = AutoTokenizer.from_pretrained(NAME)

PEOPLE = ["Anna", "Ben", "David", "Mary", "Paul", "Sarah"]
THINGS = ["key", "ball", "book", "lamp", "coin", "map"]
PLACES = ["garden", "kitchen", "office", "garage", "park", "shop"]


class Problem(NamedTuple):
    story: str
    question: str
    answer: str
    owner: str  # Training never reads this.


def problems(count: int, draw: random.Random) -> list[Problem]:
    found = []
    for _ in range(count):
        people, things, places = (draw.sample(words, 3) for words in (PEOPLE, THINGS, PLACES))
        facts = [f"{x} has the {y}." for x, y in zip(people, things, strict=True)]
        facts += [f"{x} is in the {y}." for x, y in zip(people, places, strict=True)]
        story = " ".join(draw.sample(facts, len(facts)))
        found.append(Problem(story, f"Where is the {things[0]}?", places[0], people[0]))
    return found


test = problems(100, random.Random(-1))
print(*test[0][:3], sep="\n")

# %% [markdown]
# ## Two Pyro models
#
# Both use one network, and choose their answer among the places. The first answers at once. The
# second draws a rationale of the form "Where is Anna?", and answers that in place of the question.
# So the answer can depend on the question only through the rationale.

# %%
places = Automaton.from_regex("|".join(PLACES), tokenizer)
questions = Automaton.from_regex(rf"Where is ({'|'.join(PEOPLE)})\?", tokenizer)


def continuing(network: Module, prompts: list[str], automaton: Automaton) -> LanguageModel:
    lm = LanguageModel.from_texts(network, tokenizer, prompts, max_length=LENGTH)
    return lm.constrain(automaton)


def direct(network: Module, batch: list[Problem]) -> None:
    answers = continuing(network, [f"{x.story} {x.question}" for x in batch], places)
    with pyro.plate("problems", len(batch), dim=-1):
        pyro.sample("answer", answers, obs=answers.encode([x.answer for x in batch], tokenizer))


def rationales(network: Module, batch: list[Problem]) -> LanguageModel:
    return continuing(
        network, [f"{x.story} {x.question} Ask who has it." for x in batch], questions
    )


def answers_given(
    network: Module, batch: list[Problem], rationale: Tensor, real: Tensor
) -> LanguageModel:
    """The prompt is the story's tokens and then the rationale's. The mask drops the padding."""
    told = tokenizer([x.story for x in batch], padding=True, add_special_tokens=False)
    story, mask = (torch.tensor(told[x]).expand(*real.shape[:-1], -1) for x in told)
    end = torch.full_like(rationale[..., :1], tokenizer.eos_token_id)
    prompt = torch.cat([story, rationale, end], -1)
    mask = torch.cat([mask, real, torch.ones_like(end)], -1)
    return LanguageModel(network, prompt, prompt_mask=mask, max_length=LENGTH).constrain(places)


def reasoned(network: Module, batch: list[Problem]) -> None:
    prior = rationales(network, batch)
    with pyro.plate("problems", len(batch), dim=-1):
        rationale = pyro.sample("rationale", prior)
        answers = answers_given(network, batch, rationale, prior.real(rationale))
        pyro.sample("answer", answers, obs=answers.encode([x.answer for x in batch], tokenizer))


# %% [markdown]
# ## Training
#
# `PriorSamples` draws four rationales for each problem, and bounds the answer's log-probability by
# their mean likelihood. A rationale that makes the right answer likelier than the others do is
# reinforced. It needs no guide. The direct model has nothing latent, so its loss is exact. Each
# starts from the pretrained weights, and sees the same 240 problems.


# %%
def trained(program: Callable[..., None], objective: Objective, steps: int) -> Module:
    torch.manual_seed(0)
    network, draw = AutoModelForSeq2SeqLM.from_pretrained(NAME), random.Random(0)
    for table in network.get_input_embeddings(), network.get_output_embeddings():
        table.requires_grad_(False)
    optimizer = torch.optim.Adam([x for x in network.parameters() if x.requires_grad], lr=3e-4)
    for _ in range(steps):
        optimizer.zero_grad()
        objective(
            lambda batch: program(network, batch), lambda _: None, problems(8, draw)
        ).backward()
        optimizer.step()
    return network


def best(lm: LanguageModel) -> Tensor:
    return lm.beam_search(2)[0][0]


def accuracy(lm: LanguageModel) -> float:
    guesses = lm.decode(best(lm), tokenizer)
    return sum(guess == x.answer for guess, x in zip(guesses, test, strict=True)) / len(test)


table = pd.DataFrame(index=["no rationale", "rationale", "names the owner"])
for column, steps in ("before", 0), ("after", STEPS):
    plain = trained(direct, FromPrior(), steps)
    network = trained(reasoned, PriorSamples(4), steps)
    prior = rationales(network, test)
    written = prior.decode(chosen := best(prior), tokenizer)
    table[column] = [
        accuracy(continuing(plain, [f"{x.story} {x.question}" for x in test], places)),
        accuracy(answers_given(network, test, chosen, prior.real(chosen))),
        sum(x.owner in text for text, x in zip(written, test, strict=True)) / len(test),
    ]
print(table)

# %% [markdown]
# The first two rows are accuracies, where a guess among the story's three places would get a third.
# The third is how often the rationale names the right person, which training never saw. In this
# short training, the direct model hardly learns the two steps, while the other finds the owner.
#
# The rationale has help: we chose its form, which splits the problem into two questions that the
# pretrained model can partly answer already. Training only has to fill that form.

# %%
for problem, text in zip(test[:3], written, strict=False):
    print(problem.story, problem.question, f"  {text}", sep="\n")
