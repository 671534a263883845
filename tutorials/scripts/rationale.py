"""Train the rationale model with stock Pyro SVI, by the score-function estimator."""

from itertools import product

import pyro
from pyro.infer import SVI, TraceGraph_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.classification import rationale
from pyro_nlp.tasks import Documents, Example, Rationales

FRAMES = ["the soup was {}", "a {} little place", "{} service as ever", "we had {} seats"]
WORDS = {"superb": "good", "awful": "bad"}
TEXTS = [(frame.format(word), WORDS[word]) for frame, word in product(FRAMES, WORDS)]


def build() -> tuple[nn.Module, nn.Module, list[Documents]]:
    config = rationale.Config(select=0.25, rarity=0, dropout=0)
    examples = [Example(text.split(), label) for text, label in TEXTS]
    task = Rationales.fit(config, examples)
    model, guide = rationale.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Documents]) -> list[float]:
    elbo = TraceGraph_ELBO(num_particles=8, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.01}), elbo)
    return [sum(svi.step(batch) for batch in batches) for _ in range(100)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    for (text, _), chances in zip(TEXTS, guide.gates.marginals(batches[0].text), strict=True):
        print(f"{text}: {text.split()[chances.argmax()]}")
