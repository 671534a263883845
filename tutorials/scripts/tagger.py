"""Train the tagger with stock Pyro SVI. Its two CRFs learn together here, not one at a time.

python tagger.py --data ncbi-disease
"""

import pandas as pd
import pyro
from pyro.infer import (
    SVI,
    Trace_ELBO,
)

import pyro_nlp
from pyro_nlp.catalogue.recipes.tagger import tagger
from pyro_nlp.cli.scripts import MadeUp, workbench

DATA = pd.DataFrame(
    [
        ("Ships leave Buenos Aires daily", "O O B-LOC I-LOC O"),
        ("It snows in Oslo", "O O O B-LOC"),
        ("Lima lies north of La Paz", "B-LOC O O O B-LOC I-LOC"),
    ],
    columns=["text", "tags"],
)
MADE_UP = MadeUp(DATA, 60, {"hidden_size": 16, "character_size": 16, "learning_rate": 0.01})

if __name__ == "__main__":
    work = workbench(tagger.ENTRY, MADE_UP, steps=1500)

    def settings(name: str) -> dict[str, float]:
        """Adagrad takes the linear CRF's sparse gradients, and needs a higher rate than Adam."""
        return {"lr": 0.3 if "linear" in name else 10 * work.config.learning_rate}

    adagrad = pyro.optim.Adagrad(settings)
    svi = SVI(*pyro_nlp.register(work.model, work.guide), adagrad, Trace_ELBO())
    batches = work.batches(work.labeled)
    losses = [svi.step(next(batches)) for _ in work.steps()]
    work.report(losses)
