import importlib.util
import subprocess
import textwrap

import pytest

from tests.support.tools import HAS_GPU, ROOT, program, run_python

PRELUDE = "import memviz, threading, time, warnings; from tests.support.live import *\n"


def needs(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")


def run_job(code, *arguments, **environment):
    return run_python(PRELUDE + textwrap.dedent(code).lstrip("\n"), *arguments, **environment)


@pytest.fixture(scope="session")
def faked_driver(tmp_path_factory):
    """The environment of a process whose real PyTorch runs over tests/support/fake_driver.c."""
    needs("torch")
    (folder,) = importlib.util.find_spec("torch").submodule_search_locations
    if not (ROOT / folder / "lib" / "libtorch_cuda.so").exists():
        pytest.skip("PyTorch is not built for CUDA")
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    source = ROOT / "tests" / "support" / "fake_driver.c"
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run([program("cc"), *options, source], check=True)
    library.with_name("libnvidia-ml.so.1").symlink_to(library)
    return {"LD_PRELOAD": str(library), "LD_LIBRARY_PATH": str(library.parent), "FAKED_DRIVER": "1"}


@pytest.fixture
def faked(request):
    if HAS_GPU:
        pytest.skip("the faked driver needs no GPU")
    environment = request.getfixturevalue("faked_driver")
    return lambda code, *arguments, **more: run_job(code, *arguments, **environment, **more)


@pytest.fixture(params=["faked", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    """Runs code in a process where PyTorch can allocate."""
    needs("torch")
    return request.getfixturevalue("faked") if request.param == "faked" else run_job
