"""What a report shows beside the history, as JSON: the model's graph, and some predictions."""

import json
from collections.abc import Sequence

from pyro.infer.inspect import get_model_relations
from torch import nn

from ..catalogue import AttentionMaps
from ..inference.traces import Batch
from ..tasks import Example
from .built import Built
from .folder import Json


def model_graph(model: nn.Module, batch: Batch) -> list[Json]:
    """Each sample site, in order, with the sites that it depends on."""
    found = get_model_relations(model, (batch,))
    return [
        {
            "name": name,
            "distribution": found["sample_dist"][name].lstrip("_"),
            "parents": sorted(parents),
            "observed": name in found["observed"] and found["sample_dist"][name] != "Deterministic",
            "plates": [plate for plate, sites in found["plate_sample"].items() if name in sites],
        }
        for name, parents in found["sample_sample"].items()
    ]


def illustrate(run: Built, examples: Sequence[Example]) -> list[Json]:
    """Each example's text and predictions, with any attention maps."""
    rows, attend = [], run._entry.ability(AttentionMaps)
    for example, row in zip(
        examples, run._predictions(run._task.unanswered(examples)), strict=True
    ):
        rows.append({"text": run._task.shown(example), **row})
        if attend is not None:
            with run._evaluating():
                maps = attend.maps(run._system, *run._task.unanswered([example]))
            rows[-1]["attention"] = {
                name: {
                    "index": list(weights.index),
                    "columns": list(weights.columns),
                    "data": weights.to_numpy(float).round(3).tolist(),
                }
                for name, weights in maps.items()
            }
    return json.loads(json.dumps(rows, default=str))
