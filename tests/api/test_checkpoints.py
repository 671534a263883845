"""Hugging Face checkpoints that are unusual or incomplete, and their own pooling."""

import json
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import huggingface_hub
import planted
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.data.tokenizer import tokenize
from pyro_nlp.networks import CRFLayer
from pyro_nlp.networks.pooling import pooling_of
from pyro_nlp.networks.transformer import Transformer

SIZES = {"vocab_size": 80, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 8}


@pytest.fixture
def folder(encoder, tmp_path):
    return shutil.copytree(encoder[3:], tmp_path / "mine")


def classifier(folder, **options):
    options = {"encoder": f"hf:{folder}", "quiet": True, **options}
    return pyro_nlp.train("classifier", planted.topics(9), **options)


def with_pooling(folder, settings, prompt=None):
    files = {
        "modules.json": [{"path": "pool", "type": "sentence_transformers.models.Pooling"}],
        "pool/config.json": settings,
        "config_sentence_transformers.json": {"prompts": {"a": prompt}, "default_prompt_name": "a"},
    }
    (folder / "pool").mkdir()
    for path, content in files.items():
        (folder / path).write_text(json.dumps(content))


@pytest.mark.parametrize("kind", ["deberta", "convbert", "t5", "no pooler"])
def test_an_unusual_checkpoint_gives_its_own_states_and_its_run_opens(kind, folder, tmp_path):
    t = transformers
    network = {
        "deberta": lambda: t.DebertaV2Model(t.DebertaV2Config(**SIZES, conv_kernel_size=3)),
        "convbert": lambda: t.ConvBertModel(t.ConvBertConfig(**SIZES, conv_kernel_size=3)),
        "t5": lambda: t.T5EncoderModel(
            t.T5Config(vocab_size=80, d_model=8, d_kv=4, d_ff=8, num_layers=1)
        ),
        "no pooler": lambda: t.BertModel(t.BertConfig(**SIZES), add_pooling_layer=False),
    }[kind]().eval()
    network.save_pretrained(folder)
    classifier(folder, out=tmp_path / "run")
    source = pyro_nlp.load(tmp_path / "run")._task.pretrained
    ids = torch.tensor([source.tokenizer.encode("ab c").ids])
    expected = torch.nn.functional.layer_norm(network(ids).last_hidden_state[0, 1:-1], [8])
    assert_close(source([tokenize("ab c")], pooled=True)[0][0], expected.mean(0))


def test_a_checkpoint_that_lacks_weights_is_refused(folder):
    weights = load_file(path := folder / "model.safetensors")
    save_file({k.replace("intermediate.dense", "gate"): x for k, x in weights.items()}, path)
    with pytest.raises(InputError, match="lacks 2 .*intermediate.dense"):
        classifier(folder)


POOLS = {
    "cls_token": lambda x: x[0],
    "mean_tokens": lambda x: x.mean(0),
    "max_tokens": lambda x: x.amax(0),
    "lasttoken": lambda x: x[-1],
    "mean_sqrt_len_tokens": lambda x: x.mean(0) * len(x) ** 0.5,
    "weightedmean_tokens": lambda x: torch.stack([y for i in range(len(x)) for y in x[i:]]).mean(0),
}


@pytest.mark.parametrize("mode", POOLS)
@pytest.mark.parametrize("name, prompt", [("other", "q "), ("e5-small", "query: ")])
def test_a_text_gets_the_models_own_pooling_and_prompt(folder, mode, name, prompt):
    with_pooling(folder, {f"pooling_mode_{mode}": True}, prompt if name == "other" else None)
    source = Transformer.fetch(str(folder.rename(folder.with_name(name))), None)
    ids = torch.tensor([source.tokenizer.encode(f"{prompt}ab.c").ids])
    expected = POOLS[mode](source._network[0](ids).last_hidden_state[0])
    assert_close(source([tokenize("ab.c"), tokenize("x" * 70)], pooled=True)[0][0], expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling_mode": "attention"},
        {"pooling_mode_attention_tokens": True},
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        {"pooling_mode": "mean", "include_prompt": False},
    ],
)
def test_a_pooling_that_we_lack_is_refused_only_where_it_is_read(folder, settings):
    with_pooling(folder, settings, "q ")
    with pytest.raises(InputError, match="Cannot pool"):
        classifier(folder)
    assert Transformer.fetch(str(folder), None)([["a", "b"]])[0].shape == (2, 8)


def test_offline_a_models_pooling_is_known_or_refused(tmp_path, monkeypatch):
    """A cache that another program filled has the weights alone."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    commit = "0" * 40
    for name in "e5-small-v2", "plain":
        (tmp_path / f"models--a--{name}" / "snapshots" / commit).mkdir(parents=True)
        (tmp_path / f"models--a--{name}" / "refs").mkdir()
        (tmp_path / f"models--a--{name}" / "refs" / "main").write_text(commit)
    for name in "a/e5-small-v2", tmp_path / "models--a--e5-small-v2" / "snapshots" / commit:
        found = pooling_of(str(name), 9)
        assert (found["mode"], found["prompt"]) == ("mean", "query: ")
    assert "cannot be reached" in pooling_of("a/plain", 9)["refusal"]
    (absent := tmp_path / "models--a--plain" / ".no_exist" / commit).mkdir(parents=True)
    (absent / "modules.json").touch()
    assert pooling_of("a/plain", 9) is None


def test_a_mirror_that_lacks_the_files_of_pooling_has_a_plain_model(tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        download = partial(huggingface_hub.hf_hub_download, **options)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        try:
            assert pooling_of("a/plain", 9) is None
        finally:
            server.shutdown()


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_run_resumes_with_its_own_copy_of_the_encoder(folder, tmp_path, fine_tune):
    def tagger(out, **options):
        data, small = planted.entities(8), planted.structures.SMALL
        return pyro_nlp.train("tagger", data, out=tmp_path / out, quiet=True, **small | options)

    given = {"encoder": f"hf:{folder}", "fine_tune": fine_tune}
    unbroken, _ = tagger("a", epochs=2, **given), tagger("b", epochs=1, **given)
    transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained(folder)
    assert_close(tagger("b", epochs=2, resume=True).model.state_dict(), unbroken.model.state_dict())
    if not fine_tune:
        with pytest.raises(InputError, match="other pretrained weights"):
            tagger("b", resume=True, encoder=f"hf:{folder.rename(tmp_path / 'moved')}")


def test_a_layer_that_a_checkpoint_lacks_starts_as_a_new_one(folder, tmp_path):
    class Tagger(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = transformers.BertModel(config)
            self.crf = CRFLayer(
                30, constraints=["O", *(f"{x}-{n}" for n in range(14) for x in "BI"), "B-z"]
            )
            self.post_init()

    model = Tagger.from_pretrained(folder)
    for weights in model.crf.parameters():
        assert type(weights) is torch.nn.Parameter and weights.requires_grad
        assert weights.abs().max() <= 0.1 and len(weights.unique()) > 0.9 * weights.numel()
    model.save_pretrained(tmp_path / "tuned")
    again = Tagger.from_pretrained(tmp_path / "tuned").crf
    assert_close(again.state_dict(), model.crf.state_dict())
    assert torch.equal(again.barred, model.crf.barred)
