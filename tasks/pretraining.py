"""Options for pretrained encoders, word vectors and priors, and loading them.

A run may borrow a network in each of two roles: as its "encoder" and as its "prior".
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..data import InputError
from ..data.options import OnResume, Options, Positive
from ..data.tokenizer import normalize
from ..networks.pretrained import Pretrained, WordVectors
from ..networks.prior import Prior
from ..networks.transformer import Transformer
from .base import Example, Schema

_NAMING = {"encoder": ("encoder", "word_vectors"), "prior": ("prior",)}  # each role's options
ROLES = tuple(_NAMING)


@dataclass(frozen=True, kw_only=True)
class EncoderOptions(Options):
    encoder: OnResume[str | None] = None  # hf:NAME, a Hugging Face model's name or folder
    fine_tune: bool = False  # train the --encoder too; otherwise it is frozen
    encoder_rate: Positive = 3e-5  # the encoder's learning rate with --fine-tune
    word_vectors: OnResume[str | None] = None  # a GloVe or word2vec text file, to use instead

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_prefix("encoder", self.encoder)
        if self.encoder and self.word_vectors:
            raise InputError("Give --encoder or --word-vectors, not both.")
        if self.fine_tune and not self.encoder:
            raise InputError("--fine-tune needs an --encoder to tune.")


@dataclass(frozen=True, kw_only=True)
class PriorOptions(Options):
    # hf:NAME, a causal Hugging Face language model, as the frozen prior. By default, the prior is
    # trained on the labelled targets.
    prior: OnResume[str | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_prefix("prior", self.prior)


def _require_prefix(option: str, name: str | None) -> None:
    if name is not None and not name.startswith("hf:"):
        raise InputError(f"{option} (--{option}) is {name!r}; write hf:{name}.")


def roles(config: Options) -> list[str]:
    kinds = zip(ROLES, (EncoderOptions, PriorOptions), strict=True)
    return [x for x, kind in kinds if isinstance(config, kind) and name_of(vars(config), x)]


def name_of(options: Mapping[str, object], role: str) -> object:
    return next(filter(None, map(options.get, _NAMING[role])), None)


def kind_of(config: Options) -> tuple[list[str], bool]:
    return roles(config), bool(vars(config).get("encoder"))


def fetch(config: Options, role: str, examples: Iterable[Example]) -> Pretrained:
    """Loads what ``config`` names for one of its ``roles``."""
    name = str(name_of(vars(config), role))
    if role == "prior":
        return Prior.fetch(name[3:])
    assert isinstance(config, EncoderOptions)
    if config.word_vectors:
        words = {normalize(token) for example in examples for token in example.tokens}
        return WordVectors.read(Path(name), words)
    return Transformer.fetch(name[3:], _rate(config))


def rebuild(config: Options, role: str, description: Schema) -> Pretrained:
    """Rebuilds what a run has saved, without its weights."""
    if role == "prior":
        return Prior(description)
    assert isinstance(config, EncoderOptions)
    return Transformer(description, _rate(config)) if config.encoder else WordVectors(description)


def _rate(config: EncoderOptions) -> float | None:
    return config.encoder_rate if config.fine_tune else None
