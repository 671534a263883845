import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..data import InputError
from ..data.errors import optional
from ..distributions._network import Network
from .pooling import Json, pooling_of

_WIDEST = 512  # pieces in a window
# These settings could make the library fetch code, which no run may do.
_RISKY = re.compile("^_|implementation|auto_map|quantization|kernels|kernel_config|custom|remote")


def library(option: str = "--encoder") -> Any:
    return optional("transformers", "transformers", option)


@contextmanager
def _loading(role: str, name: str, wanted: str) -> Iterator[Any]:
    transformers = library(f"--{role}")
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # The hub's client and each tokeniser have errors of their own.
        cause = str(error).strip().splitlines()[:1] or [type(error).__name__]
        raise InputError(
            f"Cannot load the {role} hf:{name} ({cause[0]}). Give a {wanted}'s name or folder, "
            "with a fast tokeniser and no code of its own."
        ) from None
    finally:
        if bars:
            transformers.logging.enable_progress_bar()


def _described(name: str, kind: Any) -> tuple[Json, Any, Any, list[str]]:
    """The description, the network, its tokeniser, and the weights that the checkpoint lacks."""
    tokenizer = library().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    network, loaded = kind.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    folder = Path(library().utils.cached_file(name, "config.json")).parent
    description = {
        "network": json.loads(network.config.to_json_string(use_diff=False)),
        "tokenizer": json.loads(tokenizer.backend_tokenizer.to_str()),
        "window": min(_positions(network), tokenizer.model_max_length, _WIDEST),
        "revision": folder.name if folder.parent.name == "snapshots" else None,
    }
    description["network"].pop("_name_or_path", None)
    return description, network, tokenizer, list(loaded["missing_keys"])


def fetch(name: str) -> tuple[Json, Any]:
    """Return a JSON description from which the architecture can be rebuilt, and the network."""
    with _loading("encoder", name, "Hugging Face model") as transformers:
        description, network, _, missing = _described(name, transformers.AutoModel)
        description |= {"reads_text": True, "pooling": pooling_of(name, description["window"])}
        random, network = _in_use(network, missing), _encoder(network)
        returns = _returns(description, network, False)
    _require_whole(name, random, returns)
    return description, network


def fetch_causal(name: str) -> tuple[Json, Any]:
    """Likewise for a language model, whose description has its "start" and "end" tokens."""
    with _loading("prior", name, "causal Hugging Face language model") as transformers:
        description, network, tokenizer, missing = _described(
            name, transformers.AutoModelForCausalLM
        )
        end, start = tokenizer.eos_token_id, tokenizer.bos_token_id
        if (end := network.config.eos_token_id if end is None else end) is None:
            raise ValueError("it has no end token")
        Network(network, end)  # It refuses one that is not causal.
        description |= {"start": end if start is None else start, "end": end}
        returns = _returns(description, network, True)
    _require_whole(name, missing, returns)
    return description, network


def _returns(description: Json, network: Any, causal: bool) -> bool:
    with torch.device("meta"):
        return _shapes(rebuild(description["network"], causal)) == _shapes(network)


def _require_whole(name: str, random: list[str], returns: bool) -> None:
    if random:
        raise InputError(
            f"The checkpoint hf:{name} lacks {len(random)} of its model's weights, such as "
            f"{random[0]}, which would be random. Give a whole one that needs no code of its own."
        )
    if not returns:
        raise InputError(f"A run could not build hf:{name} again once saved. Give another model.")


def rebuild(settings: Json, causal: bool = False) -> Any:
    """Build the network from its saved config, with random weights."""
    config = library("--prior" if causal else "--encoder").AutoConfig.for_model(
        **{key: value for key, value in settings.items() if not _RISKY.search(key)}
    )
    if causal:
        return library().AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    return _encoder(library().AutoModel.from_config(config, trust_remote_code=False))


def _encoder(network: Any) -> Any:
    """Return the encoder half. An encoder saved alone has a config that hides its decoder."""
    has_decoder = "decoder_input_ids" in inspect.signature(network.forward).parameters
    return network.get_encoder() if has_decoder else network


def _in_use(network: Any, names: Any) -> list[str]:
    """Return the named weights that affect the hidden states, unlike a pooler's or a decoder's."""
    weights = {name: x for name, x in network.named_parameters() if name in names}
    if not weights:
        return []
    ids = torch.arange(4)[None]
    with torch.enable_grad():
        states = _encoder(network)(ids, attention_mask=torch.ones_like(ids)).last_hidden_state
        gradients = torch.autograd.grad(states.sum(), [*weights.values()], allow_unused=True)
    return [name for name, x in zip(weights, gradients, strict=True) if x is not None]


def _shapes(network: Any) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in network.named_parameters()}


def _positions(network: Any) -> int:
    """Return the maximum length. XLNet gives -1 for none, and RoBERTa counts from its pad id."""
    count = getattr(network.config, "max_position_embeddings", None) or 0
    table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return _WIDEST if count <= 0 else count if padding is None else count - padding - 1
