"""The compiled kernels among threads, forks and folders that cannot be written."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from enumeration import BY_NAME, gradients
from torch.testing import assert_close
from torch.utils.data import DataLoader

from pyro_nlp.distributions import warm_up
from pyro_nlp.distributions._engines import launch, lowering
from pyro_nlp.distributions._engines import threads as sharing
from pyro_nlp.distributions._engines.threads import in_threads
from pyro_nlp.distributions._kernels import (
    automaton,
    chain,
    decoding,
    derivatives,
    elimination,
    grammar,
    grid,
    k_best,
    ordering,
    spanning,
)

pytestmark = pytest.mark.cpu
KERNELS = decoding, derivatives, chain, grammar, elimination, grid, k_best, ordering, spanning
KERNELS += (automaton,)


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(sharing, "_TERMS_A_THREAD", 1)
    yield torch.set_num_threads
    torch.set_num_threads(1)


def results(family):
    generator = torch.Generator().manual_seed(0)
    first, *rest = family.shapes(6)
    tables = [torch.randn(s, generator=generator).requires_grad_() for s in ((13, *first), *rest)]
    crf = family.build(tables, torch.randint(1, 7, [13], generator=generator))
    found = [*gradients(crf.log_partition, tables), *gradients(crf.marginals.square(), tables)]
    return [*found, crf.mode, crf.top_k(3)[0]], crf


@pytest.mark.parametrize("count", [2, 3, 20])
def test_results_do_not_depend_on_the_threads(family, threads, count):
    found = []
    for allowed in 1, count:
        threads(allowed)
        fixed, crf = results(family)
        torch.manual_seed(0)
        found.append([*fixed, crf.sample([4])])
    assert_close(*found)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_rows_are_shared_among_as_many_threads_as_torch_allows(threads, count):
    threads(count)
    together = threading.Barrier(min(count, os.cpu_count()), timeout=30)

    def task(order):
        if order[0] < 4 * together.parties:
            together.wait()
        return order.tolist()

    shares = sharing.share_rows(task, torch.ones(40).long().numpy(), 1)
    assert len(shares) == count and sorted(sum(shares, [])) == list(range(40))


@pytest.mark.parametrize("junk", [np.inf, np.nan, -1e300])
@pytest.mark.parametrize("lengths", [[1, 1], [4, 1, 3, 2, 1, 1]])
def test_no_result_reads_a_slot_that_was_never_filled(family, monkeypatch, junk, lengths):
    def workspace(*sizes, make=launch.workspace):
        chart, room = make(*sizes)
        chart.fill(junk)
        return chart, room

    monkeypatch.setattr(launch, "workspace", workspace)
    for scale in 1.0, 1e3:
        tables = [t.requires_grad_() for t in family.scores(5, len(lengths), scale=scale)]
        crf = family.build(tables, torch.tensor(lengths))
        found = crf.log_partition, crf.marginals, crf.entropy()
        expected = family.exact(tables, torch.tensor(lengths))
        assert_close(found, tuple(expected))
        assert_close(gradients(found[2], tables), gradients(expected[2], tables))
        assert crf.log_prob(torch.stack([crf.mode, crf.sample()])).isfinite().all()
        assert gradients(crf.relaxed(1.0).rsample().square(), tables)[0].isfinite().all()


def test_an_error_in_a_thread_reaches_the_caller(threads):
    threads(2)
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda index: 1 / (index - 1), 2)


def test_callers_in_several_threads_do_not_interfere(threads):
    threads(2)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: results(BY_NAME["chain"])[0], range(12)))
    assert_close(found[1:], found[:-1])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
def test_a_forked_data_loader_works_after_the_parent_used_threads(threads):
    family = BY_NAME["projective"]
    crf = family.build(family.scores(6, 13))

    def decode(_):
        threads(2)
        return crf.mode

    expected = decode(None)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert_close(list(DataLoader(range(4), collate_fn=decode, **options)), [expected] * 4)


_READ_ONLY = """
import resource, signal, sys, tempfile, torch

def refuse(*args, **options):
    raise PermissionError

if sys.argv[1] == "read-only":  # Numba tries each folder with this; file modes do not stop root.
    tempfile.TemporaryFile = refuse
from pyro_nlp.distributions import DependencyCRF
if sys.argv[1] == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
print(DependencyCRF(torch.eye(2, 3), projective=False).mode.tolist())
"""


def test_a_read_only_or_full_disk_compiles_anew_unless_the_cache_was_warmed(tmp_path):
    def said(how):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", _READ_ONLY, how]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert done.stdout == "[0, 1]\n"
        return done.stderr

    assert "set NUMBA_CACHE_DIR" in said("read-only") and not list(tmp_path.rglob("*.nbi"))
    assert "cannot cache" in said("full")
    assert "is compiling" in said("writable")
    assert "compiling" not in said("read-only")


def test_warming_leaves_no_kernel_to_compile(family):
    warm_up()
    kernels = [x for module in KERNELS for x in vars(module).values() if hasattr(x, "signatures")]
    before = [len(kernel.signatures) for kernel in kernels]
    for dtype in torch.float32, torch.float64:
        first, *rest = family.scores(4, 3, dtype=dtype)
        tables = [x.requires_grad_() for x in (first, *(table[0] for table in rest))]
        crf = family.build(tables)
        for value in crf.mode, crf.sample([2]), crf.top_k(2)[0]:
            gradients(crf.log_prob(value), tables)
        gradients(crf.entropy() + crf.relaxed(1.0).rsample().sum(), tables)
    assert before == [len(kernel.signatures) for kernel in kernels] and any(before)


def test_a_long_trees_program_is_built_once():
    first, second = (BY_NAME["projective"].build([torch.zeros(300, 301)]) for _ in range(2))
    assert lowering.program(first._scores.structure) is lowering.program(second._scores.structure)
