"""Tag schemes for entities: IOB1, BIO (also called IOB2), IOBES and its aliases BILOU and BMES."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_CANONICAL = {"L": "E", "U": "S", "M": "I"}
_SPELLINGS = {"iobes": "IES", "bilou": "ILU", "bmes": "MES"}  # of I, E and S
_PREFIXES = {"bio": "OBI", "iob1": "OBI"} | {name: f"OB{x}" for name, x in _SPELLINGS.items()}


class Span(NamedTuple):
    start: int
    end: int  # one past the last token
    label: str


def is_span_tag(tag: str) -> bool:
    return tag in (*"OBIMES",) or (len(tag) > 2 and tag[0] in "BIMESLU" and tag[1] == "-")


def find_spans(tags: Sequence[str]) -> list[Span]:
    """Read any scheme as conlleval does: a tag that cannot continue a span starts one."""
    spans: list[Span] = []
    unfinished = None
    for i, tag in enumerate(tags):
        prefix, label = _CANONICAL.get(tag[0], tag[0]), tag[2:]
        if prefix in "IE" and unfinished == label:
            spans[-1] = spans[-1]._replace(end=i + 1)
        elif prefix != "O":
            spans.append(Span(i, i + 1, label))
        unfinished = label if prefix in "BI" else None
    return spans


def outermost(spans: Iterable[Span]) -> list[Span]:
    """Of spans that overlap, the longest is kept, and of equals the first."""
    kept, taken = [], set[int]()
    for span in sorted(spans, key=_longest_first):
        if taken.isdisjoint(own := range(span.start, span.end)):
            kept.append(span)
            taken.update(own)
    return sorted(kept)


def uncrossed(spans: Iterable[Span]) -> list[Span]:
    """Likewise, but a span is also kept if it lies within longer ones."""
    kept, within = [], dict[int, Span]()  # for each place, the shortest span that has it
    for span in sorted(spans, key=_longest_first):
        around = {within.get(place) for place in range(span.start, span.end)}
        if len(around) == 1 and all(x is None or x[:2] != span[:2] for x in around):
            kept.append(span)
            within |= dict.fromkeys(range(span.start, span.end), span)
    return sorted(kept, key=lambda span: (span.start, -span.end))


def _longest_first(span: Span) -> tuple[int, int]:
    return span.start - span.end, span.start


def detect_scheme(sentences: Sequence[Sequence[str]]) -> str | None:
    """The scheme of these taggings, or None if their tags do not mark spans."""
    tags = {tag for sentence in sentences for tag in sentence}
    if tags == {"O"} or not all(map(is_span_tag, tags)):
        return None
    prefixes = {tag[0] for tag in tags}
    if not prefixes & set("BI") and any(len(tag) == 1 for tag in tags - {"O"}):
        return None  # Letters such as S and M, with nothing to begin a span, are plain tags.
    if "M" in prefixes:
        return "bmes"
    if prefixes & set("ESLU"):
        return "iobes" if prefixes & set("ES") else "bilou"
    openers = [sentence[span.start][0] for sentence in sentences for span in find_spans(sentence)]
    return "iob1" if openers.count("I") > openers.count("B") else "bio"


def rename(tag: str, scheme: str) -> str:
    """Convert an IOBES tag to ``scheme``, without regard to its context."""
    prefixes = dict(zip("IES", _SPELLINGS.get(scheme, "IIB"), strict=True))
    return prefixes.get(tag[0], tag[0]) + tag[1:]


def write_tags(spans: Iterable[Span], length: int, scheme: str) -> list[str]:
    tags = ["O"] * length
    for start, end, label in spans:
        suffix = f"-{label}" if label else ""
        prefixes = "S" if end - start == 1 else "B" + "I" * (end - start - 2) + "E"
        tags[start:end] = [rename(prefix + suffix, scheme) for prefix in prefixes]
        if scheme == "iob1" and (start == 0 or tags[start - 1] not in (f"B{suffix}", f"I{suffix}")):
            tags[start] = f"I{suffix}"
    return tags


def may_follow(before: str, after: str) -> bool:
    """Whether IOBES allows this transition. A sentence's edges count as O."""
    if before[0] in "BI":
        return after[0] in "IE" and after[1:] == before[1:]
    return after[0] in "OBS"


def allowed_moves(tags: Sequence[str], scheme: str | None = None) -> list[list[bool]]:
    """Return the ``[C+1, C+1]`` allowed transitions, where index 0 is the sentence boundary."""
    if odd := [tag for tag in tags if not (isinstance(tag, str) and is_span_tag(tag))]:
        raise ValueError(f"The tag {odd[0]!r} marks no entity. Write O, or a prefix as in B-PER.")
    prefixes = {tag[0] for tag in tags}
    scheme = (
        scheme.lower()
        if scheme
        else next((x for x in _PREFIXES if prefixes <= set(_PREFIXES[x])), None)
    )
    if not prefixes <= set(_PREFIXES.get(scheme or "", "")):
        raise ValueError(
            f"Tags with the prefixes {', '.join(sorted(prefixes))} are not in the scheme "
            f"{scheme!r}. Use one of {', '.join(_PREFIXES)}."
        )

    def allows(before: str, after: str) -> bool:
        if scheme not in ("bio", "iob1"):
            return may_follow(*(_CANONICAL.get(x[0], x[0]) + x[1:] for x in (before, after)))
        continues = before[0] != "O" and before[1:] == after[1:]
        return continues or after[0] != ("I" if scheme == "bio" else "B")

    def usable(tag: str) -> bool:
        begun = allows("O", tag) or any(allows("O", x) and allows(x, tag) for x in tags)
        return begun and (allows(tag, "O") or any(allows(tag, x) and allows(x, "O") for x in tags))

    if dead := [tag for tag in tags if not usable(tag)]:
        raise ValueError(
            f"Under the scheme {scheme!r}, no tagging with these tags can hold {dead[0]!r}. Add "
            "the others of its type or, if an entity may start with I, pass scheme='iob1'."
        )
    return [[allows(before, after) for after in ("O", *tags)] for before in ("O", *tags)]
