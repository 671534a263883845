import shlex
import string

import planted
import pyro
import pytest
import torch

from pyro_nlp.cli import main

torch.set_num_threads(1)  # The tensors here are tiny, and threads only slow them.


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    pyro.clear_param_store()
    torch.distributions.Distribution.set_default_validate_args(True)  # Compiling turns it off.


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds news.csv, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    planted.topics(60).to_csv("news.csv", index=False)

    def run(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The --encoder option for a tiny BERT with random weights, whose pieces are letters."""
    import tokenizers
    import transformers

    letters = list(string.ascii_lowercase + string.digits + ".")
    pieces = ["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    reader = tokenizers.Tokenizer(tokenizers.models.WordPiece({x: n for n, x in enumerate(pieces)}))
    reader.normalizer = tokenizers.normalizers.Lowercase()
    reader.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    reader.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 34}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": len(pieces)}
    folder = tmp_path_factory.mktemp("encoder")
    transformers.PreTrainedTokenizerFast(tokenizer_object=reader).save_pretrained(folder)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.BertConfig(initializer_range=0.5, **sizes)
        transformers.BertModel(config).save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return f"hf:{folder}"
