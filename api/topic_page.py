"""The layout of a report's topics. The charts themselves are in ``templates/topics.html``."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from .folder import Json

_COLUMNS, _ROOM = 5, 1.7  # of the map's grid, and its cells for each topic
_LABEL = 13  # the width of a line on the map, in narrow letters
_MOST_GROUPS = 12


def layout(found: Json) -> Json:
    """What the template draws, from what ``inspect`` gives. It is empty if there are no topics."""
    if "topic_details" not in found:
        return {}
    topics = [{"number": n, "share": None} | x for n, x in enumerate(found["topic_details"])]
    topics.sort(key=lambda topic: -(topic["share"] or 0))
    for topic in topics:
        shares = topic.get("presence") or [None] * len(topic["words"])
        bars = [(x, own) for x, own in zip(topic["words"], shares, strict=False) if own != 0]
        topic["bars"] = sorted(bars, key=lambda bar: -(bar[1] or 0))
    texts = found.get("texts")
    return {
        "title": f"{len(topics)} topics" + (f" in {texts:,} texts" if texts else ""),
        "rows": topics,
        "unfit": texts - sum(topic.get("texts", 0) for topic in topics) if texts else 0,
        "map": _map(topics) if all(topic.get("place") for topic in topics) else None,
        "prevalence": _prevalence(found["prevalence"], topics) if "prevalence" in found else None,
    }


def _map(topics: Sequence[Json]) -> Json:
    """Each topic takes a cell of a grid near its place, so that no labels overlap at any width."""
    from scipy.optimize import linear_sum_assignment  # It is slow to import.

    columns = min(_COLUMNS, len(topics))
    rows = max(math.ceil(_ROOM * len(topics) / columns), 2)
    places = np.array([topic["place"] for topic in topics])
    places = places - places.mean(0)
    places = places @ np.linalg.svd(places)[2].T[:, :: -1 if rows > columns else 1]
    places = (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-9) * [columns - 1, rows - 1]
    cells = np.array([(x, y) for x in range(columns) for y in range(rows)])
    taken = cells[linear_sum_assignment(np.square(places[:, None] - cells).sum(-1))[1]]
    largest = max(topic["share"] for topic in topics) or 1
    points = [
        {
            "x": 100 * (x + 0.5) / columns,
            "row": y,
            "size": math.sqrt(topic["share"] / largest),
            "lines": _lines(topic["name"]),
            "name": topic["name"],
        }
        for topic, (x, y) in zip(topics, taken.tolist(), strict=True)
    ]
    return {"points": points, "rows": rows}


def _lines(name: str) -> list[str]:
    parts = name.split(", ") if ", " in name else name.split(maxsplit=2)
    return [_cut(part) for part in parts[:3]]


def _cut(text: str) -> str:
    widths = np.cumsum([1 + (unicodedata.east_asian_width(x) in "WF") for x in text])
    return text if not text or widths[-1] <= _LABEL else text[: (widths < _LABEL).sum()] + "…"


def _prevalence(found: Json, topics: Sequence[Json]) -> Json:
    groups, cells = found["groups"], {(x["group"], x["topic"]): x for x in found["rows"]}
    is_time = len(groups) > 1 and groups[0]["time"] is not None
    if not is_time:
        largest = sorted(groups, key=lambda group: -group["texts"])[:_MOST_GROUPS]
        groups = [group for group in groups if group in largest]
    series = []
    for topic in topics:
        own = [x | cells[key] for x in groups if (key := (x["group"], topic["number"])) in cells]
        top = max((point["high"] for point in own), default=1.0)
        series.append({"name": topic["name"], "points": own, "top": math.ceil(20 * top) / 20 or 1})
    return found | {"is_time": is_time, "shown": groups, "series": series}
