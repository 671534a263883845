"""Train the prototype editor with stock Pyro SVI, on pairs of neighbouring sentences."""

import pyro
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.sentences import prototype_editor
from pyro_nlp.tasks import Edits, Example, SentenceEditing

TEXTS = ["the soup was hot", "the soup was cold", "we liked the bread", "we liked the wine"]


def build() -> tuple[nn.Module, nn.Module, list[Edits]]:
    config = prototype_editor.Config(latent_size=2, hidden_size=16, embedding_size=8)
    examples = [Example(text.split()) for text in TEXTS]
    task = SentenceEditing.fit(config, examples)
    return *prototype_editor.build(config, task), [task.collate(task.pairs(task.encode(examples)))]


def train(model: nn.Module, guide: nn.Module, batches: list[Edits]) -> list[float]:
    svi = SVI(
        *pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), TraceMeanField_ELBO()
    )
    return [sum(svi.step(batch) for batch in batches) for _ in range(40)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print(guide.center(guide.infer(batches[0])).detach())
