from collections.abc import Hashable
from dataclasses import dataclass

import pyro
import torch
import torch.nn.functional as F
from pyro import poutine
from pyro.distributions import Normal, OneHotCategorical
from torch import Tensor

from ...guides import ClassAndCodeGuide
from ...inference import importance_bound
from ...inference.traces import Program, run
from ...tasks import Classification, Documents, Example
from ..abilities import Diagnostics, Rows, Sampling, TopWords, UnlabelledText
from ..entry import Entry
from ..generation import spell
from .variational import (
    Built,
    ClassAutoencoder,
    VariationalOptions,
    guide_networks,
    schedule,
    top_words,
)


@dataclass(frozen=True, kw_only=True)
class Config(VariationalOptions):
    ignore_unlabeled: bool = False  # train on the labelled texts alone, for comparison


class SemiSupervisedVAE(ClassAutoencoder):
    """Semi-supervised VAE for text (Kingma et al., 2014; Yang et al., 2017).

    label ~ OneHotCategorical(the labels' frequencies)    [..., B, C], observed where known
    code  ~ Normal(0, I)                                  [..., B, K]
    words ~ decoder(label, code)

    The guide is a classifier q(label | words), which makes the predictions, and a Gaussian
    q(code | words, label). Beside the ELBO, the objective has the classifier's log-likelihood of
    the known labels, weighted by alpha.

    Departures: the default decoder is a smoothed bag of the distinct content words. With it, the
    guide's classifier is linear in TF-IDF or an encoder's features, and the label's KL has the
    weight 3. Yang et al.'s model is --decoder cnn --estimator gumbel; by default, labels are
    enumerated. With the CNN or LSTM decoder, the guide is bidirectional and smaller than the
    paper's, its word vectors start from latent semantic analysis, and the decoder trains only on a
    text's first words. Training starts with the classifier alone. The decoder is then pre-trained
    on its predicted labels with the code held at 0, so that the code cannot take the label's place.
    """

    def forward(self, batch: Documents) -> Tensor:
        known = batch.labels
        if known is not None:
            known = F.one_hot(known, len(self.prior)).to(self.prior.dtype)
        origin = self.prior.new_zeros(self.latent_size)
        with pyro.plate("documents", len(batch), dim=-1):
            label = pyro.sample("label", OneHotCategorical(logits=self.prior), obs=known)
            code = pyro.sample("code", Normal(origin, 1.0).to_event(1))
            words = self.decoder(label, code)
            return pyro.sample("words", words, obs=self.decoder.value(batch.text))


def build(config: Config, task: Classification) -> tuple[SemiSupervisedVAE, ClassAndCodeGuide]:
    model, networks = SemiSupervisedVAE(config, task), guide_networks(config, task)
    alpha = (config.alpha or 0.0) * task.schema["documents"] / sum(task.schema["label_counts"])
    return model, ClassAndCodeGuide(*networks, len(task.labels), config.latent_size, alpha)


def sample(system: Built, count: int, label: Hashable) -> Rows:
    _, task, model, _guide = system
    story: Program = poutine.uncondition(model)
    if label is not None:
        chosen = torch.full((count,), task.number(label), device=model.prior.device)
        story = poutine.condition(story, {"label": F.one_hot(chosen, len(task.labels)).float()})
    sites = run(story, task.collate([Example(())] * count))
    labels = sites["label"]["value"].argmax(-1).tolist()
    pairs = zip(labels, spell(task, model.decoder, sites["words"]["value"]), strict=True)
    return [{"label": task.labels[number], "text": text} for number, text in pairs]


def diagnose(system: Built, batch: Documents) -> dict[str, Tensor]:
    return {"nll_bound": -importance_bound(system.model, system.guide, batch, 10, at_once=2)}


ENTRY = Entry(
    name="ssvae",
    paper="Yang et al. (2017), Improved Variational Autoencoders for Text Modeling using Dilated "
    "Convolutions",
    task=Classification,
    config=Config,
    estimators=("enumerate", "gumbel", "score"),
    build=build,
    schedule=schedule,
    predict=lambda system, batch: system.guide.probabilities(batch),
    abilities=[
        UnlabelledText(lambda config: not config.ignore_unlabeled),
        Diagnostics(diagnose),
        Sampling(sample),
        TopWords(top_words),
    ],
    recipe="classifier",
    moved=("--decoder mixture",),
)
