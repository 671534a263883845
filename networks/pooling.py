import json
import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.errors import InputError, optional

Json = dict[str, Any]


def _by_position(states: Tensor) -> Tensor:
    weights = torch.arange(1, len(states) + 1).to(states)
    return weights / weights.sum() @ states


POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.amax(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "weightedmean": _by_position,
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
}
_SHORT_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_SHORT_NAMES["weightedmean_tokens"] = "weightedmean"
# e5 has its prompt only in its model card, which asks for this one outside retrieval.
_E5 = re.compile(r"(?i)(?<![a-z\d])e5[-_](?:small|base|large)(?!.*instruct)")


def pooling_of(name: str, window: int) -> Json | None:
    """Return the model's pooling settings, or None if it has none. If they are unsupported, return
    a "refusal" message, which is raised only when a pooled vector is requested."""
    path = Path(name).resolve() if Path(name).is_dir() else Path(name)
    cached = path.parent.name == "snapshots"  # The cache names a model two folders above its files.
    is_e5 = _E5.search((path.parent.parent if cached else path).name)
    usual = {"mode": "mean", "prompt": "query: ", "window": window, "lower_case": False}
    try:
        found = _from_files(name, window)
    except InputError as error:
        return usual if is_e5 else {"refusal": f"Cannot pool as hf:{name} does: {error}"}
    if not is_e5:
        return found
    return found | {"prompt": found["prompt"] or usual["prompt"]} if found else usual


def _from_files(name: str, window: int) -> Json | None:
    modules = _file(name, "modules.json") or ()
    folder = next((x["path"] for x in modules if x["type"].endswith("Pooling")), None)
    if folder is None:
        return None
    if (chosen := _file(name, settings := f"{folder}/config.json")) is None:
        raise InputError(f"it lacks {settings}. Restore that file.")
    reading = _file(name, "sentence_bert_config.json") or {}
    prompts = _file(name, "config_sentence_transformers.json") or {}
    prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    flags = [key[13:] for key, on in chosen.items() if key.startswith("pooling_mode_") and on]
    named = chosen.get("pooling_mode") or flags
    modes = [_SHORT_NAMES.get(x, x) for x in ([named] if isinstance(named, str) else named)]
    if len(modes) != 1 or modes[0] not in POOLS:
        raise InputError(f"its pooling is {modes}. Give a model with one of {', '.join(POOLS)}.")
    if prompt and not chosen.get("include_prompt", True):
        raise InputError("its pooling leaves out the prompt. Give another model.")
    return {
        "mode": modes[0],
        "prompt": prompt,
        "window": min(reading.get("max_seq_length") or window, window),
        "lower_case": bool(reading.get("do_lower_case")),
    }


def _file(name: str, path: str) -> Any:
    """Read one of the model's JSON files, or return None if it is known not to exist."""
    found = Path(name) / path
    if not Path(name).is_dir():
        client, errors = (
            optional(x, "transformers", "--encoder")
            for x in ("huggingface_hub", "huggingface_hub.errors")
        )
        try:
            found = Path(client.hf_hub_download(name, path))
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 lacks the hub's own header, so the client takes it for no answer.
            answer = getattr(error.__cause__, "response", None)
            absent = answer is not None and answer.status_code == HTTPStatus.NOT_FOUND
            if not absent and client.try_to_load_from_cache(name, path) is None:
                raise InputError(
                    f"the hub cannot be reached, and the cache does not say whether it has {path}. "
                    "Train once with a connection, or give a folder with all of its files."
                ) from None
        except errors.EntryNotFoundError:
            return None
    return json.loads(found.read_bytes()) if found.is_file() else None
