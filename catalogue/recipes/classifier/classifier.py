"""A text classifier for few labels and much unlabelled text.

    known ~ Bernoulli(how familiar the text looks)
    label ~ Categorical(proportional to regression(label | text) ** a * mixture(label, text) ** b)
            if it is known, and otherwise uniform

The regression is logistic regression on words, word bigrams and character n-grams, and learns from
the labelled texts. The mixture is naive Bayes, with a distribution over words for each class. EM
fits it to all the texts, each weighted by its chance of being known. It helps only if the classes
are the main clusters among the texts. So cross-validation on the labels chooses the powers a and b,
which also calibrates the probabilities, and b is 0 if the mixture does not help.

A foreign text is one of no known class. ``familiarity.py`` measures how a text compares with the
labelled ones. Where a text may have several labels, the story is that of ``multi_label.py``.

Where annotators or rules have answered, the label is latent and ``votes.py`` gives the answers'
likelihood. The model then trains on the consensus, and reads the rules' matches as features.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Bernoulli, Categorical
from torch import Tensor, nn

from ....data import InputError
from ....data.options import Count, Rate, Weight
from ....distributions import BagOfWords, VonMisesFisher
from ....guides import ConsensusGuide
from ....inference import Schedule, TrainingOptions
from ....inference.traces import Program, distribution, distributions, joint_by_value, run
from ....networks.decoders import observable
from ....tasks import (
    Classified,
    EncoderOptions,
    Example,
    FeaturizedDocuments,
    OpenOptions,
    ReportedClassification,
)
from ....tasks.base import Examples
from ...abilities import (
    Consensus,
    Diagnostics,
    LabelIssues,
    Rows,
    Sampling,
    Settled,
    Summary,
    TopWords,
    UnlabelledText,
)
from ...entry import Entry
from ...generation import spell_bags
from . import em, multi_label
from .consensus import settle
from .findings import summarize, top_words
from .mistakes import judge
from .parameters import Built, ClassifierParameters, MixtureParameters, featurized

# Far below a fitted concentration, which would outweigh the words, since an encoder's dimensions
# are not independent.
CONCENTRATION = 10.0


@dataclass(frozen=True, kw_only=True)
class Config(OpenOptions, EncoderOptions, TrainingOptions):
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
        regression = self.regression(batch.ngrams, batch.dense)
        logits = a * regression[:, : len(self.mixture.prior)]
        if b:
            logits = logits + b * self.mixture.joint(batch)  # [B, C]: log mixture(label, text)
        guesses = regression.softmax(1), logits.softmax(1)
        chance = self.familiarity.known_chance(batch, *guesses, self.trials.size(1))
        seen = None if batch.labels is None and batch.reports is None else torch.ones_like(chance)
        with pyro.plate("documents", len(batch), dim=-1):
            known = pyro.sample("known", Bernoulli(chance), obs=seen)
            prior = Categorical(logits=known[..., None] * logits)
            label = pyro.sample("label", prior, obs=batch.labels)
            if batch.reports is not None:
                answers = self.sources.evidence(batch.reports, len(batch))
                pyro.factor("answers", answers[torch.arange(len(batch)).to(label), label])
        return label

    def posterior(self, batch: Any) -> Categorical:
        with poutine.block():
            logits = distribution(self, batch, "label").logits
        answers = self.sources.evidence(batch.reports, len(batch))
        return Categorical(logits=logits + answers[:, : logits.size(1)])


def build(config: Config, task: ReportedClassification) -> tuple[nn.Module, ConsensusGuide]:
    """With nothing observed, the model is its own posterior."""
    if task.multi_label:
        model: nn.Module = multi_label.MultiLabelClassifier(task)
    else:
        model = Classifier(task, Mixture(task, config.smoothing))
    return model, ConsensusGuide(
        "labels", model, "documents", "labels" if task.multi_label else "label"
    )


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    return (multi_label if system.task.multi_label else em).schedule(system, labeled, unlabeled)


def predict(system: Built, batch: Any) -> Classified:
    """The label's probabilities, with ``known`` summed out."""
    config, task, model, _ = system
    if task.multi_label:
        probs = if_known = own = distribution(model, batch, "labels").base_dist.probs
    else:
        values = model.powers.new_tensor([[0], [1]])
        found = distributions(poutine.condition(model, {"known": values}), batch, until="label")
        if_foreign, if_known = found["label"].probs
        known = found["known"].probs[:, None] if config.allow_foreign else 1.0
        probs = known * if_known + (1 - known) * if_foreign
        own = model.regression(batch.ngrams, batch.dense).softmax(1)
    return Classified(probs, model.familiarity.novelty(batch, own), if_known)


def consensus(task: ReportedClassification, examples: Examples, system: Built | None) -> Settled:
    def prior(batch: FeaturizedDocuments) -> Tensor:
        assert system is not None
        probs = predict(system, batch).if_known
        if task.multi_label:
            probs = torch.stack([1 - probs, probs], -1)
        elif task.schema["none_count"]:
            none = system.model.regression(batch.ngrams, batch.dense).softmax(1)[:, -1:]
            probs = torch.cat([probs * (1 - none), none], 1)
        return probs.clamp(min=1e-3 / probs.size(-1)).log()

    if system is None:
        return settle(task, examples, None)
    texts, size = [replace(e, label=None, reports=()) for e in examples], system.config.batch_size
    parts = (featurized(task, texts[i : i + size]) for i in range(0, len(texts), size))
    return settle(task, examples, torch.cat(list(map(prior, parts))))


def label_issues(system: Built, labeled: Examples, unlabeled: Examples) -> tuple[list[Any], Tensor]:
    config, task, _, _ = system
    kind = multi_label if task.multi_label else em

    def held_out(examples: Examples, trust: Tensor) -> Tensor:
        fresh = system._replace(model=build(config, task)[0].to(config.device))
        return kind.cross_validate(fresh, examples, unlabeled, trust.to(config.device)).cpu()

    def own_logits(batch: FeaturizedDocuments) -> Tensor:
        probs = predict(system, replace(batch, labels=None)).if_known
        return probs.logit(1e-7) if task.multi_label else probs.clamp(min=1e-30).log()

    return judge(system, labeled, own_logits, held_out)


def sample(system: Built, count: int, label: Hashable) -> Rows:
    """Bags of words from the mixture."""
    if system.task.multi_label:
        raise InputError("A classifier with several labels a text does not generate text.")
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
    if system.task.multi_label:
        return {}
    mixture, bag = system.model.mixture, observable(batch.bag.sign())
    story = poutine.block(poutine.condition(mixture, {"words": bag}), hide=["vector"])
    return {"nll_bound": -joint_by_value(story, batch, "label", mixture.prior).logsumexp(1)}


ENTRY = Entry(
    name="classifier",
    job="classify texts from few labels and much unlabelled text",
    task=ReportedClassification,
    config=Config,
    estimators=("exact",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[
        UnlabelledText(lambda config: not config.ignore_unlabeled),
        Consensus(consensus),
        LabelIssues(label_issues),
        Diagnostics(diagnose),
        Sampling(sample),
        Summary(summarize),
        TopWords(top_words),
    ],
)
