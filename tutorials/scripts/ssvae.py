"""Train the semi-supervised VAE with stock Pyro SVI, summing out the unknown labels.

    python ssvae.py --data ag-news --labels-per-class 10

``pyro_nlp.train`` also averages the weights.
"""

import pandas as pd
import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate

import pyro_nlp
from pyro_nlp.catalogue.classification import ssvae
from pyro_nlp.cli.scripts import MadeUp, workbench
from pyro_nlp.data.vocabulary import END
from pyro_nlp.inference import KLControl
from pyro_nlp.inference.schedule import hold
from pyro_nlp.inference.traces import Program
from pyro_nlp.tasks import Documents

TEXTS = [
    ("rain wind storm", "weather"),
    ("goal match referee", "sport"),
    ("storm cloud thunder rain", None),
    ("wind thunder cloud", None),
    ("referee penalty keeper goal", None),
    ("keeper match penalty", None),
]
DATA = pd.DataFrame(TEXTS, columns=["text", "label"])
MADE_UP = MadeUp(DATA, 100, {"latent_size": 2, "smoothing": 0.02, "label_kl": 1})

if __name__ == "__main__":
    work = workbench(ssvae.ENTRY, MADE_UP, steps=600, batch_size=256)
    config, bag = work.config, work.config.decoder == "bag"
    parts = [part for part in (work.labeled, work.unlabeled) if part]
    streams, total = [work.batches(part, bucketed=not bag) for part in parts], sum(map(len, parts))
    origin = torch.zeros(config.latent_size, device=config.device)

    def rate(name: str) -> dict[str, float]:
        """The classes' words learn fastest, as a decoder that lags misleads the classifier."""
        factor = 50 if name.endswith("decoder.weights.0") else 1 if "decoder" in name else 5
        return {"lr": config.learning_rate * (factor if bag else 1)}

    def weighted(program: Program) -> Program:
        """A batch stands for all the texts of its kind, labelled or not."""

        def scaled(batch: Documents) -> None:
            kind = work.unlabeled if batch.labels is None else work.labeled
            with poutine.scale(scale=len(kind) / total / len(batch)):
                program(batch)

        return scaled

    # Extra weight on the label's KL keeps the guesses soft, so that early mistakes can be undone.
    programs = pyro_nlp.register(work.model, work.guide)
    texts, guide = map(weighted, KLControl(("label",), end=config.label_kl).apply(*programs, 0))
    guide = config_enumerate(guide)  # Each class is tried for each unlabelled text.

    def model(batch: Documents) -> None:
        if bag:  # A Dirichlet prior on each class's words, so that none becomes impossible.
            classes = torch.eye(len(work.task.labels), device=config.device)
            words = work.model.decoder(classes, origin).logits[:, END + 1 :]
            pyro.factor("smoothing", config.smoothing * words.sum() / total / len(parts))
        texts(batch)

    adam = pyro.optim.Adam(rate)
    elbo = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    # Until step 4 the code is held at 0, or it would explain the topics in the label's place.
    held_model, held_guide = map(hold("code", origin), (model, guide))

    # 1. The classifier learns from the labels alone. SVI trains only the parameters that it sees.
    svi = SVI(poutine.block(held_model, hide_types=["param"]), held_guide, adam, elbo)
    for _ in work.steps(0.05):
        svi.step(next(streams[0]))
    work.model.zero_grad()  # Nor does it clear the others' gradients.

    # 2. The decoder learns each class's words from the classifier's guesses.
    svi = SVI(held_model, poutine.block(held_guide, hide_types=["param"]), adam, elbo)
    losses = [sum(svi.step(next(batches)) for batches in streams) for _ in work.steps(0.05)]
    work.guide.zero_grad()

    # 3. Each now improves the other, as in EM.
    svi = SVI(held_model, held_guide, adam, elbo)
    losses += [sum(svi.step(next(batches)) for batches in streams) for _ in work.steps(0.85)]

    # 4. The code is set free, to learn what the class leaves unsaid.
    svi = SVI(model, guide, adam, elbo)
    losses += [sum(svi.step(next(batches)) for batches in streams) for _ in work.steps(0.05)]
    work.report(losses)
