"""``CRFLayer`` in a graph gives its eager results, also at other sizes than it was recorded at."""

import pytest
import torch
from torch.testing import assert_close

from pyro_nlp.networks import CRFLayer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
TAGS = ["O", "B-X", "I-X"]


class Tagger(torch.nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.crf = CRFLayer(len(TAGS), batch_first, constraints=TAGS)
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter)

    def forward(self, emissions, tags, mask):
        found = self.crf(emissions, tags, mask, "none"), self.crf.marginals(emissions, mask)
        return *found, self.crf.best_tags(emissions, mask)


class Decoder(Tagger):
    def forward(self, emissions, mask):
        return self.crf.decode(emissions, mask)


def batch(rows, width):
    """Masks with holes, and one row with nothing."""
    mask = (torch.rand(rows, width) < 0.7).long()
    mask[0] = 0
    return (3 * torch.randn(rows, width, 3)).requires_grad_(), torch.randint(2, mask.shape), mask


def free_sizes(count):
    return [{0: torch.export.Dim("rows"), 1: torch.export.Dim("width")}] * count


RECORDERS = {
    "compile": lambda x, _: torch.compile(x, backend="aot_eager", fullgraph=True, dynamic=True),
    "export": lambda x, given: torch.export.export(x, given, dynamic_shapes=free_sizes(3)).module(),
    "trace": torch.jit.trace,
}


@pytest.mark.parametrize("how", RECORDERS)
def test_results_and_gradients(how):
    tagger = Tagger(batch_first=how != "trace")
    recorded = RECORDERS[how](tagger, batch(4, 5))
    for given in batch(4, 5), batch(6, 9):
        results = []
        for module in recorded, tagger:
            likelihood, marginals, best = module(*given)
            inputs = [given[0], *module.parameters()]
            slopes = torch.autograd.grad(
                likelihood.square().sum() + marginals.square().sum(), inputs
            )
            results.append([likelihood, marginals, best, *slopes])
        assert_close(*results, atol=1e-4, rtol=1e-5)


@pytest.mark.cpu
def test_a_compiled_layer_refuses_a_bad_tag_and_still_decodes_to_lists():
    (emissions, tags, mask), decoder = batch(4, 5), Decoder()
    with pytest.raises(RuntimeError, match="bad tag"):
        RECORDERS["compile"](Tagger(), None)(emissions, tags + 3, mask)
    assert torch.compile(decoder, backend="eager")(emissions, mask) == decoder(emissions, mask)


@pytest.mark.cpu
def test_decoding_runs_in_onnx(tmp_path):
    runtime, decoder = pytest.importorskip("onnxruntime"), Decoder().eval()
    path, (emissions, _, mask) = tmp_path / "decoder.onnx", batch(4, 5)
    torch.onnx.export(decoder, (emissions, mask), path, dynamo=True, dynamic_shapes=free_sizes(2))
    session = runtime.InferenceSession(path)
    for emissions, _, mask in batch(4, 5), batch(30, 17), batch(2, 1):
        (found,) = session.run(
            None, {"emissions": emissions.detach().numpy(), "mask": mask.numpy()}
        )
        assert [row[row != -100].tolist() for row in found] == decoder(emissions, mask)
        assert ((found == -100) == (mask == 0).numpy()).all()
