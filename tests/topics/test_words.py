"""The words that topic models count, in any language."""

import random

import pandas as pd
import pytest
from planted.texts import THEMES

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.data import Table
from pyro_nlp.data.stop_words import StopWords
from pyro_nlp.tasks import TopicModelling, TopicOptions

# A sentence's frame, and the content words that fill it.
FRAMES = {
    "es": ("pero el {} de la {} no está en su {}", "trabajo cuenta huerto tren puente"),
    "de": ("aber der {} und die {} war nicht mit dem {}", "garten brücke zug recht hafen"),
    "el": ("αλλά το {} και η {} δεν είναι με τον {}", "κήπος τρένο γέφυρα λιμάνι ψωμί"),
    "ru": ("но этот {} и тот {} не был с {}", "война деньги поезд мост сад"),
    "ja": ("この{}は{}の{}ではありませんでした。", "新幹線 支払い 銀行 クレジットカード 天気"),
    "zh": ("我们的{}和这个{}没有在{}了。", "信用卡 银行 天气 足球 医院"),
    "th": ("ฉันมี{}และ{}ที่{}ครับ", "ธนาคาร โรงเรียน อาหาร กำแพง ตลาด"),
    "en": ("but the {} of this {} was not with her {}", "war hat garden bridge train"),
}


def written(language, rows=40):
    draw, (frame, words) = random.Random(0), FRAMES[language]
    return [frame.format(*draw.sample(words.split(), 3)) for _ in range(rows)]


def fitted(texts, **options):
    table = Table(pd.DataFrame({"text": texts}))
    config = TopicModelling.adapted(TopicOptions(max_share=1, **options), table)
    return TopicModelling.fit(config, TopicModelling.parse(config, table, False))


def counted(task, text):
    bags = task.encode(task.parse(task.config, Table(pd.DataFrame({"text": [text]})), False))
    return set(*task.known_words(bags))


def about_themes(rows=90):
    draw = random.Random(0)
    return [" ".join(draw.sample([*THEMES.values()][n % 3], 4)) for n in range(rows)]


@pytest.mark.parametrize("language", FRAMES)
def test_only_content_words_are_left_with_no_option(language):
    assert set(fitted(written(language)).symbols) == set(FRAMES[language][1].split())


def test_in_a_mixed_corpus_a_word_is_stopped_only_where_it_is_a_function_word():
    task = fitted(written("de") + written("en") + written("ja") + written("es", 4))
    assert set(task.symbols) == {x for y in ("de", "en", "ja", "es") for x in FRAMES[y][1].split()}
    assert counted(task, "the war and the hat") == {"war", "hat"}
    assert counted(task, "der Zug war da und hat es") == {"zug"}


def test_english_is_not_taken_for_another_language():
    texts = [text.split() for text in written("en") + about_themes() + ["son pan die", "a o e"]]
    assert StopWords.of(texts * 3).languages == ["en"]


def test_stop_words_are_a_language_or_add_to_the_texts_own(tmp_path):
    texts, words = [f"der {x} of Acme Corp" for x in about_themes()], set(sum(THEMES.values(), []))
    (tmp_path / "own.txt").write_text("ACME, corp\nder")
    assert set(fitted(texts, stop_words="Deutsch").symbols) - words == {"acme corp"}
    assert set(fitted(texts, stop_words=["acme", "Der"]).symbols) - words == {"corp"}
    assert set(fitted(texts, stop_words=("Acme Corp", "der")).symbols) == words
    assert set(fitted(texts, stop_words=tmp_path / "own.txt").symbols) == words
    with pytest.raises(InputError, match="no stop words for 'Welsh'"):
        fitted(texts, stop_words="Welsh")


@pytest.mark.parametrize(
    "phrase", ["credit card", "house of lords", "e-mail", "new york city", "人工智能"]
)
def test_a_frequent_phrase_is_one_word_and_chance_neighbours_are_not(phrase):
    texts = [f"{phrase.title()}, {x}" if n % 4 else x for n, x in enumerate(about_themes())]
    task = fitted(texts)
    assert set(task.symbols) == {phrase, *sum(THEMES.values(), [])}
    assert counted(task, f"my {phrase.upper()} and a pear") == {phrase, "pear"}
    assert phrase not in fitted(texts, phrases=False).symbols


def test_links_handles_and_repeated_passages_are_left_out():
    extras = [
        "https://example.org/offers?id={} @helpdesk <span class='big'>&amp;</span>",
        "RT @some_body: www.example.org/cheap{} write@example.org",
        "\nSent from my Gizmo",
        ". Message {} is confidential and meant only for its named addressee today",
    ]
    texts = [f"{x} {extras[n % 4].format(n)}" for n, x in enumerate(about_themes())]
    task = fitted([*texts, "my gizmo broke", "a gizmo and a pear"])
    assert set(task.symbols) == {"gizmo", "broke", *sum(THEMES.values(), [])}
    assert counted(task, "Plum. Sent from my Gizmo") == {"plum"}
    assert "confidential" not in str(task.stored())
    assert "helpdesk" in " ".join(fitted(texts, clean=False).symbols)


def test_a_repeated_sentence_is_kept_if_it_is_all_that_its_texts_say():
    texts = about_themes() + [f"My parcel has not come. {'!' * n}" for n in range(20)]
    assert any("parcel" in word for word in fitted(texts).symbols)


def test_the_classifiers_mixture_has_the_same_stop_words():
    frame = pd.DataFrame({"text": written("de"), "label": ["a", "b"] * 20})
    run = pyro_nlp.train("classifier", frame, quiet=True)
    assert set(" ".join(run.sample(20, seed=0).text).split()) == set(FRAMES["de"][1].split())


@pytest.mark.parametrize("form", ["{0} {1}.", "{1}. {0}"])
def test_a_forms_subject_line_is_not_boilerplate(form):
    subjects = ["My card has not arrived.", "I was charged twice.", "I forgot my password."]
    task = fitted([form.format(subjects[n % 9 // 3], x) for n, x in enumerate(about_themes())])
    assert all(any(word in x for x in task.symbols) for word in ("card", "charged", "password"))


def test_copies_of_one_text_make_no_phrase_that_a_run_would_name():
    texts = about_themes(300) + [f"Zorblatt Quuxington is ill{'!' * n}" for n in range(6)]
    assert not any(" " in word for word in fitted(texts).symbols)


def test_a_japanese_noun_in_hiragana_is_kept():
    assert {"うどん", "おもちゃ"} < set(
        fitted(written("ja") + ["うどんがおもちゃの話です"] * 3).symbols
    )


def test_a_files_line_is_one_entry_and_a_comment_is_none(tmp_path):
    (tmp_path / "own.txt").write_text("# about plum\nApple Pear\ncider\n")
    task = fitted([*about_themes(), "apple pear"], stop_words=tmp_path / "own.txt")
    assert counted(task, "apple pear, cider, plum, apple") == {"plum", "apple"}


def test_only_links_and_markup_are_taken_for_such():
    task = fitted(["node.js/react @maría_lópez", "josé@correo.es <o:p>if x<y and c=d then tea>b"])
    assert set(task.symbols) == {"node", "js", "react", "tea"}
    assert set(fitted([["tea", "https://t.co/abc", "@acme"], ["pot"]]).symbols) == {"tea", "pot"}
