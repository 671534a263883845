"""Options for pretrained encoders and word vectors, and loading them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..data import InputError
from ..data.options import OnResume, Options, Positive
from ..data.tokenizer import normalize
from ..networks.pretrained import Pretrained, WordVectors
from ..networks.transformer import Transformer
from .base import Example, Schema


@dataclass(frozen=True, kw_only=True)
class EncoderOptions(Options):
    encoder: OnResume[str | None] = None  # hf:NAME, a Hugging Face model's name or folder
    fine_tune: bool = False  # train the --encoder too; otherwise it is frozen
    encoder_rate: Positive = 3e-5  # the encoder's learning rate with --fine-tune
    word_vectors: OnResume[str | None] = None  # a GloVe or word2vec text file, to use instead

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder is not None and not self.encoder.startswith("hf:"):
            raise InputError(f"encoder (--encoder) is {self.encoder!r}; write hf:{self.encoder}.")
        if self.encoder and self.word_vectors:
            raise InputError("Give --encoder or --word-vectors, not both.")
        if self.fine_tune and not self.encoder:
            raise InputError("--fine-tune needs an --encoder to tune.")


def is_used(config: Options) -> bool:
    return isinstance(config, EncoderOptions) and bool(config.encoder or config.word_vectors)


def name_of(options: Mapping[str, object]) -> object:
    return options.get("encoder") or options.get("word_vectors")


def kind_of(config: Options) -> tuple[bool, bool]:
    return is_used(config), bool(vars(config).get("encoder"))


def fetch(config: Options, examples: Iterable[Example]) -> Pretrained | None:
    """Loads the encoder or word vectors that ``config`` names, if any."""
    if not isinstance(config, EncoderOptions):
        return None
    if config.word_vectors:
        words = {normalize(token) for example in examples for token in example.tokens}
        return WordVectors.read(Path(config.word_vectors), words)
    return Transformer.fetch(config.encoder[3:], _rate(config)) if config.encoder else None


def rebuild(config: Options, description: Schema) -> Pretrained:
    """Rebuilds a saved encoder or table of word vectors, without its weights."""
    assert isinstance(config, EncoderOptions)
    return Transformer(description, _rate(config)) if config.encoder else WordVectors(description)


def _rate(config: EncoderOptions) -> float | None:
    return config.encoder_rate if config.fine_tune else None
