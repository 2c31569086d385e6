import pytest

from tests.support.tools import needs, run_job


@pytest.fixture
def faked(faked_driver):
    return lambda code, *arguments, **more: run_job(code, *arguments, **faked_driver, **more)


@pytest.fixture(params=["faked", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    """Runs code in a process where PyTorch can allocate."""
    needs("torch")
    return request.getfixturevalue("faked") if request.param == "faked" else run_job
