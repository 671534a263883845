"""Save a tiny run of each family, for a new format version. Those that exist are never rewritten.

From the tests folder: ``python -m saved_runs.write``.
"""

from pathlib import Path

import planted

import pyro_nlp
from pyro_nlp.api.folder import FORMAT
from pyro_nlp.catalogue import entries
from pyro_nlp.data import write_table

_WORDS = {"embedding_size": 8, "character_size": 4, "hidden_size": 8, "learning_rate": 0.03}
FAMILIES = {
    "attention": (
        "variational-attention",
        {"embedding_size": 16, "hidden_size": 16, "guide_size": 4, "learning_rate": 0.03},
    ),
    "classification": ("ssvae", {"latent_size": 2}),
    "language": ("structvae", {"hidden_size": 12, "learning_rate": 0.03}),
    "linking": ("entity-linker", {"embedding_size": 4, "rounds": 2}),
    "parsing": ("perturb-and-parse", {**_WORDS, "layers": 1, "decoder_size": 4}),
    "sentences": ("vmf-vae", {"embedding_size": 8, "hidden_size": 8, "latent_size": 4}),
    "tagging": ("lstm-crf", _WORDS),
    "topics": ("prodlda", {"num_topics": 3, "hidden_size": 8}),
    "transitions": ("global-transition-tagger", {**_WORDS, "beam_size": 2}),
}

if __name__ == "__main__":
    for family, (name, options) in FAMILIES.items():
        if not (path := Path(__file__).parent / f"format-{FORMAT}" / family).exists():
            corpus = planted.PLANTED[entries()[name].task.name][0]
            run = pyro_nlp.train(name, corpus(64), epochs=5, batch_size=8, quiet=True, **options)
            run.save(path)
            write_table(corpus(4, 1), path / "input.jsonl")
            run.predict(path / "input.jsonl", path / "expected.jsonl")
