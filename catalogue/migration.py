"""The one place that knows of older formats. It turns a folder's data into the current format."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import torch

from ..data import InputError
from ..data.hashing import sealed
from ..data.languages import language_code
from ..data.tokenizer import normalize, visible
from ..data.vocabulary import FEWEST_TEXTS, RESERVED
from ..inference.checkpoint import Checkpoint, Tensors, from_bytes, to_bytes
from ..networks.pretrained import WordVectors
from ..tasks.base import ElisionOptions
from ..tasks.labels import identity
from ..tasks.language.clusters import stem
from ..tasks.linking.batches import word_hash
from .recipes.estimates import Score, estimate
from .registry import find_entry

FORMAT = 3
_CHECKPOINT, _WEIGHTS = "checkpoint.safetensors", "weights.safetensors"
_WITH_CLASSES = "ssvae", "rationale", "structured-attention", "structured-attention-qa"
_TRANSLATORS = "structured-attention-translation", "variational-attention"
_AS_IN_VERSION_1 = {  # options that it lacked
    "full_length": 0,
    "word_breaks": "characters",
    "split_sentences": False,
    "language": "en",
    "export": None,
    "votes": 0,
    "inner_steps": 99,
    "softmax": "full",
}
_REMOVED = {  # options of version 2 that only training read
    "prototype-editor": "identity_share",
    "structured-attention-qa": "time_noise",
    "structured-attention-translation": "transition_penalty",
}
_UNCALIBRATED: dict[str, dict[str, object]] = {  # the recipes' options, as version 2 behaved
    "classifier": {
        **{"none_label": None, "reject": 0.0, "allow_foreign": False},
        **{"label_separator": None, "multi_label": False, "export": None},
    },
    "tagger": {"calibrate": False, "keep_tags": False},
}
_BAGS = "vae", "nvdm", "nvlda", "prodlda", "gsm", "gsb", "rsb", "rsb-tf"
# Version 2's names of tensors. The first pattern that fits is replaced, or with None dropped.
_IN_BAGS = {
    r"model\.decoder\.topics\.weight": "model.beta",
    r"model\.decoder\.topics\.shift": "model.shift",
    r"model\.decoder\.(mixer\.)?": "model.",
}
_RENAMED: dict[str, dict[str, str | None]] = {
    "classifier": {
        r"model\.": "model.mixture.",
        r"guide\.weights": "model.powers",
        "guide": "model",
    },
    "tagger": {
        r"model\.scorer\.features\.share": None,
        r"model\.scorer\.features": "model.linear",
        r"model\.scorer": "model.network",
    },
    "lstm-crf": {r"model\.scorer\.features": None},
    **{name: {r"model\.decoder\.count": None, **_IN_BAGS} for name in _BAGS},
    "rsb-tf": {**_IN_BAGS},
}


def migrate(files: dict[str, Any]) -> None:
    """Change ``files``, which holds each file's JSON or bytes under its name, in place."""
    if files["run.json"]["format"] == 1:
        _from_version_1(files)
    if files["run.json"]["format"] == 2:
        _from_version_2(files)


def listed_files(manifest: dict[str, Any]) -> list[str]:
    """The files of a run of any format, beside its manifest."""
    if manifest["format"] > 1:
        return manifest["files"]
    names = ["schema.json", "history.json", "summary.json", _WEIGHTS]
    if manifest["config"].get("encoder") or manifest["config"].get("word_vectors"):
        names += ["encoder.json", "encoder.safetensors"]
    return names + [_CHECKPOINT] * ("data" in manifest)


def _from_version_1(files: dict[str, Any]) -> None:
    """Vocabularies keep their rows. ``Words`` files each under today's folding, and of two that now
    are one word it reads the commoner."""
    manifest, schema, summary = (files[f"{x}.json"] for x in ("run", "schema", "summary"))
    config = manifest["config"]
    manifest |= {"files": listed_files(manifest), "data": manifest.get("data"), "format": 2}
    options = _options(manifest["model"])
    config |= {name: _AS_IN_VERSION_1[name] for name in (options - {*config}) & {*_AS_IN_VERSION_1}}
    if "tokenizer" in files.get("encoder.json", ()):  # It read tokens with spaces between them.
        files["encoder.json"] |= {"reads_text": False, "pooling": None, "revision": None}
    if manifest["model"] in _WITH_CLASSES:  # Classes that it learned stay as they are.
        names = [identity(label) for label in schema["labels"]]
        listlike = any(re.search(r"[,;|#]|^\[", name) for name in names)
        config["exact_labels"] = listlike or len(set(names)) < len(names)
    if "clusters" in schema:
        schema["clusters"] = _restemmed(schema["clusters"], schema["words"])
    if "root_relations" in schema:
        schema |= {"cutter": None, "tagger": None}
    if "scheme" in schema:
        schema["values"] = schema["tags"]
    if "stop_words" in config:
        schema["stop_list"] = None  # It was not recorded.
    if manifest["model"] == "language-model" and _CHECKPOINT in files:
        saved = Checkpoint.from_bytes(files[_CHECKPOINT])
        saved.sections["adam-all"] = saved.sections.pop("adam-model", {})
        files[_CHECKPOINT] = saved.to_bytes()
    summary.pop("examples", None)
    for topic in summary.get("topics", ()):
        del topic["documents"], topic["excerpts"]


def _restemmed(clusters: list[str], words: Iterable[str]) -> list[str]:
    """Version 1 cut a few endings off. Each stem becomes Porter's, of its commonest word."""
    ending = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)$")
    stems = {ending.sub("", word): stem(word) for word in map(normalize, reversed([*words]))}
    return [" ".join(sorted({stems.get(x, x) for x in normalize(y).split()})) for y in clusters]


def _from_version_2(files: dict[str, Any]) -> None:
    """It named every word. It goes on showing them, and is saved again without the rare ones."""
    manifest, schema = files["run.json"], files["schema.json"]
    manifest["format"], config = 3, manifest["config"]
    _as_its_own_entry(files)
    config.pop(_REMOVED.get(manifest["model"]), None)
    with suppress(InputError):  # A model from outside that is not here is reported later.
        if issubclass(find_entry(manifest["model"]).config, ElisionOptions):
            config["split_elisions"] = False
    if "stop_list" in schema:  # Its digest of the stop words was of another list.
        config |= {"only_listed": True, "phrases": False, "clean": False}
        wording = dict.fromkeys(["languages", "homographs", "nouns", "boilerplate", "phrases"], ())
        schema |= {"wording": wording, "stop_list": None}
    if manifest["model"] in ("compression", "structvae"):
        config["prior"] = None
    if "split_sentences" in config:
        try:
            config["language"] = language_code(config["language"])
        except InputError:
            config["language"] = "en"  # as it was read
    if "words" in (source := files.get("encoder.json", {})):
        source |= WordVectors.describe(source["words"], source["size"])
    if "ngrams" in schema:
        schema["ngrams"] = dict(
            zip(_seen(schema["ngrams"]), schema["ngrams"].values(), strict=True)
        )
    if "features" in schema:
        schema["features"] = _seen(schema["features"])
    if cutter := schema.get("cutter"):
        expansions = cutter["expansions"].items()
        cutter["expansions"] = {form: sealed("\t".join(words), form) for form, words in expansions}
    if "clusters" in schema:
        schema["refusing"] = []  # It was not recorded.
    if "vector_size" in schema:  # A linker hashed a known word as the vocabulary spelled it.
        spelled = enumerate(schema["words"], len(RESERVED))
        schema["word_hashes"] = [(i, word_hash(x)) for i, x in spelled if x != normalize(x)]
    if manifest["model"] in _TRANSLATORS:  # Lengths were not recorded. These come nearest.
        ratio = sum(schema["symbols"].values()) / sum(schema["words"].values())
        schema |= {"longest_target": config["max_length"], "length_ratio": ratio}
    # Of how many different texts had a word, it kept at best a count that is too high.
    words, spread = schema["words"], schema.get("documents_with_word")
    counts = [*zip(words, spread[-len(words) :] if spread else words.values(), strict=True)]
    counts += [(name[1:], n) for name, n in schema.get("ngrams", {}).items() if name[0] == "w"]
    schema["rare"] = [normalize(word) for word, count in counts if count < FEWEST_TEXTS]


def _options(name: str) -> set[str]:
    return {field.name for field in fields(find_entry(name).config)}


def _as_its_own_entry(files: dict[str, Any]) -> None:
    """Three papers' names also held other models. A run gets the name of the one that it is."""
    manifest, config = files["run.json"], files["run.json"]["config"]
    name = manifest["model"]
    if name == "ssvae" and config["decoder"] == "mixture":
        name = "classifier"
    elif name == "ssvae" and config["smoothing"] is None:  # Its decoder has no use for it.
        config["smoothing"] = 0.5
    elif name == "vmf-vae" and config["posterior"] == "gaussian":
        name = "sentence-vae"
    elif name == "lstm-crf" and from_bytes(files[_WEIGHTS]).get("model.scorer.features.share"):
        name = "tagger"
    if name != manifest["model"] or name == "lstm-crf":
        for option in config.keys() - _options(name):
            del config[option]
    manifest["model"] = name
    config |= _UNCALIBRATED.get(name, {})
    if name == "classifier":
        schema = files["schema.json"]
        schema |= {"none_count": 0, "labelled": sum(schema["label_counts"])}
    if name not in _RENAMED:
        return
    files[_WEIGHTS] = to_bytes(_current(from_bytes(files[_WEIGHTS]), name))
    if _CHECKPOINT in files:
        saved = Checkpoint.from_bytes(files[_CHECKPOINT])
        for section in saved.sections.keys() & {"weights", "averaged", "best"}:
            saved.sections[section] = _current(saved.sections[section], name)
        if name == "tagger":  # Its first phase kept Adagrad's sums itself.
            del saved.sections["strategies"]
        files[_CHECKPOINT] = saved.to_bytes()


def _current(tensors: Tensors, name: str) -> Tensors:
    """Under today's names, and with the recipes' calibration as it is before it is fitted."""
    found = _renamed(tensors, _RENAMED[name])
    if name == "tagger":
        found["model.temperature"] = torch.tensor(1.0)
    elif name == "classifier":
        shapes = {
            f"familiarity.{x}": found[f"model.regression.{x}"].shape for x in ("sparse", "dense")
        }
        more = {"table": [129], "foreign": [2], "threshold": []}
        shapes |= {f"familiarity.{key}": torch.Size(shape) for key, shape in more.items()}
        found |= {f"model.{key}": torch.zeros(shape) for key, shape in shapes.items()}
        true, *guesses = (trials := found["model.trials"])[:, trials[0] >= 0]
        scores = (Score.of((own == true).float()) for own in guesses)
        estimates = torch.tensor([estimate(score, score, None) for score in scores])
        found["model.estimates"] = estimates if len(true) else torch.zeros(2, 3)
    return found


def _renamed(tensors: Tensors, patterns: dict[str, str | None]) -> Tensors:
    found = {}
    for name, tensor in tensors.items():
        old = next((x for x in patterns if re.match(x, name)), "")
        if (new := patterns.get(old, "")) is not None:
            found[re.sub(old, new, name, count=1)] = tensor
    return found


def _seen(names: Iterable[str]) -> list[str]:
    """Features' names without what nobody sees, unless another has that name."""
    taken, found = set(names), []
    for name in names:
        found.append(name if (plain := visible(name)) in taken else plain)
        taken.add(plain)
    return found
