"""How long the grammar's parser takes over one long sentence."""

from dataclasses import replace
from functools import partial
from timeit import repeat
from typing import Any

import pandas as pd
import torch

import pyro_nlp
from pyro_nlp.data import find_corpus
from pyro_nlp.data.parsing.brackets import parse_tree

MODEL, CORPUS, LENGTHS = "anchored-crf-parser", "craft-treebank", (125, 250, 500)


def long_sentences() -> dict[str, Any]:
    """The quickest of three predictions. The time depends on the grammar, so training is brief."""
    torch.set_num_threads(1)
    table = find_corpus(CORPUS).load("train")
    dev = replace(table, frame=table.frame[:2])
    run = pyro_nlp.train(MODEL, table, dev=dev, max_minutes=0.25, quiet=True)
    words = [word for tree in table.frame.tree[:100] for word in parse_tree(tree, CORPUS).tokens]
    found = {}
    for length in LENGTHS:
        predict = partial(run.predict, pd.DataFrame({"tokens": [words[:length]]}))
        found[f"{length} words"] = min(repeat(predict, number=1, repeat=3))
    return {MODEL: found}
