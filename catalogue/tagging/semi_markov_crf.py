"""A tagger that scores whole entities."""

from dataclasses import dataclass

import pyro
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.options import Size
from ...distributions import SemiMarkovCRF
from ...guides import ExactGuide
from ...inference import Pathwise
from ...inference.traces import distribution
from ...networks.layers import Dropout
from ...tasks import Segmentation, Segmented, SegmentOptions
from ...tasks.tagging.answers import from_segments
from ..entry import Entry
from .chain import TaggerOptions, bilstm


@dataclass(frozen=True, kw_only=True)
class Config(SegmentOptions, TaggerOptions):
    segment_size: Size = 32  # units in the layer that reads a whole segment


class Scorer(nn.Module):
    def __init__(self, config: Config, task: Segmentation) -> None:
        super().__init__()
        self.encoder, labels = bilstm(config, task), 1 + len(task.types)
        self.sizes = [config.segment_size, labels]
        # Each token gives features and label scores as a segment's first, last and any word.
        self.roles = nn.Sequential(
            Dropout(config.output_dropout),
            nn.Linear(self.encoder.size, config.hidden_size),
            nn.Tanh(),
            nn.Linear(config.hidden_size, 3 * sum(self.sizes)),
        )
        self.length = nn.Parameter(torch.zeros(config.max_segment, sum(self.sizes)))
        self.label = nn.Linear(config.segment_size, labels, bias=False)
        self.transitions = nn.Parameter(torch.zeros(labels, labels))

    def forward(self, batch: Segmented) -> SemiMarkovCRF:
        first, last, each = self.roles(self.encoder(batch.text).words).chunk(3, -1)
        longest = len(self.length)

        def ahead(values: Tensor) -> Tensor:  # [B, N, K, size]: at each segment's last word
            return F.pad(values, (0, 0, 0, longest - 1)).unfold(1, longest, 1).mT

        whole = first[:, :, None] + ahead(last) + ahead(each).cumsum(2) + self.length
        features, scores = whole.split(self.sizes, -1)
        scores = scores + self.label(features.tanh())
        scores[:, :, 1:, 0] = -torch.inf  # Outside entities, each token is a segment.
        return SemiMarkovCRF(scores, self.transitions, batch.text.lengths.clamp(min=1))


class SegmentalCRF(nn.Module):
    """Semi-Markov CRF (Sarawagi and Cohen, 2004) on a BiLSTM.

    segments ~ SemiMarkovCRF(MLP(first word, last word, all words, length), transitions)
                                                                               [..., B, N, K, C]

    The hidden layer sees both ends of a segment and its length at once, which no chain over tags
    can. An entity has at most ``max_segment`` tokens.

    Departures: the paper has hand-made features. The encoder here is that of ``lstm-crf``.
    """

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, batch: Segmented) -> Tensor:
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("segments", self.scorer(batch), obs=batch.segments)


def build(config: Config, task: Segmentation) -> tuple[SegmentalCRF, ExactGuide]:
    scorer = Scorer(config, task)
    return SegmentalCRF(scorer), ExactGuide("segments", "sentences", scorer)


ENTRY = Entry(
    name="semi-markov-crf",
    paper="Sarawagi and Cohen (2004), Semi-Markov Conditional Random Fields for Information "
    "Extraction",
    task=Segmentation,
    config=Config,
    estimators=("exact",),
    build=build,
    objective=Pathwise(),
    predict=lambda system, batch: from_segments(distribution(system.model, batch, "segments")),
)
