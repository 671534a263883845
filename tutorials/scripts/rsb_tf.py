"""Train RSB-TF with stock Pyro SVI, whose loss is the ELBO that adds topics.

python rsb_tf.py --data 20ng
"""

import pyro
from pyro.infer import SVI

import pyro_nlp
from pyro_nlp.catalogue.topics import rsb_tf
from pyro_nlp.cli.scripts import MadeUp, workbench

TEXTS = ["rain wind storm cloud thunder " * 4, "goal match referee keeper penalty " * 4] * 2
MADE_UP = MadeUp(
    TEXTS,
    100,
    {
        "num_topics": 2,
        "hidden_size": 16,
        "latent_size": 4,
        "embedding_size": 8,
        "gamma": 0.01,
        "learning_rate": 0.02,
    },
)

if __name__ == "__main__":
    work = workbench(rsb_tf.ENTRY, MADE_UP, steps=2000)
    growing = rsb_tf.Growing(work.model.count, work.config.gamma)
    adam = pyro.optim.Adam({"lr": work.config.learning_rate})
    svi = SVI(*pyro_nlp.register(work.model, work.guide), adam, growing)
    batches = work.batches(work.labeled, bucketed=False)
    losses = [svi.step(next(batches)) for _ in work.steps()]
    work.report(losses)
