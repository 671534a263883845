"""Hugging Face models with random weights, and tokenisers of a few tokens. Token 0 is the end."""

import itertools
import json

import pytest
import torch

KINDS = "gpt2", "llama", "bloom", "t5", "bart"


def library():
    return pytest.importorskip("transformers")


def _wrapped(backend):
    return library().PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")


def byte_tokenizer(whole=False):
    """As GPT-2's. If ``whole``, it has every byte, and so reads any text."""
    tokenizers = pytest.importorskip("tokenizers")
    level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    names = ["</s>", *(sorted(level.alphabet()) if whole else ["a", "Ġ", "Ã", "©"]), "Ġa", "Ã©"]
    model = tokenizers.models.BPE({x: n for n, x in enumerate(names)}, [("Ġ", "a"), ("Ã", "©")])
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer, backend.decoder = level, tokenizers.decoders.ByteLevel()
    return _wrapped(backend)


def piece_tokenizer():
    """As Llama's: ▁ is a space, which the start of a text drops, and bytes have tokens."""
    tokenizers = pytest.importorskip("tokenizers")
    names, steps = ["</s>", "a", "▁", "<0xC3>", "<0xA9>", "▁a", "é"], tokenizers.decoders
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(names)}, []))
    parts = [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    backend.decoder = steps.Sequence(parts)
    return _wrapped(backend)


def language_model(kind="gpt2", size=4, seed=0, positions=16, pad=0):
    """It is left in training mode with much dropout, and with settings that would skew samples."""
    hf = library()
    common = {"vocab_size": size, "eos_token_id": 0, "bos_token_id": 1, "pad_token_id": pad}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
    long = {"max_position_embeddings": positions}
    own = {
        "gpt2": layers | long | {"resid_pdrop": 0.5},
        "llama": layers | long | {"intermediate_size": 8, "attention_dropout": 0.5},
        "bloom": layers | {"hidden_dropout": 0.5},
        "t5": {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2},
        "bart": {"d_model": 8, **long}
        | {f"{x}_{y}": 2 for x in ("encoder", "decoder") for y in ("layers", "attention_heads")},
        "roberta": layers | long | {"intermediate_size": 8, "is_decoder": True},
        "bert": layers | long | {"intermediate_size": 8},
    }[kind.replace("m2m_100", "bart")]
    is_pair = kind in ("t5", "bart", "m2m_100")
    config = hf.AutoConfig.for_model(kind, **common, **own, **{"decoder_start_token_id": 1})
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        auto = hf.AutoModelForSeq2SeqLM if is_pair else hf.AutoModelForCausalLM
        model = auto.from_config(config)
        for weight in (x for x in model.parameters() if x.dim() > 1):
            torch.nn.init.normal_(weight, std=0.4 / weight.size(1) ** 0.1)
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=3.0)
    return model.train()


def saved(kind, folder, words=()):
    """A checkpoint that reads any text, with a token for each byte and each of ``words``."""
    (tokenizer := byte_tokenizer(whole=True)).add_tokens(list(words))
    language_model(kind, size=len(tokenizer), positions=256).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "</s>",
        "pad_token": "</s>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def next_log_probs(model, prompt, prefix, temperature=1.0):
    """By one call on one row, with no padding and no cache."""
    mode, device = model.training, model.device
    if model.eval().config.is_encoder_decoder:
        inputs = {"input_ids": [prompt], "decoder_input_ids": [[1, *prefix]]}
    else:
        inputs = {"input_ids": [[*prompt, *prefix]]}
    logits = model(**{k: torch.tensor(x, device=device) for k, x in inputs.items()}).logits[0, -1]
    model.train(mode)
    return (logits / temperature).log_softmax(0)


def listed(model, prompt, length, temperature=1.0, accepted=None):
    """Every value and its log-probability. With ``accepted`` values, each step is renormalised over
    the tokens that lead to one of those."""
    found, size = {(): 0.0}, model.config.vocab_size
    for t in range(length):
        longer = {}
        for prefix, total in found.items():
            if 0 in prefix:
                longer[*prefix, 0] = total
                continue
            leads = (x[t] for x in accepted or () if x[:t] == prefix)
            tokens = sorted(set(leads)) if accepted else list(range(size))
            steps = next_log_probs(model, prompt, prefix, temperature)[tokens].log_softmax(0)
            longer |= {(*prefix, x): total + step for x, step in zip(tokens, steps, strict=True)}
        found = longer
    return torch.tensor(list(found)), torch.stack(list(found.values()))


def ended(size, length, wanted):
    """The values whose tokens before the end are ``wanted``."""
    texts = (x for n in range(length) for x in itertools.product(range(1, size), repeat=n))
    return [(*x, *[0] * (length - len(x))) for x in texts if wanted(x)]
