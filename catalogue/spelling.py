from dataclasses import dataclass
from typing import Protocol

from ..data import Vocabulary, Words
from ..data.options import Count, Positive, Rate, Size, SizeOrZero, Weight
from ..inference import TrainingOptions
from ..networks import WordEmbedding
from ..networks.pretrained import Pretrained
from ..tasks import EncoderOptions


@dataclass(frozen=True, kw_only=True)
class WordOptions(EncoderOptions, TrainingOptions):
    batch_size: Count = 16  # examples in a batch
    learning_rate: Positive = 0.003  # Adam's learning rate
    average: Rate = 0.999  # the saved weights are a running average that decays at this rate
    embedding_size: Size = 64  # dimensions of a word vector
    character_size: SizeOrZero = 48  # units each way in the character BiLSTM; 0 leaves it out
    dropout: Rate = 0.5  # dropout on the word and character vectors
    rarity: Weight = 4.0  # a word seen n times is unknown with probability rarity / (rarity + n)


class Spelled(Protocol):
    words: Words
    characters: Vocabulary

    @property
    def pretrained(self) -> Pretrained | None: ...


def embedding(config: WordOptions, task: Spelled) -> WordEmbedding:
    return WordEmbedding(
        task.words,
        config.embedding_size,
        config.dropout,
        config.rarity,
        task.characters if config.character_size else None,
        config.character_size,
        pretrained=task.pretrained,
    )
