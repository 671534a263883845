"""``PYRO_NLP_DEVICE=cuda`` runs these tests on that device, and ``PYRO_NLP_BACKENDS=triton`` on
those back ends. With ``--confcutdir`` at this folder they need nothing above the distributions."""

import os

import pytest
import torch
from enumeration import BY_NAME, FAMILIES

DEVICE = os.environ.get("PYRO_NLP_DEVICE", "cpu")
BACKENDS = os.environ.get(
    "PYRO_NLP_BACKENDS", "compiled " * (DEVICE == "cpu") + "torch torch-struct"
)
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
KINDS = "chain", "semi-markov", "tree", "projective"  # One of each is all that it has time for.
NOT_ITS_OWN = (
    "siblings",
    "alignment",
    "ctc",
    "automaton",
    "automaton-chain",
    "grammar",
    "recurrence",
)


@pytest.fixture(autouse=True)
def device(request):
    torch.manual_seed(0)
    if INTERPRETED and request.node.get_closest_marker("large"):
        pytest.skip("too slow for Triton's interpreter")
    if DEVICE == "cpu":
        yield
    elif request.node.get_closest_marker("cpu"):
        pytest.skip("about the compiled kernels")
    else:
        with torch.device(DEVICE):
            yield


@pytest.fixture(params=BACKENDS.split())
def backend(request):
    family = str(request.node.callspec.params.get("family"))
    if request.param == "torch-struct" and "torch" in BACKENDS.split() and family in NOT_ITS_OWN:
        pytest.skip("torch-struct lacks it, so that back end is the same as torch")
    return request.param


@pytest.fixture(params=[BY_NAME[name] for name in KINDS] if INTERPRETED else FAMILIES, ids=repr)
def family(request):
    return request.param
