"""Initialises topics from clusters, for texts too short or few for the ELBO alone."""

import warnings
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from ...distributions._sparse import sparse_product
from ...inference import Pathwise
from ...inference.objectives import Common
from ...inference.traces import Program, Site, sites
from ...tasks import Texts, TopicModelling
from ...tasks.topics import Bag

_MOST_TEXTS, _ROUNDS = 10_000, 10


def clusters(task: TopicModelling, bags: Sequence[Bag], count: int) -> Tensor:
    """Returns centroids ``[V, K]``. A text's cluster is the arg max of counts @ centroids.

    NMF of the TF-IDF vectors gives the first centres, and spherical k-means moves them.
    """
    from scipy.sparse import csr_matrix  # These are slow to import.
    from sklearn.decomposition import NMF
    from sklearn.preprocessing import normalize

    text, idf = task.collate(bags[:: 1 + len(bags) // _MOST_TEXTS]).text, 1 - task.shares().log()
    values, rows, words = (x.cpu().numpy() for x in (text.repeats, text.rows, text.words))
    texts = normalize(csr_matrix((values * idf.numpy()[words], (rows, words)), text.counts.shape))
    count = min(count, *texts.shape)
    with warnings.catch_warnings(action="ignore"):  # It need not converge.
        found = NMF(count, init="nndsvda", max_iter=50, random_state=0).fit(texts)
    centres = normalize(np.nan_to_num(found.components_))
    for _ in range(_ROUNDS):
        members = np.eye(count)[(texts @ centres.T).argmax(1)]
        centres = normalize((texts.T @ members).T + 1e-3 * centres)
    return (torch.tensor(centres).to(idf) * idf).T.contiguous()


class Anchored(Pathwise):
    """The ELBO, plus the log-proportion of the topic that matches each text's cluster.

    :param proportions: extracts the topic proportions from the model's trace.
    """

    def __init__(
        self,
        centres: Tensor,
        proportions: Callable[[dict[str, Site]], Tensor],
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        self.centres, self.proportions = centres, proportions

    def loss(self, model: Program, guide: Program, batch: Texts, step: int) -> Tensor:
        traced = poutine.trace(model)
        loss = super().loss(traced, guide, batch, step)
        theta = self.proportions(sites(traced.trace))
        best = sparse_product(batch.text.counts, self.centres.to(theta)).max(1, keepdim=True)
        return (
            loss - (theta.gather(1, best.indices).clamp(min=1e-20).log() * (best.values > 0)).sum()
        )
