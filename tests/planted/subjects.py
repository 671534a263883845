"""Texts of any number of subjects, each with words of its own among shared ones."""

import random
from itertools import product
from string import ascii_lowercase

import pandas as pd

_PAIRS = ["".join(pair) for pair in product(ascii_lowercase, repeat=2)]
SHARED = [f"{pair}s{pair[::-1]}" for pair in _PAIRS[::7]]


def own_words(name):
    """They begin with x and the subject's name, and share little else with another's."""
    draw = random.Random(name)
    return [f"x{name}{''.join(draw.choices(ascii_lowercase, k=5))}" for _ in range(15)]


def subjects(rows, classes=4, seed=0, telling=4, noise=0, words=6):
    """:param noise: how many words of a text are of a subject at random."""
    draw, names = random.Random(seed), [*ascii_lowercase, *_PAIRS][:classes]
    own, records = {name: own_words(name) for name in names}, []
    for label in draw.choices(names, k=rows):
        tokens = draw.sample(own[label], telling) + draw.sample(SHARED, words)
        tokens += [draw.choice(own[other]) for other in draw.choices(names, k=noise)]
        records.append((" ".join(draw.sample(tokens, len(tokens))), label))
    return pd.DataFrame(records, columns=["text", "label"])


def several_subjects(rows, seed=0):
    """Each of four subjects is in a text with probability 0.4, and shows by one of three words."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        labels = [name for name in "abcd" if draw.random() < 0.4]
        tokens = [draw.choice(own_words(x)[:3]) for x in labels] + draw.sample(SHARED, 5)
        records.append((" ".join(draw.sample(tokens, len(tokens))), labels))
    return pd.DataFrame(records, columns=["text", "label"])
