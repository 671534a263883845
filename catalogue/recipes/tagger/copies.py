"""Copies of the tagged sentences with a list's names in them, which teach how names are spelled."""

import random
from collections import defaultdict

from ....data.schemes import Span, find_spans, write_tags
from ....tasks import GivenTagging
from ....tasks.base import Examples
from ....tasks.reports import is_witnessed
from ....tasks.tagging.documents import Taggable

_EACH, _ENOUGH = 4, 1500  # copies of a sentence; sentences and copies, beyond which none is made


def with_listed_names(task: GivenTagging, labeled: Examples) -> Examples:
    """Each entity becomes a random phrase of the rules that has its type, if there is one."""
    names, draw = defaultdict[str, list[list[str]]](list), random.Random(task.config.seed)
    for rule in (rule for rule in task.rules if not rule.regex):
        names[rule.label].append([*task.config.tokenize(rule.pattern)])
    frames = [
        e
        for e in labeled
        if names and is_witnessed(e) and not e.inner and any(x[2:] in names for x in e.label)
    ]
    count = min(_EACH * len(frames), sum(map(len, names.values())), _ENOUGH - len(labeled))
    copies = []
    for number in range(count):
        example, tokens, spans, done = frames[number % len(frames)], list[str](), [], 0
        for start, end, label in find_spans(example.label):
            name = draw.choice(names.get(label) or [example.tokens[start:end]])
            name = (
                name
                if 0 < len(name) <= task.schema.get("longest", 99)
                else example.tokens[start:end]
            )
            tokens += [*example.tokens[done:start], *name]
            spans.append(Span(len(tokens) - len(name), len(tokens), label))
            done = end
        tokens += example.tokens[done:]
        copies.append(Taggable(tokens, write_tags(spans, len(tokens), "bio"), trust=1.0))
    return task.encode(copies)
