"""Files of pairs, ROUGE, and what makes `compression` and `structvae` themselves."""

import json

import pandas as pd
import pytest
import torch
from forcing import interrupted_at
from planted.pairs import padded_sentences, questions
from pyro import poutine

import pyro_nlp
from pyro_nlp.cli import main
from pyro_nlp.data import InputError, tokenize
from pyro_nlp.data.language.actions import actions
from pyro_nlp.data.language.forms import read_form
from pyro_nlp.data.pairs import read_aligned, read_pairs
from pyro_nlp.data.vocabulary import END, UNKNOWN
from pyro_nlp.inference import AffineBaseline
from pyro_nlp.inference.trainer import Trainer
from pyro_nlp.tasks import Compression, CompressionOptions, Example
from pyro_nlp.tasks.language.rouge import rouge

TINY = {"epochs": 1, "hidden_size": 8, "quiet": True}
CORPORA = {"compression": padded_sentences, "structvae": questions}
both = pytest.mark.parametrize("name", CORPORA)


@pytest.mark.parametrize(
    "name, content, lines",
    [
        ("a.tsv", "Source\tTarget\nb c\tb\nd e\t\n", [2, 3]),
        ("a.tsv", "\nb c\tb\r\nd e\t\r\n", [2, 3]),
        ("a.csv", "b c;b\nd e;\n", [1, 2]),
        ("a.txt", "b c\tb\n\nd e\n", [1, 3]),
        ("a.txt", "source\ttarget\nb c\tb\nd e", [2, 3]),
        ("a.jsonl", '{"source": "b c", "target": "b"}\n{"source": "d e"}\n', [1, 2]),
    ],
)
def test_pairs_are_read_with_or_without_a_header(tmp_path, name, content, lines):
    (tmp_path / name).write_bytes(content.encode())
    table = read_pairs(tmp_path / name)
    assert (table.find("source"), table.find("target")) == (["b c", "d e"], ["b", None])
    assert list(table.lines) == lines


def test_another_header_is_not_learned_as_a_pair(tmp_path):
    padded_sentences(4).set_axis(["long", "short"], axis=1).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="no column 'source'.*--source-column"):
        pyro_nlp.train("compression", tmp_path / "a.csv")
    options = {"source_column": "long", "target_column": "short", **TINY}
    run = pyro_nlp.train("compression", tmp_path / "a.csv", **options)
    assert run.evaluate(tmp_path / "a.csv")["examples"] == 4


def test_a_title_above_the_header_is_no_pair(tmp_path):
    (tmp_path / "a.csv").write_text("My pairs,\nsource,target\nb c,b\n")
    assert read_pairs(tmp_path / "a.csv").frame.values.tolist() == [["b c", "b"]]


def test_aligned_files_keep_their_alignment(tmp_path):
    (tmp_path / "a").write_text("b c\n\nd e\nf g\n\n")
    (tmp_path / "b").write_text("b\n\n\nf")
    table = read_aligned(tmp_path / "a", tmp_path / "b")
    assert table.find("target") == ["b", None, "f"] and table.lines == [1, 3, 4]
    (tmp_path / "b").write_text("b\n\nf\n")
    with pytest.raises(InputError, match="a has 5 lines, but .*b has 3"):
        read_aligned(tmp_path / "a", tmp_path / "b")


def test_the_commands_take_two_aligned_files(tmp_path, capsys, monkeypatch):
    def command(line):
        main(line.split())
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    for name, column in padded_sentences(6).items():
        (tmp_path / name).write_text("\n".join(column))
    command("train compression --train source,target --epochs 1 --hidden-size 8 --quiet")
    figures = command("evaluate runs/compression source,target --json --decoding abstractive")
    assert json.loads(figures)["examples"] == 6
    command("predict runs/compression source --output out.csv --word-bonus -50")
    written = pd.read_csv("out.csv")
    assert list(written.source) == list(padded_sentences(6).source)
    assert written.prediction.isna().all()
    run = pyro_nlp.load("runs/compression")
    with pytest.raises(InputError, match="is the input"):
        run.predict(("source", "target"), "target")
    with pytest.raises(InputError, match="takes no option 'hidden_size'"):
        run.predict("source", hidden_size=3)
    with pytest.raises(InputError, match="two files"):
        pyro_nlp.train("classifier", ("source", "target"))


def test_rouge_on_a_case_worked_by_hand():
    # 4 and 6 words share 4 words, the pair "the cat", and the subsequence "the cat sat".
    found = rouge("The cat sat, today.", "Today the cat's dog sat")
    assert found == pytest.approx({"rouge_1": 8 / 10, "rouge_2": 2 / 8, "rouge_l": 6 / 10})
    assert not any(rouge("a b", "").values())


@pytest.mark.parametrize(
    "sentence, kept, written",
    [
        ('On Monday, the U.S. said: "McCoy won".', "the u . s . said mccoy won .", None),
        ("东京昨天下了大雨。", "东 京 下 雨 。", "东京下雨。"),
        ("it rained", "it poured .", "it poured."),
    ],
)
def test_a_compression_keeps_its_source_s_case_and_spacing(sentence, kept, written):
    examples = [Example(tokenize(sentence), kept, sentence)]
    task = Compression.fit(CompressionOptions(), examples)
    examples = task.encode(examples)
    (row,) = task.decode((task.collate(examples).target, torch.zeros(1)), examples)
    assert row["prediction"] == (written or "The U.S. said McCoy won.")


def test_only_abstractive_decoding_writes_new_words():
    frame = padded_sentences(48).assign(target=lambda rows: "Breaking " + rows.target)
    run = pyro_nlp.train("compression", frame, epochs=8, batch_size=8, hidden_size=32, quiet=True)
    unseen = padded_sentences(10, seed=1)
    assert run.predict(unseen, decoding="abstractive").prediction.str.startswith("Breaking").all()
    for source, predicted in run.predict(unseen)[["source", "prediction"]].values:
        assert predicted and set(tokenize(predicted.lower())) <= set(tokenize(source.lower()))


@both
def test_the_reconstruction_sees_the_latent_alone(name):
    frame = CORPORA[name](8)
    run = pyro_nlp.train(name, frame, **TINY)
    batch = run.batch(frame)

    def joint():
        return poutine.trace(run.model).get_trace(batch).log_prob_sum().item()

    before, shared = joint(), set(run.model.parameters())
    for weight in set(run.guide.parameters()) - shared:
        weight.data.normal_()
    batch.text.flat.zero_(), batch.copyable.fill_(-1)
    assert joint() == before
    batch.target[:, :2] = batch.target[:, :2].flip(-1)
    assert joint() != before


@both
def test_unlabelled_text_trains_guide_and_reconstruction_but_not_the_prior(name, monkeypatch):
    seen, update = {}, Trainer._update

    def watched(trainer, phase, batches):
        loss = update(trainer, phase, batches)
        if phase.name == "joint":
            trainer.programs.zero_grad()
            model, guide = trainer.programs["model"], trainer.programs["guide"]
            phase.objective(model, guide, trainer.collate(batches[1])).backward()
            parts = {"prior": model.prior, "reconstruct": model.reconstruct, "guide": guide.decoder}
            for key, part in parts.items():
                seen[key] = any(p.grad is not None and p.grad.any() for p in part.parameters())
        return loss

    monkeypatch.setattr(Trainer, "_update", watched)
    run = pyro_nlp.train(name, CORPORA[name](24), labels=12, **TINY)
    assert seen == {"prior": False, "reconstruct": True, "guide": True}
    prior, values = run.model.train().prior, run.batch(CORPORA[name](4)).source[:, :3]
    assert torch.equal(prior.frozen().log_prob(values), prior.frozen().log_prob(values))


@both
def test_a_run_interrupted_in_the_joint_phase_resumes_exactly(name, tmp_path, monkeypatch):
    frame = CORPORA[name](24)
    options = {"labels": 12, "batch_size": 4, **TINY}
    whole = pyro_nlp.train(name, frame, **options)

    with interrupted_at(monkeypatch, "joint", 2):
        assert pyro_nlp.train(name, frame, out=tmp_path / "run", **options).interrupted
    resumed = pyro_nlp.train(name, frame, out=tmp_path / "run", resume=True, quiet=True)
    assert all(map(torch.equal, resumed.guide.parameters(), whole.guide.parameters()))


@both
def test_the_model_generates_a_latent_and_its_text(name):
    run = pyro_nlp.train(name, CORPORA[name](12), **TINY)
    drawn = run.sample(20, seed=0)
    assert drawn.shape == (20, 2) and (drawn.nunique() > 1).all()
    assert set(" ".join(drawn.text).split()) & set(" ".join(CORPORA[name](12).source).split())


def test_an_untrained_parser_writes_only_well_formed_programs():
    run = pyro_nlp.train("structvae", questions(12), **TINY)
    odd = pd.DataFrame({"source": ["( ) , \" '", "count (towns, near) 'x", "☃", ""]})
    for beam_size in 1, 5:
        for program in run.predict(odd, beam_size=beam_size).prediction:
            assert actions(run._task.grammar, read_form(program, "lisp"))


def quoted_questions(rows):
    frame = questions(rows)
    names = frame.source.str.split().str[-1]
    return frame.assign(target=[f"answer(A, (town(A), name(A, 'old {x}')))" for x in names])


@pytest.mark.parametrize("corpus, notation", [(questions, "lisp"), (quoted_questions, "call")])
def test_an_untrained_prior_samples_only_well_formed_programs(corpus, notation):
    run = pyro_nlp.train("structvae", corpus(12), **TINY)
    drawn = run.sample(200, seed=0)
    assert len(drawn) == 200 and drawn.program.nunique() > 5
    for program in drawn.program:
        assert actions(run._task.grammar, read_form(program, notation)) and "<unk>" not in program
    assert not drawn.text.str.contains(r"[()]").any()


def test_the_parser_never_prefers_the_unknown_word():
    run = pyro_nlp.train("structvae", questions(12), **TINY)
    run.guide.decoder.output.bias.data[UNKNOWN] += 30
    run.guide.decoder.switches.bias.data[0] = -20  # It hardly copies.
    assert not run.predict(questions(5, 1)).prediction.str.contains("<unk>").any()


def test_a_program_that_the_limit_closes_is_marked():
    run = pyro_nlp.train("structvae", questions(12), **TINY)
    count, near = (
        next(i for i, x in enumerate(run._task.symbols.symbols) if x.startswith(f" {head}("))
        for head in ("count", "near")
    )
    bias = run.guide.decoder.output.bias.data
    bias[near] += 20
    whole = run.predict(questions(3))
    assert whole.truncated.dtype == bool and not whole.truncated.any()
    assert (whole.confidence > 0).all()
    bias[count] += 60  # It would nest for ever.
    cut = run.predict(questions(3), beam_size=1)
    assert cut.prediction.str.startswith("(count (count").all()
    assert cut.truncated.all() and not cut.confidence.any()


def test_a_compression_that_reaches_the_limit_is_marked():
    run = pyro_nlp.train("compression", padded_sentences(8), **TINY)
    long = pd.DataFrame({"source": [" ".join(padded_sentences(9, 1).source)]})
    cut, whole = (run.predict(long, word_bonus=bonus).iloc[0] for bonus in (50, -50))
    assert len(tokenize(cut.prediction)) == run._task.target_length
    assert cut.truncated and cut.confidence == 0 and not whole.truncated


@both
def test_a_sample_that_keeps_reaching_the_limit_is_marked_and_counted(name, caplog):
    run = pyro_nlp.train(name, CORPORA[name](8), **TINY)
    run.model.reconstruct.decoder.output.bias.data[END] = -100
    run.model.reconstruct.decoder.switches.bias.data[0] = -100
    assert run.sample(3).text.str.endswith("…").all() and "3 of 3 samples reach" in caplog.text


@both
def test_sources_that_are_reconstructed_in_part_are_counted(name, caplog):
    frame = CORPORA[name](6)
    frame.loc[:1, "source"] = ["word " * 80, "word " * 81]
    more = pd.DataFrame({"source": ["text " * 90] * 2})
    run = pyro_nlp.train(name, frame, unlabeled=more, joint_steps=0, **TINY)
    reason = "examples changed: only the source's first 80 tokens are reconstructed"
    assert run.inspect()["screened"] == {f"training {reason}": 1, f"unlabelled {reason}": 2}
    assert f"1 of 6 training {reason}" in caplog.text


def test_a_given_grammar_binds_the_parser_and_stays_in_the_run(tmp_path):
    grammar, frame = tmp_path / "towns.asdl", questions(12)
    text = "query = count(place) | place\nplace = near(v, token) | north_of(v, token)\nv = x\n"
    grammar.write_text(text)
    frame.to_csv(tmp_path / "a.csv", index=False)
    line = frame.target.str.contains("south_of").idxmax() + 2
    with pytest.raises(InputError, match=f"a.csv, line {line}: 'south_of' with 2 arguments"):
        pyro_nlp.train("structvae", tmp_path / "a.csv", grammar=grammar)
    fitting = frame[~frame.target.str.contains("south_of")]
    pyro_nlp.train("structvae", fitting, grammar=grammar, out=tmp_path / "run", **TINY)
    grammar.unlink()
    run = pyro_nlp.load(tmp_path / "run")
    pattern = r"(\(count )?\((near|north_of) x \S+\)+"
    assert run.predict(frame).prediction.str.fullmatch(pattern).all()
    assert run.evaluate(frame)["in_grammar"] == len(fitting) / len(frame)


def test_a_malformed_form_is_named_with_its_line(tmp_path):
    (tmp_path / "a.tsv").write_text("towns near oslo\t(near oslo)\nlakes\t(lake (all)\n")
    with pytest.raises(InputError, match="a.tsv, line 2: .*a bracket is not closed"):
        pyro_nlp.train("structvae", tmp_path / "a.tsv")


def test_the_affine_baseline_learns_its_line_from_earlier_batches_only():
    baseline, x = AffineBaseline(lambda batch: batch), torch.tensor([-9.0, -4.0, -20.0])
    assert not baseline((0.7 * x - 3).expand(2, -1), x)[0].any()
    offsets, _ = baseline(torch.zeros(2, 1), torch.tensor([-10.0]))
    assert torch.allclose(offsets, torch.full((2, 1), -10.0))
