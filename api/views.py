"""How each task's predictions are pictured. A view takes one row of a report's examples."""

from collections.abc import Callable, Iterable
from typing import Any

from . import drawing
from .drawing import Markup, joined, shaded, tag

Row = dict[str, Any]
_LONGEST = 2000  # characters of a text that nothing is marked in


def _answer(row: Row) -> Markup:
    return tag("p", "→ ", shaded(row["prediction"], confidence=row["confidence"]))


def _plain(row: Row) -> Markup:
    text = row["text"][:_LONGEST] + " …" * (len(row["text"]) > _LONGEST)
    return joined([tag("p", text, dir="auto"), _answer(row)])


def _marked(text: str, marks: Iterable[tuple[int, int, float, str]]) -> Markup:
    parts, done = list[Any](), 0
    for start, end, confidence, label in marks:
        parts += [text[done:start], shaded(text[start:end], confidence=confidence, label=label)]
        done = end
    return tag("p", *parts, text[done:], dir="auto")


def _rationale(row: Row) -> Markup:
    marks = ((word["start"], word["end"], 0.8, "") for word in row["rationale"])
    return joined([_marked(row["text"], marks), _answer(row)])


def _words(tokens: list[str], marks: Iterable[tuple[int, int, float, str]]) -> Markup:
    starts = [0]
    for token in tokens:
        starts.append(starts[-1] + len(token) + 1)
    return _marked(" ".join(tokens), ((starts[a], starts[b] - 1, p, x) for a, b, p, x in marks))


def _tags(row: Row) -> Markup:
    if "spans" in row:
        marks = [(x["start"], x["end"], x["confidence"], x["label"]) for x in row["spans"]]
    else:
        pairs = enumerate(zip(row["confidence"], row["prediction"], strict=True))
        marks = [(i, i + 1, confidence, str(label)) for i, (confidence, label) in pairs]
    return _words(row["tokens"], marks)


def _dependencies(row: Row) -> Markup:
    keys = "tokens", "prediction", "predicted_relations", "confidence"
    return drawing.arcs(*(row[key] for key in keys))


def _roles(row: Row) -> Markup:
    tokens, parts = row["tokens"], []
    if "predicted_heads" in row:
        tree = row["predicted_heads"], row["predicted_relations"]
        parts.append(drawing.arcs(tokens, *tree, [1.0] * len(tokens)))
    for frame, sure in zip(row["prediction"], row["confidence"], strict=True):
        roles = ((i, role) for i, role in enumerate(frame["roles"]) if role not in ("_", "O"))
        parts.append(_words(tokens, ((i, i + 1, sure[i], role) for i, role in roles)))
    return joined(parts or [tag("p", row["text"])])


def _links(row: Row) -> Markup:
    found = zip(row["text"].splitlines(), row["prediction"], row["confidence"], strict=True)
    rows = ((text, shaded(entity, confidence=sure)) for text, entity, sure in found)
    return drawing.table(rows, ["Mention", "Entity"])


def _dialogue(row: Row) -> Markup:
    turns = zip(row["text"].split("\n"), row["prediction"], strict=False)
    return drawing.table(turns, ["User", "Reply"])


_VIEWS: dict[str, Callable[[Row], Markup]] = {
    "rationales": _rationale,
    **dict.fromkeys(("tagging", "partial-tagging", "segmentation"), _tags),
    "semi-supervised-tagging": _tags,
    "dependencies": _dependencies,
    "constituency": lambda row: drawing.brackets(row["tokens"], row["spans"]),
    "roles": _roles,
    "linking": _links,
    "dialogue": _dialogue,
}


def view(task: str, row: Row) -> Markup:
    maps = (drawing.heat_map(name, **x) for name, x in row.get("attention", {}).items())
    return tag("div", _VIEWS.get(task, _plain)(row), *maps, class_="example")
