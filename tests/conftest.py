import gc
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import memviz
from tests.support import fake_cuda
from tests.support.tools import HAS_GPU, ROOT, MiB, needs, program, run_job

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# So that no test finds the jobs of whoever runs the tests, or leaves a socket among theirs.
_SOCKETS = tempfile.mkdtemp(prefix="memviz-")
os.environ["MEMVIZ_ATTACH_DIR"] = _SOCKETS


CAN_FAKE = "cupy" not in sys.modules and importlib.util.find_spec("cupy") is not None
DRIVER = fake_cuda.install() if CAN_FAKE else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs CuPy and a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    may_skip = item.get_closest_marker("gpu") or item.get_closest_marker("optional")
    if report.skipped and os.environ.get("MEMVIZ_NO_SKIPS") and not may_skip:
        report.outcome = "failed"
        report.longrepr = f"MEMVIZ_NO_SKIPS is set, and this test skipped: {report.longrepr[2]}"
    return report


def pytest_collection_finish():
    gc.freeze()  # so that the collection after each test has only that test's objects to look at


@pytest.fixture
def driver():
    """The faked driver, as CuPy's compiled code sees it."""
    if DRIVER is None:
        pytest.skip("the faked driver needs CuPy and no GPU")
    return DRIVER


@pytest.fixture
def fake_gpus(driver, monkeypatch):
    """The faked driver, as memviz sees it too."""
    fake_cuda.patch_python_api(driver, monkeypatch)
    yield driver
    driver.capturing.clear()
    gc.collect()


@pytest.fixture(params=["faked", pytest.param("gpu", marks=pytest.mark.gpu)])
def cp(request):
    """CuPy with an empty default pool."""
    if request.param == "faked":
        request.getfixturevalue("fake_gpus")
    import cupy

    def empty_pool():
        cupy.fft.config.get_plan_cache().clear()
        gc.collect()
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            with cupy.cuda.Device(index):
                cupy.get_default_memory_pool().set_limit(0)
                cupy.get_default_memory_pool().free_all_blocks()

    empty_pool()
    yield cupy
    empty_pool()


@pytest.fixture(scope="session")
def faked_driver(tmp_path_factory):
    """The environment of a process whose real PyTorch runs over tests/support/fake_driver.c."""
    if HAS_GPU:
        pytest.skip("the faked driver needs no GPU")
    needs("torch")
    (folder,) = importlib.util.find_spec("torch").submodule_search_locations
    if not (ROOT / folder / "lib" / "libtorch_cuda.so").exists():
        pytest.skip("PyTorch is not built for CUDA")
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    source = ROOT / "tests" / "support" / "fake_driver.c"
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run([program("cc"), *options, source], check=True)
    library.with_name("libnvidia-ml.so.1").symlink_to(library)
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()  # a sanitizer goes first
    return {"LD_PRELOAD": preloaded, "LD_LIBRARY_PATH": str(library.parent), "FAKED_DRIVER": "1"}


@pytest.fixture
def no_gpu(monkeypatch):
    """On a GPU, NumPy is not watched by default, and an earlier test may have started CUDA."""
    monkeypatch.setattr("memviz.libraries.choice.gpu_is_present", lambda: False)
    monkeypatch.setattr("memviz.devices.libcuda.device_uuids", tuple)


@pytest.fixture
def host():
    return memviz.HostDevice(capacity_bytes=256 * MiB)


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, host):
    return host if request.param == "host" else memviz.CudaDevice(0)


@pytest.fixture
def faked(faked_driver):
    return lambda code, *arguments, **more: run_job(code, *arguments, **faked_driver, **more)


@pytest.fixture(params=["faked", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    """Runs code in a process where PyTorch can allocate."""
    needs("torch")
    return request.getfixturevalue("faked") if request.param == "faked" else run_job


def pytest_unconfigure():
    shutil.rmtree(_SOCKETS, ignore_errors=True)
