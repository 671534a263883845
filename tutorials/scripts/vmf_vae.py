"""Train the von Mises-Fisher VAE with stock Pyro SVI. Its KL is a constant."""

import pyro
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.sentences import vmf_vae
from pyro_nlp.tasks import Example, LanguageModelling, Texts

TEXTS = ["the soup was hot", "the soup was cold", "we liked the bread", "we liked the wine"]


def build() -> tuple[nn.Module, nn.Module, list[Texts]]:
    config = vmf_vae.Config(latent_size=2, hidden_size=16, embedding_size=8, kappa=10)
    examples = [Example(text.split()) for text in TEXTS]
    task = LanguageModelling.fit(config, examples)
    return *vmf_vae.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Texts]) -> list[float]:
    svi = SVI(
        *pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), TraceMeanField_ELBO()
    )
    return [sum(svi.step(batch) for batch in batches) for _ in range(40)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print(guide.eval().posterior(batches[0]).mode.detach())
