"""Train perturb-and-parse with stock Pyro SVI.

One handler relaxes the latent tree in model and guide alike, which makes its gradient pathwise.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from pyro.poutine.messenger import Messenger
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.parsing import perturb_and_parse
from pyro_nlp.data import Table
from pyro_nlp.tasks import DependencyParsing, Treebanked

DATA = pd.DataFrame(
    [
        ("the fox runs", "2 3 0", "det nsubj root"),
        ("a heron sees the fox", "2 3 0 5 3", "det nsubj root det obj"),
        ("a fox sees the heron", None, None),
    ],
    columns=["text", "heads", "relations"],
)


class Relax(Messenger):
    def _pyro_sample(self, msg: dict) -> None:
        if msg["name"] == "tree" and not msg["is_observed"]:
            msg["fn"] = msg["fn"].relaxed(temperature=1.0)


def build() -> tuple[nn.Module, nn.Module, list[Treebanked]]:
    config = perturb_and_parse.Config(hidden_size=16, character_size=16, layers=1, decoder_size=16)
    examples = DependencyParsing.parse(config, Table(DATA), labels=True)
    task = DependencyParsing.fit(config, examples)
    model, guide = perturb_and_parse.build(config, task)
    return model, guide, [task.collate(task.encode(x)) for x in (examples[:2], examples[2:])]


def train(model: nn.Module, guide: nn.Module, batches: list[Treebanked]) -> list[float]:
    programs = [Relax()(program) for program in pyro_nlp.register(model, guide)]
    svi = SVI(*programs, pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(25)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("heads of the unparsed text:", guide.eval().parse(batches[1]).tree.tolist())
