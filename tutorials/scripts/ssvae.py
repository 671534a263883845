"""Train the semi-supervised VAE with stock Pyro SVI, summing out the unknown labels."""

import pyro
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.classification import ssvae
from pyro_nlp.tasks import Classification, Documents, Example

TEXTS = [
    ("rain wind storm", "weather"),
    ("goal match referee", "sport"),
    ("storm cloud thunder rain", None),
    ("wind thunder cloud", None),
    ("referee penalty keeper goal", None),
    ("keeper match penalty", None),
]


def build() -> tuple[nn.Module, nn.Module, list[Documents]]:
    config = ssvae.Config(latent_size=2)
    examples = [Example(text.split(), label) for text, label in TEXTS]
    task = Classification.fit(config, examples)
    examples = task.encode(examples)
    model, guide = ssvae.build(config, task)
    return model, guide, [task.collate(examples[:2]), task.collate(examples[2:])]


def train(model: nn.Module, guide: nn.Module, batches: list[Documents]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    elbo = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    svi = SVI(model, config_enumerate(guide), pyro.optim.Adam({"lr": 0.01}), elbo)
    return [sum(svi.step(batch) for batch in batches) for _ in range(100)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    for (text, _), probs in zip(TEXTS[2:], guide.probabilities(batches[1]), strict=True):
        print(f"p(weather | {text}) = {probs[1]:.2f}")
