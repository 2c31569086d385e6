"""A transformer trained with sequences of varying length."""

from pathlib import Path

import pytest

from tests.support.tools import run_job

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow

TRAIN = PROGRAMS / "training_each_step.py"


@pytest.mark.parametrize("settings", ["", "expandable_segments:True", "roundup_power2_divisions:4"])
def test_the_figures_equal_pytorchs_at_every_step(cuda, settings):
    cuda(TRAIN, PYTORCH_CUDA_ALLOC_CONF=settings)


@pytest.mark.gpu
def test_they_do_under_torch_compile():
    assert "memviz" not in run_job(TRAIN, "compiled").stderr


def test_a_graph_capture_goes_through_scrapes_and_summaries_from_another_thread(cuda):
    cuda(PROGRAMS / "training_capture.py")


@pytest.mark.gpu
def test_it_does_with_the_async_backend():
    run_job(PROGRAMS / "training_capture.py", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")


def test_compiled_graphs_that_restore_their_pool_still_agree(cuda):
    cuda(PROGRAMS / "training_compiled_graphs.py")


@pytest.mark.gpu
def test_the_async_backend_gives_its_counters():
    run_job(
        PROGRAMS / "training_async_backend.py", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync"
    )
