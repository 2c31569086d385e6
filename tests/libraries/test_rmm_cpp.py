"""RMM beside C++ code that is built against its headers."""

import importlib.util
import subprocess
from pathlib import Path

import pytest

from tests.support.tools import needs, program

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    needs("rmm")
    packages = Path(importlib.util.find_spec("librmm").origin).parents[1]
    headers = ["librmm/include/rapids", "librmm/include", "rapids_logger/include"]
    headers += ["nvidia/cu13/include", "triton/backends/nvidia/include"]  # the last has crt/
    built = tmp_path_factory.mktemp("rmm") / "sets_rmm_resource.so"
    command = [program("c++"), "-std=c++20", "-shared", "-fPIC", "-o", built]
    command += [f"-I{packages / folder}" for folder in headers]
    command += [PROGRAMS / "sets_rmm_resource.cpp", f"-L{packages}/librmm/lib64", "-lrmm"]
    subprocess.run(command, check=True)
    return built


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_resource_that_cpp_code_set_is_left_in_place(faked, library, when):
    faked(PROGRAMS / "rmm_set_by_cpp.py", library, when)
