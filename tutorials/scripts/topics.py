"""Train the recipe for topics with stock Pyro SVI.

    python topics.py --data 20ng --num-topics 20

The guide is the model's E-step, so only the model's terms give gradients. ``pyro_nlp.train`` fits
it by EM from clusters, which is faster and finds better topics.
"""

import pyro
from pyro.infer import SVI, Trace_ELBO

import pyro_nlp
from pyro_nlp.catalogue.recipes.topics import topics
from pyro_nlp.cli.scripts import MadeUp, workbench

TEXTS = ["rain wind storm cloud thunder " * 4, "goal match referee keeper penalty " * 4] * 2
MADE_UP = MadeUp(TEXTS, 60, {"num_topics": 2, "learning_rate": 0.1})

if __name__ == "__main__":
    work = workbench(topics.ENTRY, MADE_UP, steps=1000, learning_rate=0.1)
    adam = pyro.optim.Adam({"lr": work.config.learning_rate})
    svi = SVI(*pyro_nlp.register(work.model, work.guide), adam, Trace_ELBO())
    batches = work.batches(work.labeled, bucketed=False)
    losses = [svi.step(next(batches)) for _ in work.steps()]
    work.report(losses)
