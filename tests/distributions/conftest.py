import pytest
from families import FAMILIES


@pytest.fixture(params=["compiled", "torch-struct"])
def backend(request):
    return request.param


@pytest.fixture(params=FAMILIES, ids=repr)
def family(request):
    return request.param
