"""What only the Triton back end needs. ``make triton`` runs this, and the common tests on it."""

import os
import subprocess
import sys

import pytest
import torch
from enumeration import BY_NAME, Chain, Dependency, SemiMarkov, Tree, gradients
from torch.testing import assert_close

from pyro_nlp.distributions import TreeCRF
from pyro_nlp.distributions._engines import fused

asked = pytest.mark.skipif(
    "triton" not in os.environ.get("PYRO_NLP_BACKENDS", ""), reason="needs `make triton`"
)
_COMPILE = """
import itertools, struct, triton
from triton.backends.compiler import GPUTarget
from pyro_nlp.distributions._engines import fused_kernel as kernel
from pyro_nlp.distributions._engines.fused import TILE, WARPS
from pyro_nlp.distributions._kernels.program import SOUND, SPOILT

for scores, (best, down), terms in zip(
    itertools.cycle(["*fp32", "*fp64"]), [(False, False), (False, True), (True, True)], [8, 32, 64]
):
    kinds = [scores, "*i64", *["*i32"] * 4, *["*fp64"] * 5, *["i32"] * 5, *["constexpr"] * 4]
    fixed = {"BEST": best, "DOWN": down, "RULES": TILE // terms, "TERMS": terms}
    signature = dict(zip(kernel.run.arg_names, kinds, strict=True))
    source = triton.compiler.ASTSource(kernel.run, signature, fixed)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": WARPS})
    print(".target sm_90" in built.asm["ptx"] and len(built.asm["cubin"]) > 0)
    # Triton reads a bare number as float32, in which these two would be infinite.
    print(all(struct.pack(">d", x).hex() in built.asm["ptx"].lower() for x in (SPOILT, SOUND)))
"""


@asked
def test_the_kernel_compiles_for_sm_90():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    printed = subprocess.check_output([sys.executable, "-c", _COMPILE], env=environment, text=True)
    assert printed.split() == ["True"] * 6


@asked
@pytest.mark.parametrize(
    "family, width",
    [
        (Chain("chain", 70, False), 4),
        (SemiMarkov("semi-markov", 4, 20), 7),
        (Tree("tree", 3), 22),
        (Dependency("projective", True, True), 19),
        *((BY_NAME[name], 6) for name in ("siblings", "alignment", "ctc", "recurrence")),
    ],
    ids=str,
)
def test_levels_and_rules_that_take_several_tiles(family, width, monkeypatch):
    monkeypatch.setattr(fused, "TILE", 128)
    tables, results = [x.requires_grad_() for x in family.scores(width, 2, scale=3.0)], []
    for backend in "triton", "torch-struct":
        crf = family.build(tables, torch.tensor([width, width - 2]), backend=backend)
        total = crf.log_partition
        results.append([total, *gradients(total, tables), crf.marginals, crf.mode])
    assert_close(*results)


def test_it_says_what_it_lacks(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    spans = torch.zeros(2, 2, 1, device="cpu")
    monkeypatch.setattr(fused, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"\[triton\]"):
        TreeCRF(spans, backend="triton")
    monkeypatch.setattr(fused, "find_spec", lambda name: True)
    with pytest.raises(ValueError, match="scores are on cpu"):
        TreeCRF(spans, backend="triton")
