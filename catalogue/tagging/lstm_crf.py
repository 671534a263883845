from dataclasses import dataclass

import pyro
from torch import Tensor, nn

from ...data.options import Size, SizeOrZero
from ...guides import ExactGuide
from ...inference import Pathwise
from ...tasks import Sentences, Tagging, TaggingOptions
from ..entry import Entry
from .chain import ChainScorer, TaggerOptions, bilstm, predict


@dataclass(frozen=True, kw_only=True)
class Config(TaggingOptions, TaggerOptions):
    character_size: SizeOrZero = 25  # units each way in the character BiLSTM; 0 leaves it out
    hidden_size: Size = 100  # units each way in the word BiLSTM


class LSTMCRF(nn.Module):
    """BiLSTM-CRF (Lample et al., 2016).

    tags ~ LinearChainCRF(BiLSTM(word vectors, character BiLSTM), transitions)    [..., B, N]

    Departures: word vectors start at random unless --word-vectors gives some, and are smaller and
    in lower case. Transitions that IOBES forbids are barred, not only learned. Any word may become
    unknown in training, the rarer the more often. There is dropout after the BiLSTM too. Training
    is by Adam on batches, with averaged weights.
    """

    def __init__(self, scorer: ChainScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, batch: Sentences) -> Tensor:
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tags", self.scorer(batch), obs=batch.tags)


def build(config: Config, task: Tagging) -> tuple[LSTMCRF, ExactGuide]:
    scorer = ChainScorer(config, task, bilstm(config, task))
    return LSTMCRF(scorer), ExactGuide("tags", "sentences", scorer)


ENTRY = Entry(
    name="lstm-crf",
    paper="Lample et al. (2016), Neural Architectures for Named Entity Recognition",
    task=Tagging,
    config=Config,
    estimators=("exact",),
    build=build,
    objective=Pathwise(),  # With the tags observed there is no latent, and the ELBO is exact.
    predict=predict,
    recipe="tagger",
    moved=("--feature-share",),
)
