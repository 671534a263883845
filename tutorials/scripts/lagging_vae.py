"""Train a VAE aggressively with stock Pyro SVI: three guide updates to one of the model."""

import pyro
from pyro import poutine
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.sentences import lagging_vae
from pyro_nlp.tasks import Example, LanguageModelling, Texts

TEXTS = ["the soup was hot", "the soup was cold", "we liked the bread", "we liked the wine"]


def build() -> tuple[nn.Module, nn.Module, list[Texts]]:
    config = lagging_vae.Config(latent_size=2, hidden_size=16, embedding_size=8)
    examples = [Example(text.split()) for text in TEXTS]
    task = LanguageModelling.fit(config, examples)
    return *lagging_vae.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Texts]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    adam, elbo = pyro.optim.Adam({"lr": 0.02}), TraceMeanField_ELBO()
    # SVI updates the parameters that it sees, so hiding one program's freezes it.
    guide_only = SVI(poutine.block(model, hide_types=["param"]), guide, adam, elbo)
    model_only = SVI(model, poutine.block(guide, hide_types=["param"]), adam, elbo)
    losses = []
    for _ in range(30):
        for batch in batches:
            for _ in range(3):  # `pyro_nlp.train` goes on until the loss stops falling.
                guide_only.step(batch)
            losses.append(model_only.step(batch))
    return losses


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print(guide.eval().posterior(batches[0]).mode.detach())
