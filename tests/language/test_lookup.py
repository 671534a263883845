"""Names, empty results and newer databases, with a model that was shown none of them."""

import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import pyro_nlp
from pyro_nlp.cli import main
from pyro_nlp.data.vocabulary import END
from pyro_nlp.tasks.language.lookup import Focus

SAVED = Path(__file__).parents[1] / "saved_runs"
SHOPS = pd.DataFrame(
    [
        ("Anvil Works", "smith", "700 101", "11 Forge Lane"),
        ("Bobbin Works", "weaver", "700 202", "22 Loom Lane"),
        ("Cinder Works", "smith", "700 303", "33 Ash Lane"),
        ("Damask Works", "weaver", "700 404", "44 Silk Lane"),
        ("Damask Works East", "weaver", "700 505", None),
        ("Ember Works", "smith", "700 606", "66 Coal Lane"),
        ("Ember Works", "weaver", "700 707", "77 Wool Lane"),
        ("Flax Works", "weaver", None, "88 Seed Lane"),
        ("St. Éloi & Sons", "smith", "700 909", "99 Nail Lane"),
        ("Ask", "weaver", "700 000", "10 Reed Lane"),
    ],
    columns=["name", "trade", "phone", "address"],
)
SMITH, PHONE = "I need a smith", "What is the phone number?"
SMALL = {"intentions": 4, "hidden_size": 16, "learning_rate": 0.02, "dropout": 0.05, "epochs": 5}


def dialogue(name, trade, phone, _):
    return [
        {"user": f"I need a {trade}", "system": f"Try {name}.", "inform": {"trade": trade}},
        {"user": PHONE, "system": f"The phone number is {phone}.", "request": ["phone"]},
        {"user": "Thanks, bye", "system": "Goodbye."},
    ]


def trained(home, more=()):
    SHOPS.to_csv(home / "shops.csv", index=False)
    ontology = {"informable": {"trade": ["smith", "weaver", "potter"]}}
    (home / "slots.json").write_text(json.dumps(ontology | {"requestable": ["phone", "address"]}))
    talk = pd.DataFrame({"turns": [*(dialogue(*row) for row in SHOPS.values[:2]), *more] * 30})
    files = {"ontology": home / "slots.json", "database": home / "shops.csv", "out": home / "run"}
    return pyro_nlp.train("lidm", talk, batch_size=8, quiet=True, **files, **SMALL)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    trained(home := tmp_path_factory.mktemp("shops"))
    return home


@pytest.fixture
def run(home):
    return pyro_nlp.load(home / "run")


def last(run, *turns, **options):
    talk = run.chat(**options)
    return [talk.say(text, intentions=4) for text in turns][-1]


def phones(reply):
    return [phone for phone in SHOPS.phone.dropna() if phone in reply.text]


@pytest.mark.parametrize("before", [[], [SMITH]])
@pytest.mark.parametrize(
    "text, wanted",
    [
        ("What is the phone number of Damask Works?", ["700 404"]),
        ("phone of DAMASK-WORKS!!", ["700 404"]),
        ("what's damask works’s phone number", ["700 404"]),
        ("What is the phone number of Damask Works East?", ["700 505"]),
        ("What is the phone number of Cinder?", ["700 303"]),
        ("the phone for st eloi and sons, please", ["700 909"]),
        ("What is the phone number of Ask?", ["700 000"]),
        ("The phone of Bobbin Works and of Cinder Works?", ["700 202", "700 303"]),
        ("Not Anvil Works, the phone of Bobbin Works", ["700 202"]),
    ],
)
def test_a_name_is_looked_up_whatever_came_before(run, before, text, wanted):
    assert all(phones(each) == wanted for each in last(run, *before, text).likeliest)


@pytest.mark.parametrize(
    "text",
    [
        "May I ask the phone number?",
        "What is the phone number of the works?",
        "Thanks, John. What is the phone number of that place?",
        "What is the exact phone number, for Monday?",
    ],
)
def test_other_words_are_not_taken_for_names(run, text):
    assert last(run, SMITH, text).entity["name"] == "Anvil Works"


def test_details_are_given_with_their_owner_if_a_strange_word_may_be_a_name(run):
    run.model.tracking.trackers.flags.bias.data[1] = 100  # They hear the phone asked for.
    for reply in last(run, SMITH, "What is the phone number von zorba?").likeliest:
        assert "Anvil Works" in reply.text or not phones(reply)


def test_a_name_lasts_until_the_search_is_taken_up_again(run):
    named = SMITH, "Tell me about Damask Works"
    assert "Damask Works" in last(run, *named).text
    assert phones(last(run, *named, "Hmm", PHONE)) == ["700 404"]
    assert "44 Silk Lane" in last(run, *named, "And its address?").text
    assert re.search("Damask Works.* weaver", last(run, *named, "Is it a smith?").text)
    for back in SMITH, "Back to the first one":
        assert phones(last(run, *named, back, PHONE)) == ["700 101"]
    assert last(run, SMITH, "I need a weaver near Anvil Works").entity["trade"] == "weaver"
    assert last(run, SMITH, "Something other than Anvil Works").entity["name"] == "Cinder Works"


def test_namesakes_are_told_apart(run):
    asked = "What is the phone number of Ember Works?"
    both = last(run, asked)
    assert both.entity is None and phones(both) == ["700 606", "700 707"]
    assert "(smith, 66 Coal Lane) is 700 606" in both.text
    for turns in ["I need a weaver", asked], [asked, "The weaver"], [asked, "At 77 Wool Lane"]:
        assert phones(last(run, *turns)) == ["700 707"]


@pytest.mark.parametrize(
    "text, missing",
    [
        ("What is the phone number of Gable Works?", "Gable Works"),
        ("phone number for gable works", "gable works"),
        ("What is Zorba's phone number?", "Zorba"),
        ("What is the phone number of Damask Works West?", "Damask Works West"),
        ("What about Gable Works?", "Gable Works"),
        ("What is the phone number of Damask Works 2?", "Damask Works 2"),
        ('What is the phone number of "Zorba"?', "Zorba"),
        ("I need a glazier", "glazier"),
        ("I need a potter", "trade potter"),
    ],
)
def test_what_the_database_lacks_gets_nothing_of_another_entity(run, text, missing):
    for turns in [text], [SMITH, text], [SMITH, text, PHONE]:
        for reply in last(run, *turns).likeliest:
            assert reply.text == f"Sorry, there is no match for {missing}."
            assert reply.fixed and reply.entity is None and not reply.matches
    assert last(run, SMITH, text, "I need a weaver").entity["name"] == "Bobbin Works"


def test_a_refusal_that_training_taught_is_kept_in_any_language(tmp_path):
    refusal = {"user": "I need a potter", "system": "Leider keiner.", "inform": {"trade": "potter"}}
    reply = last(trained(tmp_path, [[refusal]]), "I need a potter")
    assert reply.text == "Leider keiner." and not reply.fixed


@pytest.mark.parametrize(
    "template, requests",
    [("sorry , we have no [value_trade] .", ()), ("it is 700 999 .", ("phone",))],
)
def test_neither_a_false_refusal_nor_a_recited_number_is_said(run, template, requests):
    entity = SHOPS.iloc[0].to_dict()
    focus = Focus([entity], entity, requests, changed=True)
    said = run._task.check(template.split(), focus, {"trade": "smith"}, (), True)
    assert said.fixed and "Anvil Works" in said.text and ("700 101" in said.text) == bool(requests)


def test_an_empty_cell_is_said_to_be_empty(run):
    reply = last(run, SMITH, "What are the phone and address of Flax Works?")
    assert "no phone is listed for Flax Works" in reply.text and "88 Seed Lane" in reply.text
    assert not phones(reply)


def test_a_stated_value_overrules_the_trackers(run):
    run.model.tracking.trackers.controls.bias.data[2] = 100  # They never change their minds.
    turns = SMITH, "I need a weaver", PHONE
    assert last(run, *turns).constraints == {"trade": "weaver"}
    whole = run.model.tracking.outlooks(run.batch(pd.DataFrame({"turns": [turns]})))
    assert [outlook.entity["trade"] for outlook in whole] == ["smith", "weaver", "weaver"]
    assert last(run, SMITH, "I do not need a weaver").constraints == {"trade": "smith"}


def test_a_newer_database_serves_one_call_even_from_the_same_path(run, home, tmp_path, monkeypatch):
    newer = SHOPS.drop(index=9).replace("700 101", "0800 111")
    newer.loc[10] = "Gable Works", "glazier", "800 222", None
    newer.rename(columns=str.title).to_csv(path := home / "shops.csv", index=False)
    assert str(path) == run.config.database
    for turns, wanted in [
        ([SMITH, PHONE], "0800 111"),
        ([SMITH, "I need a glazier", PHONE], "800 222"),
        (["What is the phone number of Gable Works?"], "800 222"),
        ([SMITH, "ask, its phone"], "no match for Ask"),
    ]:
        assert wanted in last(run, *turns, database=path).text
        assert (
            wanted in run.predict(pd.DataFrame({"turns": [turns]}), database=path).prediction[0][-1]
        )
    assert phones(last(run, SMITH, PHONE)) == ["700 101"]

    given, written = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    given.write_text(json.dumps({"turns": [SMITH, PHONE]}))
    main(["predict", str(home / "run"), str(given), f"--output={written}", f"--database={path}"])
    assert "0800 111" in json.loads(written.read_text())["prediction"][1]
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{SMITH}\n{PHONE}\n"))
    monkeypatch.setattr("sys.stdout", printed := io.StringIO())
    main(["chat", str(home / "run"), "--database", str(path)])
    assert "0800 111" in printed.getvalue()


@pytest.mark.parametrize(
    "frame, message",
    [
        (SHOPS.drop(columns="phone"), r"new.csv lacks the fields \['phone'\]"),
        (SHOPS[:0], "new.csv has no"),
        (SHOPS.replace("Bobbin Works", None), "new.csv, line 3: the name"),
    ],
)
def test_a_database_that_does_not_fit_is_refused(run, tmp_path, frame, message):
    frame.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(pyro_nlp.InputError, match=message):
        run.chat(database=tmp_path / "new.csv")


@pytest.mark.parametrize("path", sorted(SAVED.glob("format-*/lidm")), ids=lambda x: x.parent.name)
def test_a_run_of_any_format_takes_a_newer_database(path, tmp_path):
    site = {
        "site": "Tern Spit",
        "terrain": "shingle",
        "season": "winter",
        "warden": "Ranger Thrift",
    }
    (tmp_path / "new.json").write_text(json.dumps([site | {"gate code": None}]))
    run, newer = pyro_nlp.load(path), {"database": tmp_path / "new.json"}
    assert last(run, "A shingle pitch in winter", **newer).entity == site
    assert "Ranger Thrift" in last(run, "Who is the warden of Tern Spit?", **newer).text
    assert "no match for Owl Hollow" in last(run, "The warden of Owl Hollow?", **newer).text


def test_a_reply_that_reaches_the_limit_is_marked(run, caplog):
    frame = pd.DataFrame({"turns": [[SMITH]]})
    assert run.predict(frame).truncated.tolist() == [False]
    run.model.speaker.decoder.output.bias.data[END] = -1000
    run.model.speaker.decoder.switches.bias.data[0] = -1000
    row = run.predict(frame).iloc[0]
    assert row.truncated and row.confidence == [0]
    assert last(run, SMITH).truncated and "limit of its length" in caplog.text


def test_replies_that_are_learned_in_part_are_counted(home, tmp_path):
    long = [{"user": SMITH, "system": "Try Anvil Works" + " now" * 100, "request": []}]
    SHOPS.to_csv(tmp_path / "shops.csv", index=False)
    files = {"ontology": home / "slots.json", "database": tmp_path / "shops.csv"}
    talk = pd.DataFrame({"turns": [long, dialogue(*SHOPS.values[0])]})
    run = pyro_nlp.train("lidm", talk, quiet=True, **files, **SMALL | {"epochs": 1})
    assert list(run.inspect()["screened"].values()) == [1]


def test_a_number_in_words_is_said_only_if_it_is_the_number_of_matches(tmp_path):
    turn = {"user": "Any smith?", "system": "We have four.", "inform": {"trade": "smith"}}
    run = trained(tmp_path, [[turn]])
    assert last(run, "Any smith?").text == "We have four."
    SHOPS[:3].to_csv(tmp_path / "fewer.csv", index=False)
    run.model.speaker.decoder.output.bias.data[run._task.words.encode(["four"])] += 30
    assert "four" not in last(run, "Any smith?", database=tmp_path / "fewer.csv").text.lower()
