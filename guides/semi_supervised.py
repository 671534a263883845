import pyro
import torch.nn.functional as F
from torch import Tensor, nn

from ..networks import Encoder
from ..networks.layers import join
from ..tasks import Documents
from .heads import CategoricalHead, GaussianHead


class ClassAndCodeGuide(nn.Module):
    """q(label | text) q(code | text, label), with one-hot labels.

    On labelled text, the factor ``alpha * log q(label | text)`` trains the classifier.
    """

    def __init__(
        self, encoder: Encoder, classifier: nn.Module, classes: int, size: int, alpha: float
    ) -> None:
        super().__init__()
        self.encoder, self.classify, self.alpha = encoder, CategoricalHead(classifier), alpha
        self.mix = nn.Sequential(nn.Linear(encoder.size + classes, 64), nn.Tanh())
        self.code = GaussianHead(64, size)

    def probabilities(self, batch: Documents) -> Tensor:
        return self.classify(self.encoder.pool(batch.text)).probs

    def forward(self, batch: Documents) -> None:
        features = self.encoder.pool(batch.text)
        posterior = self.classify(features)
        with pyro.plate("documents", len(batch), dim=-1):
            if batch.labels is None:
                label = pyro.sample("label", posterior)
            else:
                label = F.one_hot(batch.labels, posterior.event_shape[0]).to(features.dtype)
                # The ELBO subtracts a guide's factors, so this adds alpha * log q(label | text).
                pyro.factor("classifier", -self.alpha * posterior.log_prob(label), has_rsample=True)
            pyro.sample("code", self.code(self.mix(join(features, label))))
