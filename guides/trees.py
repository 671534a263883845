import pyro
from pyro.distributions import Categorical, TorchDistribution
from torch import Tensor, nn

from ..distributions import DependencyCRF
from ..networks.arcs import ArcScorer
from ..tasks import Attached, Treebanked
from .heads import GaussianHead


class TreeGuide(nn.Module):
    """A parser as a guide: q(tree | words) is a projective CRF, and q(code | words) is optional.

    On a parsed sentence, the factor ``alpha * log q(tree, relations | words)`` trains the parser.
    """

    def __init__(self, scorer: ArcScorer, code_size: int, alpha: float) -> None:
        super().__init__()
        self.scorer, self.alpha = scorer, alpha
        self.code = GaussianHead(scorer.size, code_size) if code_size else None

    def forward(self, batch: Treebanked) -> None:
        trees, features, pooled = self._read(batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            if batch.tree is None or batch.relations is None:
                pyro.sample("tree", trees)
            else:
                relations = self._relations(batch, features, batch.tree)
                fit = trees.log_prob(batch.tree) + relations.log_prob(batch.relations)
                pyro.factor("parser", -self.alpha * fit, has_rsample=True)
            if self.code is not None:
                pyro.sample("code", self.code(pooled))

    def supervised(self, batch: Treebanked) -> None:
        """The parser as a model of its own, which observes the batch's trees."""
        trees, features, _ = self._read(batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            heads = pyro.sample("tree", trees, obs=batch.tree)
            pyro.sample("relations", self._relations(batch, features, heads), obs=batch.relations)

    def parse(self, batch: Treebanked) -> Attached:
        trees, features, _ = self._read(batch)
        heads = trees.mode
        confidence = trees.marginals.gather(-1, heads[..., None])[..., 0]
        return Attached(heads, self.scorer.relations(features, heads).argmax(-1), confidence)

    def _read(self, batch: Treebanked) -> tuple[DependencyCRF, Tensor, Tensor]:
        arcs, features, pooled = self.scorer(batch.text, batch.upos)
        return DependencyCRF(arcs, batch.text.lengths.clamp(min=1)), features, pooled

    def _relations(self, batch: Treebanked, features: Tensor, heads: Tensor) -> TorchDistribution:
        logits = self.scorer.relations(features, heads)
        return Categorical(logits=logits).mask(batch.text.real).to_event(1)
