"""A text classifier for few labels and much unlabelled text.

    p(label | text) is proportional to regression(label | text) ** a * mixture(label, text) ** b

The regression is logistic regression on words, word bigrams and character n-grams, and learns from
the labelled texts. The mixture is naive Bayes, with a distribution over words for each class, and
EM fits it to all the texts. It helps only if the classes are the main clusters among the texts. So
cross-validation on the labels chooses the powers a and b, which also calibrates the probabilities,
and b is 0 if the mixture does not help.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical
from pyro.ops.indexing import Vindex
from torch import Tensor, nn

from ....data import InputError
from ....data.options import Count, Rate, Weight
from ....distributions import BagOfWords, VonMisesFisher
from ....inference import TrainingOptions
from ....inference.traces import Program, joint_by_value, run
from ....networks.decoders import observable
from ....tasks import Classification, DocumentOptions, EncoderOptions, Example, FeaturizedDocuments
from ...abilities import Diagnostics, Rows, Sampling, Summary, TopWords, UnlabelledText
from ...entry import Entry
from ...generation import spell_bags
from .em import schedule
from .findings import summarize, top_words
from .parameters import Built, ClassifierParameters, MixtureParameters

# Far below a fitted concentration, which would outweigh the words, since an encoder's dimensions
# are not independent.
CONCENTRATION = 10.0


@dataclass(frozen=True, kw_only=True)
class Config(DocumentOptions, EncoderOptions, TrainingOptions):
    smoothing: Weight = 0.1  # the mixture's pseudo-count of each word in each class
    ignore_unlabeled: bool = False  # train on the labelled texts alone, for comparison
    batch_size: Count = 64  # examples in a batch
    fine_tune: bool = False  # refused, since this model keeps its encoder frozen
    average: Rate = 0.0  # has no effect, since EM's last weights are its best

    reads_features = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fine_tune:
            raise InputError("classifier keeps its encoder frozen. For --fine-tune, train ssvae.")
        vars(self)["average"] = 0.0


class Mixture(MixtureParameters):
    """Naive Bayes (Nigam et al., 2000), in which a word counts by its TF-IDF weight.

    label  ~ Categorical(prior)                       [..., B]
    vector ~ VonMisesFisher(the class's direction)    [..., B, D], given a pretrained encoder
    words  ~ BagOfWords(the class's words)            [..., B, V]
    """

    def forward(self, batch: FeaturizedDocuments) -> Tensor:
        with pyro.plate("documents", len(batch), dim=-1):
            label = pyro.sample("label", Categorical(logits=self.prior), obs=batch.labels)
            if len(self.centre) > 1:
                vectors = VonMisesFisher(self.directions[label], CONCENTRATION)
                pyro.sample("vector", vectors, obs=self.direction(batch))
            words = BagOfWords(self.words[label], self.length)
            return pyro.sample("words", words, obs=observable(batch.bag))


class Classifier(ClassifierParameters):
    def forward(self, batch: FeaturizedDocuments) -> Tensor:
        a, b = self.powers.tolist()
        logits = self.regression(batch.ngrams, batch.vectors)
        joint = self.mixture.joint(batch) if b else None  # [B, C]: log mixture(label, text)
        with pyro.plate("documents", len(batch), dim=-1):
            label = pyro.sample("label", Categorical(logits=a * logits), obs=batch.labels)
            if joint is not None:
                pyro.factor("mixture", b * Vindex(joint)[..., label])
        return label


class Posterior(nn.Module):
    """The exact posterior over the label, from the model's log-probability of each."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def labels(self, batch: FeaturizedDocuments) -> Categorical:
        classes = self.model.mixture.prior
        return Categorical(logits=joint_by_value(self.model, batch, "label", classes))

    def forward(self, batch: FeaturizedDocuments) -> None:
        if batch.labels is None:
            posterior = self.labels(batch)
            with pyro.plate("documents", len(batch), dim=-1):
                pyro.sample("label", posterior)


def build(config: Config, task: Classification) -> tuple[Classifier, Posterior]:
    model = Classifier(task, Mixture(task, config.smoothing), encoded=bool(config.encoder))
    return model, Posterior(model)


def sample(system: Built, count: int, label: Hashable) -> Rows:
    """Bags of words from the mixture."""
    task, mixture = system.task, system.model.mixture
    story: Program = poutine.uncondition(mixture)
    if label is not None:
        chosen = torch.full((count,), task.number(label), device=mixture.prior.device)
        story = poutine.condition(story, data={"label": chosen})
    sites = run(story, task.collate([Example(())] * count))
    pairs = zip(sites["label"]["value"], spell_bags(task, sites["words"]["value"]), strict=True)
    return [{"label": task.labels[number], "text": text} for number, text in pairs]


def diagnose(system: Built, batch: FeaturizedDocuments) -> dict[str, Tensor]:
    """The mixture's exact NLL of the known words, each counted once and unweighted."""
    mixture, bag = system.model.mixture, observable(batch.bag.sign())
    story = poutine.block(poutine.condition(mixture, {"words": bag}), hide=["vector"])
    return {"nll_bound": -joint_by_value(story, batch, "label", mixture.prior).logsumexp(1)}


ENTRY = Entry(
    name="classifier",
    job="classify texts from few labels and much unlabelled text",
    task=Classification,
    config=Config,
    estimators=("exact",),
    build=build,
    schedule=schedule,
    predict=lambda system, batch: system.guide.labels(batch).probs,
    abilities=[
        UnlabelledText(lambda config: not config.ignore_unlabeled),
        Diagnostics(diagnose),
        Sampling(sample),
        Summary(summarize),
        TopWords(top_words),
    ],
)
