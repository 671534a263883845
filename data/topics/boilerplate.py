"""What texts hold beside their subject: links, handles, markup, and passages that many repeat."""

import html
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

import regex

BREAK = "¶"  # stands for a line's end, or for something that was taken out
_NOT_WORDS = regex.compile(
    r"""(?xis) (?: (?<! [a-z] ) https?:// | (?<! [a-z] ) www\. ) [!-~]+
    | (?<! [\p{Latin}\d._+-] ) [\p{Latin}\d._+-]{1,64} @ [a-z\d-]+ (?: \. [a-z\d-]+ )+
    | (?<! [a-z\d.-] ) (?: [a-z\d-]{1,63} \. ){1,4} (?:com?|org|gov|edu|ly|gl|[bdm]e|uk) / [!-~]+
    | (?<! [a-z\d] ) (?: RT \s )? @ (?: [\p{Latin}\d_]+ (?: [.@] [a-z\d_]+ )* | \w{1,8} \b )
    | (?<! \S ) /? u / [a-z\d_-]+
    | <style \b .{0,5000}? </style> | <!-- .{0,5000}? --> | <!doctype [^<>]{0,200} >
    | </? [a-z] [a-z\d:]* (?: \s+ [a-z:-]+ = [^<>]{0,500} )? \s? /? >
    | [\r\n]+"""
)
_ENTITY = regex.compile(r"&#?\w{1,8};")
_ENDS = frozenset([BREAK, *".!?|。।؟•"])
_SHORTEST, _WINDOW = 3, 8  # tokens: of a whole sentence or line, and of a run in a longer one
_FEWEST_TEXTS = 5
Row = Sequence[str]  # of normalised tokens


def without_links(text: str, mark: str = BREAK) -> str:
    """Replace links, e-mail addresses, handles, HTML tags and line ends by ``mark``."""
    return _NOT_WORDS.sub(f" {mark} ", _ENTITY.sub(lambda x: html.unescape(x[0]), text))


def find_boilerplate(
    texts: Sequence[Row], is_content: Callable[[str], bool], wanted: Container[str]
) -> list[int]:
    """The checksums of the passages that many of these different texts add to their own words.

    A repeated passage is not boilerplate if it has a ``wanted`` word, or is its texts' subject.
    """
    spread = Counter(mark for text in texts for mark in {x for x, _ in _passages(text)})
    least = max(_FEWEST_TEXTS, len(texts) ** 0.5 / 2)
    common, added = {mark for mark, count in spread.items() if count >= least}, Counter[int]()
    choices = Counter[frozenset[int]]()
    for text in texts if common else ():
        spans = {mark: span for mark, span in _passages(text) if mark in common}
        rest = outside(text, spans) if spans else ()
        own = sum(is_content(text[i]) for i in rest)
        for mark, span in spans.items():
            # A short opening is the subject, unless most texts have it or much more follows.
            opens = span.start == 0 and len(span) < _WINDOW and 2 * spread[mark] <= len(texts)
            enough = 3 * sum(is_content(text[i]) for i in span) if opens else 2
            added[mark] += own >= enough and not any(text[i] in wanted for i in span)
        some = frozenset(mark for mark in spans if 2 * spread[mark] <= len(texts))
        choices[some] += 0 < len(some) <= _WINDOW
    # If nearly every text has one of several short passages, those are a form's subject line.
    is_form = len(+choices) >= 3 and choices.total() >= 0.7 * len(texts)
    subjects = frozenset[int]().union(*+choices) if is_form else ()
    return sorted(x for x in added if 3 * added[x] >= 2 * spread[x] and x not in subjects)


def outside(text: Row, boilerplate: Container[int]) -> list[int]:
    """The positions that no passage of the boilerplate covers."""
    covered = {i for mark, span in _passages(text) if mark in boilerplate for i in span}
    return [i for i in range(len(text)) if i not in covered]


def _passages(text: Row) -> Iterator[tuple[int, range]]:
    """Each short sentence, and each window in a longer one. All numbers count as the same."""
    words, start = ["0" if token[:1].isdigit() else token for token in text], 0
    for end in [*(i for i, word in enumerate(words) if word in _ENDS), len(words)]:
        if (size := min(end - start, _WINDOW)) >= _SHORTEST:
            for i in range(start, end - size + 1):
                passage = " ".join(words[i : i + size]).encode(errors="replace")
                yield zlib.crc32(passage), range(i, i + size)
        start = end + 1
