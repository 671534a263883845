"""Words in the scripts that have no spaces, by ICU's dictionaries."""

import regex
from icu4py.breakers import WordBreaker

from .tokenizer import UNSPACED_PART

_RUN = regex.compile(rf"(?:{UNSPACED_PART}\p{{M}}*)+")
_PARTICLE = "[はがをにのでともへやかだな]|から|まで|より|です|でも|では|には|など|だけ|しか|さん"
# ICU cuts some Japanese verbs into a lone kanji and pieces of its ending: 乗, っ, た.
_STEM = regex.compile(
    rf"(?<!\S)\p{{Han}}(?: (?!(?:{_PARTICLE})(?!\S))\p{{Hiragana}}+(?!\S)){{1,2}}"
)


def segmented(text: str) -> str:
    """Put spaces between the words of Chinese, Japanese, Thai, Lao, Khmer and Burmese."""

    def spaced(run: regex.Match[str]) -> str:
        words = " ".join(WordBreaker(run[0], "und"))
        return _STEM.sub(lambda stem: stem[0].replace(" ", ""), words)

    return _RUN.sub(spaced, text)
