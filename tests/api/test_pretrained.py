"""Pretrained encoders and word vectors."""

import json
import shutil

import pandas as pd
import planted
import pytest
import torch
import torch.nn.functional as F
from planted.structures import SMALL
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.data.tokenizer import Tokens, tokenize
from pyro_nlp.networks.transformer import Transformer, windows


def tagger(**options):
    options = {**SMALL, "epochs": 2, "quiet": True, **options}
    return pyro_nlp.train("lstm-crf", planted.entities(20), **options)


def by_hand(source, pieces):
    ids = torch.tensor([[source.tokenizer.token_to_id(x) for x in ("[CLS]", *pieces, "[SEP]")]])
    return F.layer_norm(source._network[0](ids).last_hidden_state[0, 1:-1], [8])


def test_a_word_is_the_mean_of_its_pieces_whatever_its_batch(encoder):
    source = Transformer.fetch(encoder[3:], None)
    states = by_hand(source, ["a", "##b", "c", "[UNK]"])
    words, empty, _ = source([["Ab", "", "c", "☃"], [], ["x"] * 5])
    assert_close(words, torch.stack([states[:2].mean(0), 0 * states[0], *states[2:]]))
    assert_close(source([["Ab", "c", "☃"]], pooled=True)[0][0], states.mean(0))
    assert empty.shape == (0, 8)


def test_a_long_text_is_read_in_windows_to_its_end(encoder):
    for length in range(100):
        found = [i for start, kept in windows(length, 32) for i in range(start, start + 32)[kept]]
        assert found == list(range(length))
    source, words = Transformer.fetch(encoder[3:], None), list("abcdefghij" * 9)
    (found,) = source([words])
    assert_close(found[:28], by_hand(source, words[:32])[:28])
    assert_close(found[30], by_hand(source, words[24:56])[6])
    assert_close(found[-1], by_hand(source, words[-32:])[-1])


def test_the_encoder_reads_the_text_as_it_is_written(encoder):
    source = Transformer.fetch(encoder[3:], None)
    states = by_hand(source, ["a", "##b", "##c", "."])
    (found,) = source([Tokens.at("abc .", [(0, 1), (1, 3), (0, 2), (4, 5)])])
    expected = [states[0], states[1:3].mean(0), states[:2].mean(0), states[3]]
    assert_close(found, torch.stack(expected))
    source.description["reads_text"] = False
    assert_close(*source([Tokens.at("abc", [(0, 1), (1, 3)]), ["a", "bc"]]))


@pytest.mark.parametrize("kind", ["xlnet", "deberta-v2", "roberta", "xlm-roberta", "mpnet", "gpt2"])
def test_each_architecture_reads_a_long_text(encoder, tmp_path, kind):
    import transformers

    sizes = {"vocab_size": 80, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= (
        {"d_inner": 8, "d_head": 8, "d_model": 8}
        if kind == "xlnet"
        else {"max_position_embeddings": 34}
    )
    folder = shutil.copytree(encoder[3:], tmp_path / "copy")
    transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **sizes)
    ).save_pretrained(folder)
    source = Transformer.fetch(str(folder), None)
    source = Transformer(json.loads(json.dumps(source.description)), None)
    long, short = source([tokenize("a b " * 300), tokenize("c d")])
    assert long.shape == (600, 8) and long.isfinite().all()
    assert_close(short, source([tokenize("c d")])[0], atol=1e-4, rtol=0)


def test_a_run_of_version_1_goes_on_reading_spaced_tokens(encoder, tmp_path):
    run = tagger(encoder=encoder, epochs=1, out=tmp_path)
    for name, lacked in ("run", ["files"]), ("encoder", ["reads_text", "pooling", "revision"]):
        saved = json.loads((path := tmp_path / f"{name}.json").read_text())
        saved = {key: 1 if key == "format" else x for key, x in saved.items() if key not in lacked}
        path.write_text(json.dumps(saved))
    options = {"split_sentences": False}
    old, tokens = pyro_nlp.load(tmp_path), tokenize("a北京b")
    assert old.predict([tokens.text]).confidence[0] == run.predict([list(tokens)]).confidence[0]
    assert (
        old.predict([tokens.text]).confidence[0]
        != run.predict([tokens.text], **options).confidence[0]
    )


def watch(monkeypatch):
    """The texts that the encoder reads from now on."""
    seen, compute = [], Transformer._compute
    monkeypatch.setattr(
        Transformer, "_compute", lambda self, rows, x: seen.extend(rows) or compute(self, rows, x)
    )
    return seen


def test_frozen_features_are_computed_once_and_weights_written_once(encoder, monkeypatch, tmp_path):
    seen = watch(monkeypatch)
    cached = tagger(encoder=encoder, epochs=3)
    assert len(seen) == 20
    monkeypatch.setattr(Transformer, "_keep", lambda *_: None)
    assert_close(
        tagger(encoder=encoder, epochs=3, out=tmp_path).history.loss.tolist(),
        cached.history.loss.tolist(),
    )
    assert b"word_embeddings" not in (tmp_path / "checkpoint.safetensors").read_bytes()


def test_evaluation_encodes_a_text_once_however_many_draws_it_takes(encoder, monkeypatch):
    texts = planted.topics(12).drop_duplicates("text")
    run = pyro_nlp.train("classifier", texts, encoder=encoder, epochs=1, quiet=True)
    seen = watch(monkeypatch)
    assert "nll_bound" in run.evaluate(texts) and len(seen) == len(texts)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_run_reloads_without_its_source_and_only_fine_tuning_moves_it(
    encoder, tmp_path, fine_tune
):
    copy = shutil.copytree(encoder[3:], tmp_path / "copy")
    run = tagger(encoder=f"hf:{copy}", fine_tune=fine_tune, out=tmp_path / "run", average=0)
    shutil.rmtree(copy)
    unseen = planted.entities(5, seed=1)
    assert pyro_nlp.load(tmp_path / "run").predict(unseen).equals(run.predict(unseen))
    sources = run._task.pretrained, Transformer.fetch(encoder[3:], None)
    after, before = (x._network[0].get_input_embeddings().weight for x in sources)
    # Each of Adam's four steps moves a weight by about the encoder's own rate.
    assert (after - before).abs().max().item() == pytest.approx(4 * 3e-5 * fine_tune, rel=0.2)


def test_a_run_folder_cannot_make_the_library_load_code(encoder, tmp_path):
    run, unseen = tagger(encoder=encoder, epochs=1, out=tmp_path), planted.entities(2)
    saved = json.loads((tmp_path / "encoder.json").read_text())
    (tmp_path / "mine.py").write_text("raise SystemExit")
    saved["network"] |= {"auto_map": {"AutoModel": "mine.Model"}, "_name_or_path": str(tmp_path)}
    (tmp_path / "encoder.json").write_text(json.dumps(saved))
    assert pyro_nlp.load(tmp_path).predict(unseen).equals(run.predict(unseen))


def test_the_rationale_predictor_learns_nothing_of_hidden_words(encoder):
    run = pyro_nlp.train("rationale", planted.cued(16), encoder=encoder, epochs=1, quiet=True)
    text = run.batch(pd.DataFrame({"text": ["a superb b", "a dreadful b"]}), labels=False).text
    hidden, shown = (run.model.outcome(text, torch.tensor([[1.0, x, 1.0]] * 2)) for x in (0.0, 1.0))
    assert_close(*hidden.logits)
    assert not torch.allclose(*shown.logits)


@pytest.mark.parametrize("header", ["", "26 3\n"])
def test_word_vectors_reach_words_that_training_never_saw(tmp_path, header):
    rows = [
        f"{word} {' '.join(str(int(i == j)) for j in range(3))}"
        for i, words in enumerate(planted.TOPICS.values())
        for word in (*words, f"new{i}")
    ]
    (path := tmp_path / "a.vec").write_text(header + "\n".join([*rows, ". . . 1 2 3", rows[0]]))
    options = {"word_vectors": path, "epochs": 10, "quiet": True, "out": tmp_path / "run"}
    pyro_nlp.train("ssvae", planted.topics(30), **options)
    path.unlink()
    found = pyro_nlp.load(tmp_path / "run").predict(
        pd.DataFrame({"text": ["New0", "new1", "new2"]})
    )
    assert found.prediction.tolist() == list(planted.TOPICS)


def test_mistakes_are_named(tmp_path):
    (tmp_path / "a.vec").write_text("zebra 1 2\n")
    for options, message in [
        ({"encoder": "bert"}, "write hf:bert"),
        ({"encoder": f"hf:{tmp_path}"}, "Cannot load the encoder"),
        ({"fine_tune": True}, "needs an --encoder"),
        ({"word_vectors": tmp_path / "a.vec"}, "a vector for no training word"),
    ]:
        with pytest.raises(InputError, match=message):
            tagger(**options)
