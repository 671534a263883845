"""Train the recipe for topics with stock Pyro SVI, and a high momentum.

python topics.py --data 20ng
"""

import pyro
from pyro.infer import SVI, TraceMeanField_ELBO

import pyro_nlp
from pyro_nlp.catalogue.recipes.topics import topics
from pyro_nlp.cli.scripts import MadeUp, workbench

TEXTS = ["rain wind storm cloud thunder " * 4, "goal match referee keeper penalty " * 4] * 2
MADE_UP = MadeUp(
    TEXTS, 150, {"num_topics": 2, "hidden_size": 16, "topic_dropout": 0, "learning_rate": 0.02}
)

if __name__ == "__main__":
    work = workbench(topics.ENTRY, MADE_UP, steps=3000)
    adam = pyro.optim.Adam({"lr": work.config.learning_rate, "betas": (0.99, 0.999)})
    svi = SVI(*pyro_nlp.register(work.model, work.guide), adam, TraceMeanField_ELBO())
    batches = work.batches(work.labeled, bucketed=False)
    losses = [svi.step(next(batches)) for _ in work.steps()]
    work.report(losses)
