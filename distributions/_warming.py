import torch

from .alignment import AlignmentCRF
from .automaton import Automaton
from .automaton_crf import AutomatonCRF
from .chain import LinearChainCRF
from .dependency import DependencyCRF
from .grammar import PCFG
from .recurrence import Choice
from .semi_markov import SemiMarkovCRF
from .spans import SpanCRF


@torch.enable_grad()
def warm_up() -> None:
    """Compile every kernel, or load it from the cache. ``pyro-nlp warm`` calls this."""
    with torch.device("cpu"), torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        for dtype in torch.float32, torch.float64:
            _call_all(torch.zeros(2, 3, 2, dtype=dtype, requires_grad=True))


def _call_all(scores: torch.Tensor) -> None:
    square = scores[0, :2]
    for crf in (
        LinearChainCRF(scores, square),
        SemiMarkovCRF(scores, square),
        DependencyCRF(scores.mT),
        Choice(scores),
        AutomatonCRF(scores, Automaton(torch.zeros(1, 2).long(), torch.tensor([True])), square),
        AlignmentCRF(scores.mT),
        DependencyCRF(scores.mT, projective=False),
    ):
        values = crf.mode, crf.sample(), crf.top_k(1)[0]
        for result in (*map(crf.log_prob, values), crf.marginals):
            result.sum().backward(retain_graph=True)
    PCFG(scores, scores.new_zeros(1, 3, 3), scores[0, 0, :1]).log_partition.sum().backward()
    spans = SpanCRF(scores, torch.tensor([2, 2]))
    spans.log_prob(spans.sample()).sum().backward()
