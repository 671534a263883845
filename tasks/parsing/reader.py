"""A segmenter and a part-of-speech tagger for raw text, both trained on the treebank."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex
import torch

from ...data.hashing import Lookup, hashed, numbered, sealed, unsealed, with_hashed_keys
from ...data.languages import sentence_starts
from ...data.parsing.surface import Written, text_of
from ...data.tokenizer import LETTER, SYMBOL, UNSEEN, Tokens, lowered, offsets, visible
from ...networks.parsing.feature_chain import FeatureChain, Features
from ..base import Schema

INSIDE, WORD, TOKEN, SENTENCE = range(4)  # what a character starts
_MOST_CHARACTERS, _MOST_WORDS = 300_000, 150_000  # that are learnt from
_PARTS = 10
_IN_A_PARAGRAPH = 6  # sentences, in training
# An invisible character inside a word is attached to the character before it.
_CHARACTER = regex.compile(rf"(?V1){SYMBOL}(?:(?<={LETTER}){UNSEEN}+(?={LETTER}))?")
_PARAGRAPH = regex.compile(r"\S(?:[^\n]|\n(?![^\S\n]*\n))*")
_ENDING = regex.compile(r"(?<=\p{L})[\w']{1,5}(?![\w'])")
_LETTERS = regex.compile(r"[\w']*")


class Cut(NamedTuple):
    words: Tokens  # One that is not spelled out in its token has the offsets of the whole.
    joined: list[tuple[int, int]]  # the runs of words that are one token
    cuts: list[int]  # the words that start a later sentence


class Cutter:
    """Splits text into sentences, tokens and words, with a CRF and a list of contractions."""

    def __init__(self, saved: Schema) -> None:
        self.chain, self.spaced_words = FeatureChain(saved["chain"]), saved["spaced_words"]
        self.endings = numbered(saved["endings"])
        self.expansions = Lookup[str](saved["expansions"].items(), "")  # sealed by their tokens

    def stored(self) -> Schema:
        return {
            "chain": self.chain.stored(),
            "endings": list(map(hashed, self.endings)),
            "spaced_words": self.spaced_words,
            "expansions": with_hashed_keys(self.expansions),
        }

    @staticmethod
    def fit(sentences: Sequence[Sequence[Written]], language: str) -> Schema | None:
        """Trains the segmenter, or returns None if the treebank has no SpaceAfter=No."""
        tokens = [token for sentence in sentences for token in sentence]
        if all(token.space for token in tokens):
            return None
        ways: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        for form, words, _ in tokens:
            ways[lowered(form)][() if "".join(words) == form else tuple(map(lowered, words))] += 1
        usual = {form: own.most_common(1)[0][0] for form, own in sorted(ways.items())}
        groups = [
            sentences[i : i + _IN_A_PARAGRAPH] for i in range(0, len(sentences), _IN_A_PARAGRAPH)
        ]
        random.Random(0).shuffle(groups)
        paragraphs = list(map(_paragraph, groups))
        rows, labels, size, endings = [], [], 0, _endings(paragraphs)
        for text, starts in paragraphs:
            places, features = _characters(text, language, endings)
            rows.append(features)
            labels.append([starts.get(start, INSIDE) for start, _ in places])
            if (size := size + len(text)) > _MOST_CHARACTERS:
                break
        return {
            "chain": FeatureChain.fit(rows, labels, 4, epochs=4).saved,
            "endings": sorted(endings),
            "spaced_words": any(" " in token.form for token in tokens),
            "expansions": {x: sealed("\t".join(words), x) for x, words in usual.items() if words},
        }

    def cut(self, text: str, language: str, split: bool) -> Cut:
        """Segments ``text``. If ``split``, a blank line always ends a sentence."""
        starts: list[tuple[int, int, int]] = []  # each character's offsets, and what it starts
        for paragraph in _PARAGRAPH.finditer(text):
            places, features = _characters(paragraph[0], language, self.endings)
            spaced = torch.tensor([a[1] < b[0] for a, b in pairwise([(0, -1), *places])])
            barred = torch.zeros(len(places), 4, dtype=torch.bool)
            barred[:, WORD], barred[:, INSIDE] = spaced, spaced * (not self.spaced_words)
            barred[:1, :SENTENCE], shift = True, paragraph.start()
            kinds = self.chain.best([features], [barred])[0]
            starts += [(a + shift, b + shift, x) for (a, b), x in zip(places, kinds, strict=True)]
        tokens: list[list[list[int]]] = []  # each one's words, by their offsets
        opening = set()
        for start, end, kind in starts:
            opening |= {len(tokens)} if kind == SENTENCE else set()
            tokens += [[]] if kind >= TOKEN else []
            tokens[-1] += [[start, end]] if kind else []
            tokens[-1][-1][1] = end
        return self._expanded(text, tokens, opening if split else set())

    def _expanded(self, text: str, tokens: list[list[list[int]]], opening: set[int]) -> Cut:
        words, places, joined, cuts = list[str](), list[tuple[int, int]](), [], []
        for number, parts in enumerate(tokens):
            whole, first = (parts[0][0], parts[-1][1]), len(words)
            cuts += [first] * bool(number and number in opening)
            if len(parts) == 1 and (form := lowered(text[slice(*whole)])) in self.expansions:
                own = unsealed(self.expansions[form], form).split("\t")
                words += [own[0].capitalize() if text[whole[0]].isupper() else own[0], *own[1:]]
                places += [whole] * len(own)
            else:
                words += [" ".join(text[start:end].split()) for start, end in parts]
                places += [(start, end) for start, end in parts]
            joined += [(first, len(words))] * (len(words) > first + 1)
        return Cut(Tokens(words, text, places), joined, cuts)


def _paragraph(sentences: Sequence[Sequence[Written]]) -> tuple[str, dict[int, int]]:
    """Joins the sentences, and returns the text and the kind of boundary at each offset."""
    starts, place = dict[int, int](), 0
    for sentence in sentences:
        for number, (form, words, space) in enumerate(sentence):
            if "".join(words) == form:
                starts |= dict.fromkeys(accumulate(map(len, words[:-1]), initial=place), WORD)
            starts[place] = TOKEN if number else SENTENCE
            place += len(form) + space
    return "".join(map(text_of, sentences)), starts


def _endings(paragraphs: Iterable[tuple[str, dict[int, int]]]) -> set[str]:
    """Finds clitics such as "n't". They share one feature, so rare ones are learned too."""
    seen, apart = Counter[str](), Counter[str]()
    for text, starts in paragraphs:
        for found in _ENDING.finditer(text.replace("’", "'"), overlapped=True):
            seen[found[0].lower()] += 1
            apart[found[0].lower()] += found.start() in starts
    return {ending for ending, count in apart.items() if count > max(1, seen[ending] / 2)}


@lru_cache(maxsize=2**16)
def _kind(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else character


def _characters(
    text: str, language: str, endings: Container[str]
) -> tuple[list[tuple[int, int]], Features]:
    """Returns the offsets and features of each non-space character.

    The features include the rule-based token and sentence boundaries, so little data is needed.
    """
    places = [found.span() for found in _CHARACTER.finditer(text)]
    tokens, ends = {start for start, _ in offsets(text)}, set(sentence_starts(text, language))
    plain, moved = "    ", []  # with single spaces, and each character's place in that
    for (_, before), (start, end) in pairwise([(0, 0), *places]):
        moved.append(len(plain) + (before < start))
        plain += " " * (before < start) + visible(text[start:end])
    plain = plain.replace("’", "'") + "    "
    low = "".join(x.lower()[0] for x in plain)
    kinds, rows = "".join(map(_kind, plain)), []
    for (start, _), i in zip(places, moved, strict=True):
        left = low[max(i - 12, 0) : i]
        left = left[left.rfind(" ", 0, -1) + 1 :]
        right, near = plain[i : i + 12].partition(" ")[0], kinds[i - 1 : i + 1]
        letters = _LETTERS.findall(low[i : i + 6])[0]
        ending = f"{letters in endings and near[0] in 'aA':d}"
        opinion = f"{start in tokens:d}{start in ends:d}"
        rows.append(
            (
                *("a" + opinion, f"b{opinion}{kinds[i - 2 : i + 1]}", "c" + near),
                *("d" + kinds[i - 2 : i + 3], "e" + kinds[i - 4 : i + 1], "f" + low[i - 1 : i + 1]),
                *("g" + low[i - 2 : i + 2], f"h{near}{low[i : i + 3]}", f"i{near}{low[i - 3 : i]}"),
                *(f"j{near}{left}", f"k{near}{right}", f"l{near}{letters}"),
                *(f"m{left[-4:]}|{letters or low[i]}", "n" + ending, f"o{ending}{near}"),
            )
        )
    return places, rows


class WordTagger:
    """A chain CRF over words, their affixes, the tags that they may have, and their neighbours."""

    def __init__(self, saved: Schema) -> None:
        self.chain, self.tags = FeatureChain(saved["chain"]), saved["tags"]
        self.lexicon = Lookup[str](saved["lexicon"].items(), "?")

    def stored(self) -> Schema:
        lexicon = with_hashed_keys(self.lexicon)
        return {"chain": self.chain.stored(), "tags": self.tags, "lexicon": lexicon}

    @staticmethod
    def fit(sentences: Sequence[Sequence[str]], taggings: Sequence[Sequence[str]]) -> Schema | None:
        """Trains the tagger, or returns None if no sentence is fully tagged."""
        pairs = [x for x in zip(sentences, taggings, strict=True) if x[1] and "_" not in x[1]]
        if not pairs:
            return None
        pairs = pairs[:: 1 + sum(len(words) for words, _ in pairs) // _MOST_WORDS]
        tags = sorted({tag for _, own in pairs for tag in own})
        rows: list[Features] = []
        # Each fold uses the other folds' lexicon, so it has unknown words, as new text does.
        for start, end in pairwise(len(pairs) * n // _PARTS for n in range(_PARTS + 1)):
            others = Lookup(_lexicon(pairs[:start] + pairs[end:]).items(), "?")
            rows += [_words(words, others) for words, _ in pairs[start:end]]
        chain = FeatureChain.fit(rows, [[*map(tags.index, x)] for _, x in pairs], len(tags), 12)
        return {"chain": chain.saved, "tags": tags, "lexicon": _lexicon(pairs)}

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        found = self.chain.best([_words(words, self.lexicon) for words in sentences])
        return [[self.tags[number] for number in row] for row in found]


def _lexicon(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> dict[str, str]:
    """Maps each word to the tags that it has at least a tenth of the time."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for words, tags in pairs:
        for word, tag in zip(words, tags, strict=True):
            counts[lowered(visible(word))][tag] += 1
    return {
        word: " ".join(sorted(tag for tag, n in own.items() if 10 * n >= own.total()))
        for word, own in sorted(counts.items())
    }


def _words(words: Sequence[str], lexicon: Lookup[str]) -> Features:
    words = list(map(visible, words))
    low = ["", "", *map(lowered, words), "", ""]
    shapes = ["", *(regex.sub(r"(.)\1+", r"\1", "".join(map(_kind, x))) for x in words), ""]
    may = [lexicon[word] if word else "" for word in low]
    rows = []
    for i, word in enumerate(low[2:-2]):
        before, after, shape = low[i + 1], low[i + 3], shapes[i + 1]
        stems = (n for n in range(1, 5) if len(word) > n + 2 and word[:-n] in lexicon)
        row = ["", next((f"e{word[-n:]} {lexicon[word[:-n]]}" for n in stems), "e")]
        row += [f"{n}{k}{x[i + n]}" for n in range(5) for k, x in (("w", low), ("t", may))]
        row += [f"{n}{x}" for n in range(1, 6) for x in ("s" + word[-n:], "p" + word[:n])]
        row += [f"h{not i:d}{shape}", "g" + shapes[i], "i" + shapes[i + 2], f"z{shape}{word[-2:]}"]
        row += ["b" + before[-3:], "a" + after[-3:], f"x{before[-2:]} {word[-2:]}"]
        row += [f"y{word} {after[-2:]}", f"u{not i:d}{shape[:1]}{may[i + 2]}"]
        rows.append(
            row + [f"m{a}{b}{may[i + a]}|{may[i + b]}" for a, b in ((1, 2), (2, 3), (1, 3))]
        )
    return rows
