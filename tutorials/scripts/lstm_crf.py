"""Train the BiLSTM-CRF with stock Pyro SVI. With the tags observed, the ELBO is the likelihood."""

import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.tagging import lstm_crf
from pyro_nlp.tasks import Example, Sentences, Tagging

SENTENCES = [
    ("Ships leave Buenos Aires daily", "O O B-LOC I-LOC O"),
    ("It snows in Oslo", "O O O B-LOC"),
    ("Lima lies north of La Paz", "B-LOC O O O B-LOC I-LOC"),
]


def build() -> tuple[nn.Module, nn.Module, list[Sentences]]:
    config = lstm_crf.Config(hidden_size=16, character_size=16)
    examples = [Example(tokens.split(), tags.split()) for tokens, tags in SENTENCES]
    task = Tagging.fit(config, examples)
    model, guide = lstm_crf.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Sentences]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(60)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    posterior = guide.eval().posterior(batches[0])
    print(
        "p(gold tags):", [round(p, 2) for p in posterior.log_prob(batches[0].tags).exp().tolist()]
    )
