import langcodes
import regex
import sentencex

from .options import refusal

# sentencex takes a space for one byte, and panics on a wider one between an initial and its stop.
_WIDE_SPACE = regex.compile(r"(?V1)[\s--\p{ASCII}]")


def language_code(name: str) -> str:
    """The ISO 639 code of "de", "DE", "de-DE", "deu", "german" or "Deutsch"."""
    try:
        found = langcodes.get(name) if langcodes.tag_is_valid(name) else langcodes.find(name)
    except (LookupError, UnicodeError):
        found = langcodes.Language.make()
    if not (found.language and found.language.isalpha()):
        raise refusal("language", name, "a language's code or name, such as de or German")
    return found.language


def sentence_starts(text: str, language: str) -> list[int]:
    """Return the offset, in code points, at which each sentence starts."""
    plain = _WIDE_SPACE.sub(" ", text.encode(errors="replace").decode())
    return [found["start_index"] for found in sentencex.get_sentence_boundaries(language, plain)]
