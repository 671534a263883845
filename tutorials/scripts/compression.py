"""Train the compression autoencoder with stock Pyro SVI and the score function."""

import pyro
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceGraph_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.language import compression
from pyro_nlp.inference import KLControl
from pyro_nlp.tasks import Compression, Example, Pairs

PAIRS = [
    ("the old ferry sank on monday", "the ferry sank"),
    ("the new bridge opened on friday", "the bridge opened"),
    ("the old mill closed on friday", "the mill closed"),
    ("the new ferry opened on monday", None),
    ("the old bridge closed on monday", None),
]
CONFIG = compression.Config(hidden_size=32, dropout=0.1)
EXAMPLES = [Example(sentence.split(), shorter) for sentence, shorter in PAIRS]
TASK = Compression.fit(CONFIG, EXAMPLES)


def build() -> tuple[nn.Module, nn.Module, list[Pairs]]:
    examples = TASK.encode(EXAMPLES)
    model, guide = compression.build(CONFIG, TASK)
    return model, guide, [TASK.collate(examples[:3]), TASK.collate(examples[3:])]


def train(model: nn.Module, guide: nn.Module, batches: list[Pairs]) -> list[float]:
    labeled, unlabeled = batches
    adam = pyro.optim.ClippedAdam({"lr": 0.01})

    def prior(batch: Pairs) -> None:
        pyro.module(f"prior-{id(model)}", model.prior)
        model.compressions(batch)

    pretraining = SVI(prior, lambda batch: None, adam, Trace_ELBO())
    for _ in range(20):
        pretraining.step(labeled)

    # From here on the prior is frozen. Its KL counts a tenth, as does an unlabelled text.
    weighted = KLControl(("compression",), end=0.1).apply(*pyro_nlp.register(model, guide), step=0)
    supervised = SVI(*weighted, adam, TraceGraph_ELBO())
    baseline = {"baseline": {"use_decaying_avg_baseline": True, "baseline_beta": 0.5}}
    scaled = (poutine.infer_config(poutine.scale(p, 0.1), lambda _: baseline) for p in weighted)
    latent = SVI(*scaled, pyro.optim.ClippedAdam({"lr": 0.001}), TraceGraph_ELBO())
    losses = [supervised.step(labeled) for _ in range(50)]
    return losses + [supervised.step(labeled) + latent.step(unlabeled) for _ in range(10)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    best, log_probs = guide.eval().posterior(batches[1]).beam_search(3)
    for row in TASK.decode((best[0], log_probs[0]), TASK.encode(EXAMPLES[3:])):
        print(row["prediction"])
