import pyro
import pytest
import torch

torch.set_num_threads(1)  # The tensors here are tiny, and threads only slow them.


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    pyro.clear_param_store()
