"""Train the sentence VAE with stock Pyro SVI, annealing its KL along a sigmoid."""

import pyro
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.sentences import sentence_vae
from pyro_nlp.inference import KLControl
from pyro_nlp.tasks import Example, LanguageModelling, Texts

TEXTS = ["the soup was hot", "the soup was cold", "we liked the bread", "we liked the wine"]


def build() -> tuple[nn.Module, nn.Module, list[Texts]]:
    config = sentence_vae.Config(latent_size=2, hidden_size=16, embedding_size=8)
    examples = [Example(text.split()) for text in TEXTS]
    task = LanguageModelling.fit(config, examples)
    return *sentence_vae.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Texts]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    adam, elbo, losses = pyro.optim.Adam({"lr": 0.02}), TraceMeanField_ELBO(), []
    for step in range(40):
        weighted = KLControl(("code",), anneal_steps=20, shape="sigmoid").apply(model, guide, step)
        losses += [SVI(*weighted, adam, elbo).step(batch) for batch in batches]
    return losses


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print(guide.eval().posterior(batches[0]).mode.detach())
