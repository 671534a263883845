"""Train the classifier with stock Pyro SVI, summing out the unknown labels.

    python classifier.py --data ag-news --labels-per-class 10

Both powers are 1 here. ``pyro_nlp.train`` fits the mixture by EM, and cross-validates the powers.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate

import pyro_nlp
from pyro_nlp.catalogue.recipes.classifier import classifier
from pyro_nlp.cli.scripts import MadeUp, workbench

TEXTS = [
    ("rain wind storm", "weather"),
    ("goal match referee", "sport"),
    ("storm cloud thunder rain", None),
    ("wind thunder cloud", None),
    ("referee penalty keeper goal", None),
    ("keeper match penalty", None),
]
DATA = pd.DataFrame(TEXTS, columns=["text", "label"])
MADE_UP = MadeUp(DATA, 60, {"learning_rate": 0.05})

if __name__ == "__main__":
    work = workbench(classifier.ENTRY, MADE_UP, steps=200, batch_size=256, learning_rate=0.05)
    work.model.powers.fill_(1.0)
    model, guide = pyro_nlp.register(work.model, work.guide)
    adam = pyro.optim.Adam({"lr": work.config.learning_rate})
    elbo = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    svi = SVI(model, config_enumerate(guide), adam, elbo)
    streams = [
        work.batches(part, bucketed=False) for part in (work.labeled, work.unlabeled) if part
    ]
    losses = [sum(svi.step(next(batches)) for batches in streams) for _ in work.steps()]
    work.report(losses)
