"""What each process of test_parallel.py does. It records what it found in FOLDER/RANK.pt."""

import os
import sys
from pathlib import Path

import bayesian
import planted
import torch
from planted.structures import SMALL

import pyro_nlp
from pyro_nlp.api import folder
from pyro_nlp.catalogue import entries
from pyro_nlp.cli import main
from pyro_nlp.inference import trainer
from pyro_nlp.inference.checkpoint import weights_of

CERTAIN = {**SMALL, "dropout": 0, "output_dropout": 0, "rarity": 0, "clip_norm": 1e9, "quiet": True}
UNLABELLED = {"crf-autoencoder": 8, "perturb-and-parse": 8, "compression": 8, "structvae": 8}


def outcome(run):
    history = run.history.drop(columns="seconds").filter(regex="^(?!dev_)")
    return weights_of(run._programs), history.fillna(0).to_dict("list")


def gradient(rows):
    """Of the only update, on a batch of all the rows."""
    run = pyro_nlp.train("lstm-crf", planted.entities(rows), epochs=1, **CERTAIN)
    return torch.cat([p.grad.flatten() for p in run.model.parameters()])


def first_counts():
    run = pyro_nlp.train(
        "crf-autoencoder", planted.entities(24), labels=8, batch_size=2, epochs=1,
        **CERTAIN | {"learning_rate": 1e-30},
    )  # fmt: skip
    return run.model.theta.frequencies


def global_mode():
    """In one update of three rows, of which the processes get unequal shares."""
    own = bayesian.entry(optimizer=torch.optim.LBFGS)
    run = pyro_nlp.train(own, bayesian.rows(1, 2, 5), epochs=1, learning_rate=1.0, quiet=True)
    return run.guide.loc.detach()


def work(out):
    found, writes, write = {}, [], folder.write_file
    folder.write_file = lambda *arguments: writes.append(1) or write(*arguments)
    main(
        [
            "train",
            "classifier",
            "--train",
            str(out / "a.csv"),
            "--epochs",
            "2",
            "--out",
            str(out / "r"),
        ]
    )
    found["writes"] = len(writes)
    found |= {"gradient": gradient(7), "lone": gradient(1), "counts": first_counts()}
    for name, entry in entries().items():
        options = {**planted.OPTIONS.get(name, {}), "epochs": 1, "quiet": True}
        options |= {"labels": UNLABELLED[name]} if name in UNLABELLED else {}
        found[name] = outcome(
            pyro_nlp.train(name, planted.PLANTED[entry.task.name][0](12), **options)
        )

    def rationale(**options):
        options = {"dev": planted.cued(9, 1), "batch_size": 8, "quiet": True, **options}
        return pyro_nlp.train("rationale", planted.cued(16), baseline="input", **options)

    trainer._PATIENT_STEPS = 0
    found["stopped"] = outcome(rationale(epochs=50, patience=1, warm_up_steps=0))
    found["timed"] = outcome(rationale(epochs=10_000, patience=10_000, max_minutes=0.01))
    found["unbroken"] = outcome(rationale(epochs=2))
    update = trainer.Trainer._update

    def interrupting(self, *arguments):  # Only the second process gets the signal.
        self._signalled |= os.environ["RANK"] == "1" and self.progress.phase == 1
        return update(self, *arguments)

    trainer.Trainer._update = interrupting
    assert rationale(epochs=2, out=out / "broken").interrupted
    trainer.Trainer._update = update
    found["resumed"] = outcome(rationale(epochs=2, out=out / "broken", resume=True))
    found["global"] = global_mode()
    torch.save(found, out / f"{os.environ['RANK']}.pt")


if __name__ == "__main__":
    work(Path(sys.argv[1]))
