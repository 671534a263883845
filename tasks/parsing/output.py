from collections.abc import Hashable, Iterator
from typing import Any

from ...data.parsing.surface import Written, block


def conllu_lines(number: int, row: dict[Hashable, Any], confidence: bool) -> Iterator[str]:
    """Yields the lines for one row, whose ``number`` is used in its sentences' ids."""
    words, places = row["tokens"], row["offsets"]
    joint, upos = {x["start"]: x for x in row["multiword"]}, row.get("predicted_upos")
    for count, sentence in enumerate(row["sentences"], 1):
        tokens, own = [], range(place := sentence["start"], sentence["end"])
        while place < own.stop:
            found = joint.get(place, {"end": place + 1, "text": words[place]})
            end = found["end"]
            space = end == len(words) or places[end - 1][1] < places[end][0]
            tokens.append(Written(found["text"], tuple(words[place:end]), space))
            place = end
        heads = [str(row["prediction"][i] and row["prediction"][i] - own.start) for i in own]
        tags = [upos[i] if upos else "_" for i in own]
        fields = list(
            zip(tags, heads, row["predicted_relations"][own.start : own.stop], strict=True)
        )
        notes = [f"Confidence={row['confidence'][i]:.4f}" * confidence for i in own]
        name = f"{number}-{count}" if len(row["sentences"]) > 1 else str(number)
        yield from block(name, tokens, fields, notes)
