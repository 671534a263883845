"""Charts and diagrams, as inline SVG and HTML. Every text is escaped here."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_LETTER = 7.3  # pixels, in the monospaced font of diagrams


class Markup(str):
    """HTML. Any other string is text."""


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    """``class_`` is class, and ``font_size`` is font-size."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_plain(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{given}>{joined(children)}</{name}>")


def joined(parts: Iterable[Any]) -> Markup:
    return Markup("".join(x if isinstance(x, Markup) else escape(_plain(x)) for x in parts))


def _plain(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value)


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> Markup:
    head = [tag("tr", *(tag("th", name) for name in header))] if header else []
    return tag("table", *head, *(tag("tr", *(tag("td", x) for x in row)) for row in rows))


def shaded(*content: Any, confidence: float, label: str = "") -> Markup:
    """The surer, the darker."""
    style = f"background: rgba(66, 133, 244, {0.08 + 0.5 * confidence:.2f})"
    note = [tag("sub", label)] if label else []
    return tag("mark", *content, *note, style=style, title=f"confidence {confidence:.3f}")


def _svg(width: float, height: float, *parts: Markup, title: str) -> Markup:
    drawing = tag("svg", *parts, width=width, height=height, role="img", aria_label=title)
    return tag("div", drawing, class_="figure")


def _text(x: float, y: float, text: Any, anchor: str = "middle", **rest: Any) -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor, **rest)


def _width(text: str) -> float:
    return _LETTER * sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in text)


def curve(title: str, points: Sequence[tuple[float, float]], unit: str = "epoch") -> Markup:
    points = [(x, y) for x, y in points if math.isfinite(y)]
    if not points:
        return Markup()
    xs, ys = ([min(side), max(side)] for side in zip(*points, strict=True))
    places = [
        (
            58 + 190 * (x - xs[0]) / (xs[1] - xs[0] or 1),
            118 - 88 * (y - ys[0]) / (ys[1] - ys[0] or 1),
        )
        for x, y in points
    ]
    return _svg(
        265,
        150,
        _text(4, 14, title, "start", font_weight="bold"),
        tag("path", d="M54 24V122H254", class_="axis"),
        tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in places), class_="line"),
        tag("circle", cx=places[-1][0], cy=places[-1][1], r=3, class_="dot"),
        *(_text(50, y, round(float(x), 3), "end") for x, y in {ys[1]: 34, ys[0]: 121}.items()),
        _text(58, 137, float(xs[0]), "start"),
        _text(154, 137, unit, class_="faint"),
        _text(254, 137, float(xs[1]), "end"),
        title=title,
    )


def graph(sites: Sequence[dict[str, Any]]) -> Markup:
    """Sites from left to right, in their plate. Observed ones are shaded."""
    boxes, parts, left = dict[str, tuple[int, float, float]](), [], 24.0
    for site in sites:
        width = max(_width(site["name"]), _width(site["distribution"])) + 20
        boxes[site["name"]] = len(boxes), left, width
        kind = "observed" if site["observed"] else "latent"
        parts += [
            tag("rect", x=left, y=58, width=width, height=44, rx=20, class_=kind),
            _text(left + width / 2, 77, site["name"], font_weight="bold"),
            _text(left + width / 2, 92, site["distribution"], class_="faint"),
        ]
        for number, start, size in (boxes[name] for name in site["parents"] if name in boxes):
            if number == len(boxes) - 2:
                path = f"M{start + size} 80H{left}m-7 -4l7 4l-7 4"
            else:
                a, b = start + size / 2, left + width / 2
                path = f"M{a} 58C{a} 12 {b} 12 {b} 58m-4 -7l4 7l4 -7"
            parts.append(tag("path", d=path, class_="axis"))
        left += width + 36
    plates = ", ".join(dict.fromkeys(plate for site in sites for plate in site["plates"]))
    frame = tag("rect", x=4, y=8, width=left - 20, height=120, class_="axis")
    return _svg(left, 134, frame, *parts, _text(left - 24, 121, plates, "end"), title="The model")


def _centres(words: Sequence[str], beside: Sequence[str]) -> tuple[list[float], float]:
    centres, left = [], 8.0
    for word, other in zip(words, beside, strict=True):
        width = max(_width(word), _width(other)) + 14
        centres.append(left + width / 2)
        left += width
    return centres, left + 8


def arcs(
    words: Sequence[str], heads: Sequence[int], labels: Sequence[str], confidence: Sequence[float]
) -> Markup:
    """A dependency tree. An unsure arc is faint, and each word's relation lies below it."""
    centres, width = _centres(words, labels)
    rises = [16 * abs(head - n) ** 0.7 for n, head in enumerate(heads, 1)]
    base, parts = (
        max([x for x, head in zip(rises, heads, strict=True) if head], default=16) + 14,
        [],
    )
    for word, x, head, label, sure, rise in zip(
        words, centres, heads, labels, confidence, rises, strict=True
    ):
        start, top = centres[head - 1] + (5 if centres[head - 1] < x else -5), base - 4 * rise / 3
        path = f"M{start} {base}C{start} {top} {x} {top} {x} {base}" if head else f"M{x} 4V{base}"
        hint = tag("title", f"confidence {sure:.3f}")
        parts += [
            tag("path", hint, d=f"{path}m-3 -6l3 6l3 -6", class_="line", opacity=0.2 + 0.8 * sure),
            _text(x, base + 16, word),
            _text(x, base + 31, label, class_="faint"),
        ]
    return _svg(width, base + 40, *parts, title="A dependency tree")


def brackets(words: Sequence[str], spans: Sequence[dict[str, Any]]) -> Markup:
    """A constituency tree, each span as a bar over its words. ``spans`` list the outer first."""
    single = {span["start"]: span["label"] for span in spans if span["end"] == span["start"] + 1}
    centres, width = _centres(words, [single.get(i, "") for i in range(len(words))])
    levels, parts = [0] * len(words), []
    for span in spans:
        start, end = span["start"], span["end"]
        level = max(levels[start:end])
        levels[start:end] = [level + 1] * (end - start)
        pad = [max(_width(words[i]), _width(single.get(i, ""))) / 2 + 4 for i in (start, end - 1)]
        left, right, y = centres[start] - pad[0], centres[end - 1] + pad[1], 22 * level + 4
        hint, shade = tag("title", f"confidence {span['confidence']:.3f}"), 0.5 * span["confidence"]
        box = {"x": left, "y": y, "width": right - left, "height": 18, "rx": 4}
        parts.append(tag("rect", hint, **box, class_="dot", fill_opacity=0.08 + shade))
        parts.append(_text((left + right) / 2, y + 13, span["label"]))
    base = 22 * max(levels, default=0) + 18
    parts += [_text(x, base, word) for x, word in zip(centres, words, strict=True)]
    return _svg(width, base + 10, *parts, title="A constituency tree")


def heat_map(
    title: str, index: Sequence[str], columns: Sequence[str], data: Sequence[Sequence[float]]
) -> Markup:
    if max(map(_width, columns), default=0) > max([200, *map(_width, index)]):
        index, columns, data = columns, index, list(zip(*data, strict=True))  # Sentences lie flat.
    left = max(map(_width, index), default=0) + 10
    slant = 0.72 * max(map(_width, columns), default=0)
    top, parts = slant + 32, [_text(4, 14, title, "start", font_weight="bold")]
    for j, name in enumerate(columns):
        x = left + 20 * j + 10
        parts.append(_text(x, top - 4, name, "start", transform=f"rotate(-45 {x} {top - 4})"))
    for i, (name, row) in enumerate(zip(index, data, strict=True)):
        parts.append(_text(left - 5, top + 20 * i + 14, name, "end"))
        for j, weight in enumerate(row):
            box = {"x": left + 20 * j, "y": top + 20 * i, "width": 19, "height": 19}
            shade = 0.05 + 0.95 * weight
            parts.append(tag("rect", tag("title", weight), **box, class_="dot", fill_opacity=shade))
    return _svg(left + 20 * len(columns) + slant, top + 20 * len(index) + 6, *parts, title=title)
