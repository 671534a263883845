"""What makes two spellings one word, and where sentences end."""

import pandas as pd
import planted
import pytest
from planted.structures import SMALL

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.data.languages import language_code, sentence_starts
from pyro_nlp.data.tokenizer import lowered, normalize, tokenize
from pyro_nlp.tasks import TaggingOptions

UNSEEN = "\u00ad\u200b\u200c\u200d\u200e\u202c\u2060\u2066\ufeff\u034f\ufe0f\x08"


def words(text, **options):
    return [normalize(token) for token in tokenize(text, **options)]


@pytest.mark.parametrize("unseen", UNSEEN, ids=ascii)
def test_what_nobody_sees_changes_no_word(unseen):
    text = "Don’t refund l'école 3.50 !"
    for place in range(len(text) + 1):
        if place not in (8, 20, 21):  # Within an elided word or a number, they may part it.
            assert words(text[:place] + unseen + text[place:]) == words(text), place
    assert words(f"re{unseen}fund") == ["refund"]


def test_what_shapes_a_word_is_still_shown_and_a_zero_width_space_parts_thai():
    assert lowered("می\u200cرود") == "می\u200cرود" and lowered("Re\u00adfund") == "refund"
    assert tokenize("กิน\u200bข้าว", spaced=True) == ["กิน", "ข้าว"]


def test_an_emoji_is_one_in_any_tone_and_with_or_without_its_selector():
    assert words("👍🏽👍 ❤\ufe0f❤ ☝🏿☝\ufe0f") == list("👍👍❤❤☝☝")
    assert words("🤷🏻\u200d♀\ufe0f") == words("🤷\u200d♀") != words("🤷\u200d♂")
    flags = ("🏴" + "".join(chr(0xE0000 + ord(x)) for x in f"gb{y}\x7f") for y in ("eng", "sct"))
    assert len(set(words("".join(flags) + "🏴"))) == 3


@pytest.mark.parametrize(
    "text, expected",
    [
        ("L’École d'été qu'il jusqu'à s'y lʼeau", "l' école d' été qu' il jusqu' à s' y l' eau"),
        ("dell'acqua un'ora l'8 nell'FBI c'è", "dell' acqua un' ora l' 8 nell' fbi c' è"),
        ("aujourd'hui don't it's O'Hara c'mon all's", "aujourd'hui don't it's o'hara c'mon all's"),
    ],
)
def test_an_elided_word_is_a_word_of_its_own(text, expected):
    assert words(text) == expected.split()
    assert len(words(text, split_elisions=False)) == len(text.split())


@pytest.mark.parametrize("name", ["tagger", "perturb-and-parse"])
def test_a_model_answers_alike_whatever_nobody_sees(name):
    data = planted.PLANTED[pyro_nlp.catalogue.find_entry(name).task.name][0](12)
    run = pyro_nlp.train(name, data, epochs=1, quiet=True, **SMALL)
    text = " ".join(data.tokens[0])
    found = run.predict([text, "".join(x + "\u00ad" * x.isalpha() for x in text)])
    assert found.confidence[0] == pytest.approx(found.confidence[1], abs=1e-5)


def test_topics_count_an_elided_word_with_its_others_and_stop_its_article(tmp_path):
    (tmp_path / "stop.txt").write_text("l\nd'\n")
    texts = ["l'eau d'usine", "l’usine eau"]
    for choice in None, tmp_path / "stop.txt":
        run = pyro_nlp.train("prodlda", pd.Series(texts), stop_words=choice, epochs=1, quiet=True)
        assert run._task.words.counts == {"eau": 2, "usine": 2}


@pytest.mark.parametrize("space", "\u00a0\u2009\u202f\u3000\u2028\x85")
def test_a_wide_space_before_a_full_stop_is_a_space(space):
    text = "Take vitamin D{}. Then sleep. Wake up."
    assert sentence_starts(text.format(space), "en") == sentence_starts(text.format(" "), "en")


@pytest.mark.parametrize("name", ["de", "DE", "de-DE", "de_AT", "deu", "german", "Deutsch"])
def test_a_language_keeps_its_rules_under_any_name(name):
    text, code = "Er kam am 3. Oktober. Dann ging er.", TaggingOptions(language=name).language
    assert sentence_starts(text, code) == [0, 22] != sentence_starts(text, "en")


@pytest.mark.parametrize("name", ["xx", "germn", "", "und", "x-own"])
def test_an_unknown_language_is_refused(name):
    with pytest.raises(InputError, match="--language"):
        language_code(name)
