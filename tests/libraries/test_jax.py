"""JAX's pool. The truth is its device's `memory_stats()`."""

from pathlib import Path

import pytest

from memviz.libraries.jax.traits import read_error
from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.slow
@pytest.mark.parametrize("job", ["leak", "failure"])
@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_its_totals_are_its_own_and_a_leak_or_a_failure_has_its_line(job, platform, tmp_path):
    needs("jax")
    variables = {"JAX_PLATFORMS": platform, "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.02"}
    result = run_job(PROGRAMS / "jax_job.py", job, str(tmp_path / "run.memviz"), **variables)
    assert "memviz" not in result.stderr
    print(result.stdout)


@pytest.mark.gpu
@pytest.mark.slow
def test_its_preallocation_is_named_where_it_starves_pytorch():
    """It takes most of the GPU, so run it with no other test."""
    needs("jax", "torch")
    print(run_job(PROGRAMS / "jax_starves_pytorch.py").stdout)


@pytest.mark.parametrize(
    ("message", "nbytes"),
    [
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 67108864 bytes.", 2**26),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 64.00MiB.", 2**26),
        ("RESOURCE_EXHAUSTED: Failed to allocate request for 1.00GiB (1073741824B)", 2**30),
        ("RESOURCE_EXHAUSTED: Out of memory", -1),
        ("INTERNAL: allocating 5 bytes", None),
    ],
)
def test_its_errors_give_their_sizes(message, nbytes):
    assert getattr(read_error(message), "requested_bytes", None) == nbytes
