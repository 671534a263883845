"""What texts hold beside their subject: links, handles, markup, and passages that many repeat."""

import html
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

import regex

BREAK = "¶"  # stands for a line's end, or for something that was taken out
_NOT_WORDS = regex.compile(
    r"""(?xi) (?: \b https?:// | \b www\. ) [!-~]+
    | (?<! [a-z\d._+-] ) [a-z\d._+-]{1,64} @ [a-z\d-]+ (?: \. [a-z\d-]+ )+
    | (?<! [a-z\d.-] ) (?: [a-z\d-]{1,63} \. ){1,4} [a-z]{2,3} / [a-z\d] [!-~]*
    | (?<! [a-z\d] ) (?: RT \s )? @ [a-z\d_]+ (?: [.@] [a-z\d_]+ )*
    | (?<! \S ) /? u / [a-z\d_-]+
    | </? [a-z] [a-z\d]* (?: \s [^<>=]{0,50} = [^<>]{0,500} )? \s? /? >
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


def find_boilerplate(texts: Sequence[Row], is_content: Callable[[str], bool]) -> list[int]:
    """The checksums of the passages that many of these different texts add to their own words.

    A repeated passage is not boilerplate if it is all that its texts have to say.
    """
    spread = Counter(mark for text in texts for mark in {x for x, _ in _passages(text)})
    least = max(_FEWEST_TEXTS, len(texts) ** 0.5 / 2)
    common, added = {mark for mark, count in spread.items() if count >= least}, Counter[int]()
    for text in texts if common else ():
        marks = {mark for mark, _ in _passages(text) if mark in common}
        if marks and sum(is_content(text[i]) for i in outside(text, marks)) >= 2:
            added.update(marks)
    return sorted(mark for mark, count in added.items() if 3 * count >= 2 * spread[mark])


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
