"""The command line and the Python API, as a user meets them."""

import json

import pandas as pd
import planted
import pytest

import pyro_nlp
from pyro_nlp.api import folder
from pyro_nlp.data import read_table


def test_list(command):
    listed = json.loads(command("list --json"))
    assert {"ssvae", "tagger", "rationale"} <= {row["name"] for row in listed}
    assert all(set(row) == {"name", "task", "paper", "estimators"} for row in listed)
    assert "bc5cdr" in command("list --corpora")


def test_help_explains_a_models_options(command, capsys):
    with pytest.raises(SystemExit):
        command("train rationale --help")
    shown = " ".join(capsys.readouterr().out.split())
    assert "the share of words" in shown and "a torch device" in shown


def test_train_evaluate_predict_and_sample(command, tmp_path):
    assert "harbour:" in command("train ssvae --train news.csv --epochs 10 --latent-size=2 --out r")
    assert json.loads(command("evaluate r news.csv --json"))["accuracy"] == 1
    (tmp_path / "mine.csv").write_text('id;Body\n007;"mast;\nkeel"\n008;\n009;oven whisk\n')
    command("predict r mine.csv --output out.csv --text-column body")
    out = pd.read_csv("out.csv", sep=";", dtype=str, keep_default_na=False)
    assert list(out) == ["id", "Body", "prediction", "confidence"]
    assert out.values[0, :3].tolist() == ["007", "mast;\nkeel", "harbour"]
    assert out.prediction[2] == "kitchen"
    with pytest.raises(SystemExit):
        command("predict r news.csv --output ./news.csv")
    assert command("sample r -n 3 --label garden").count("garden\t") == 3
    command("train ssvae --train news.csv --epochs 12 --out r --resume")
    resumed = pyro_nlp.load("r")
    assert resumed.history.epoch.iloc[-1] == 12 and resumed.config.latent_size == 2


def test_a_tagger_fills_in_conll_and_plain_text(command, tmp_path):
    rows = planted.entities(160).values
    text = "\n".join("".join(f"{w} {t}\n" for w, t in zip(*row, strict=True)) for row in rows)
    (tmp_path / "a.conll").write_text(text)
    command("train tagger --train a.conll --epochs 10")
    (tmp_path / "new.conll").write_text("fillera\nbonaville\n\nKuda\nMoba\n")
    command("predict runs/tagger new.conll --output out.conll")
    expected = "fillera\tO\nbonaville\tB-LOC\n\nKuda\tB-PER\nMoba\tI-PER\n"
    assert (tmp_path / "out.conll").read_text() == expected
    command("predict runs/tagger new.conll --output out.conll --confidence")
    assert float((tmp_path / "out.conll").read_text().split()[-1]) > 0.5
    (tmp_path / "new.txt").write_text("fillerb Kuda Moba fillerc\n")
    command("predict runs/tagger new.txt --output out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["spans"][0]["text"] == "Kuda Moba"


@pytest.mark.parametrize(
    "line, message",
    [
        ("trian ssvae", "Did you mean 'train'"),
        ("train svae --train news.csv", "Did you mean 'ssvae'"),
        ("train ssvae", "either --data NAME or --train FILE"),
        ("train ssvae --data bbc-new", "Did you mean 'bbc-news'"),
        ("train ssvae --data bc5cdr", "is a tagging corpus"),
        ("train ssvae --train gone.csv", "gone.csv: No such file"),
        ("train ssvae --train news.csv --text-column body", "no column 'body'"),
        ("train ssvae --train news.csv --batch-size 0", "--batch-size) is 0"),
        ("train ssvae --train news.csv --device toaster", "device 'toaster'"),
        ("train ssvae --train news.csv --out news.csv/run", "Cannot write to news.csv/run"),
        ("train ssvae --train news.csv --resume", "holds no run"),
        ("train rationale --train news.csv --select 30", "at most 1"),
        ("train rationale --train news.csv --samples 1", "needs --samples 2"),
        ("train rationale --train news.csv --target rating", "line 2: 'garden' is not a rating"),
        ("evaluate nowhere news.csv", "nowhere holds no run"),
    ],
)
def test_mistakes_get_a_message(command, capsys, line, message):
    with pytest.raises(SystemExit) as stop:
        command(line)
    assert stop.value.code == 2 and message in " ".join(capsys.readouterr().err.split())


@pytest.fixture(scope="module")
def run():
    frame = planted.topics(60)
    frame["label"] = frame.label.map({"garden": 1, "harbour": 2, "kitchen": 10})
    frame.loc[30:, "label"] = None
    return pyro_nlp.train("classifier", frame, epochs=10, quiet=True)


def test_a_frame_keeps_its_index_columns_and_label_type(run):
    frame = pd.DataFrame({"text": ["oven whisk", "mast keel"], "extra": [1.5, None]}, index=[7, 7])
    predicted = run.predict(frame)
    assert predicted.iloc[:, :2].equals(frame) and predicted.prediction.tolist() == [10, 2]
    assert run.evaluate(frame.assign(label=["10", None]))["accuracy"] == 1
    with pytest.raises(pyro_nlp.InputError, match="already has the columns"):
        run.predict(predicted)


def test_an_unknown_option_suggests_the_nearest():
    with pytest.raises(pyro_nlp.InputError, match="Did you mean 'batch_size'"):
        pyro_nlp.train("ssvae", planted.topics(6), batchsize=2)


def test_a_run_is_not_overwritten_unasked(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run.save(tmp_path)
    with pytest.raises(pyro_nlp.InputError, match="already holds a run"):
        pyro_nlp.train("rationale", planted.cued(8), out=tmp_path)
    pyro_nlp.train("rationale", planted.cued(8), out=tmp_path, overwrite=True, epochs=1)
    assert pyro_nlp.load(tmp_path).name == "rationale" and (tmp_path / "notes.txt").exists()


def test_a_failed_write_leaves_the_old_run(run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    run.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(pyro_nlp.InputError, match="No space left"):
        run.save(tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", [folder.MANIFEST, folder.SCHEMA, folder.WEIGHTS, folder.HISTORY])
def test_a_damaged_file_is_named(run, tmp_path, name):
    run.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    with pytest.raises(pyro_nlp.InputError, match=f"{name} is missing or damaged"):
        pyro_nlp.load(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / folder.MANIFEST).write_text(json.dumps({"format": folder.FORMAT + 1}))
    with pytest.raises(pyro_nlp.InputError, match="Upgrade"):
        pyro_nlp.load(tmp_path)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet", "out.jsonl.gz"])
def test_predicting_in_parts_writes_the_same_file(run, tmp_path, monkeypatch, name):
    planted.topics(25).to_csv(source := tmp_path / "a.csv", index=False)
    run.predict(source, tmp_path / f"whole-{name}")
    monkeypatch.setattr("pyro_nlp.api.run._ROWS_AT_ONCE", 10)
    assert run.predict_file(source, tmp_path / name) == 25
    whole, parts = (read_table(tmp_path / x).frame for x in (f"whole-{name}", name))
    assert parts.drop(columns="confidence").equals(whole.drop(columns="confidence"))


def test_a_late_error_leaves_no_output_and_rows_are_read_as_they_are_needed(
    run, tmp_path, monkeypatch
):
    (source := tmp_path / "a.csv").write_text("text\n" + "oven\n" * 25 + "a,b\n")
    answered, original = [], type(run)._answered
    monkeypatch.setattr("pyro_nlp.api.run._ROWS_AT_ONCE", 10)
    monkeypatch.setattr(type(run), "_answered", lambda *x: answered.append(1) or original(*x))
    with pytest.raises(pyro_nlp.InputError, match="line 27"):
        run.predict_file(source, tmp_path / "out.csv")
    assert len(answered) == 2 and list(tmp_path.iterdir()) == [source]


def test_list_shows_the_recipes_first_and_with_no_paper(command):
    listed = json.loads(command("list --json"))
    assert [row["name"] for row in listed[:3]] == ["classifier", "tagger", "topics"]
    assert [row["paper"] is None for row in listed] == [True] * 3 + [False] * (len(listed) - 3)
    recipes, papers = command("list").split("Papers:")
    assert "find entities" in recipes and "Lample" in papers


@pytest.mark.parametrize(
    "name, data, recipe, moved",
    [
        ("ssvae", planted.topics, "classifier", {"decoder": "mixture"}),
        ("lstm-crf", planted.entities, "tagger", {"feature_share": 0.4}),
    ],
)
def test_a_paper_names_the_recipe_for_its_job(name, data, recipe, moved, command, capsys, caplog):
    data(9).to_json("a.jsonl", orient="records", lines=True)
    assert command(f"train {name} --train a.jsonl --epochs 1").endswith(f"recipe {recipe}.\n")
    pyro_nlp.train(name, "a.jsonl", epochs=1)
    assert caplog.messages[-1].endswith(f"recipe {recipe}.")
    with pytest.raises(pyro_nlp.InputError, match=f"has moved to the recipe {recipe}"):
        pyro_nlp.train(name, "a.jsonl", **moved)
    ((option, value),) = moved.items()
    with pytest.raises(SystemExit):
        command(f"train {name} --train a.jsonl --{option.replace('_', '-')}={value}")
    assert f"has moved to the recipe {recipe}" in capsys.readouterr().err


def test_help_shows_the_usual_options_before_the_others(command, capsys):
    with pytest.raises(SystemExit):
        command("train topics --help")
    first, later = capsys.readouterr().out.split("model options")[1].split("advanced options")
    assert "--num-topics" in first and "--clip-norm" in later and "--clip-norm" not in first
