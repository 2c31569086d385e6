"""Real PyTorch jobs, each beside a healthy twin, on a GPU or over the faked driver."""

from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow


def test_a_graph_is_blamed_only_where_one_is_kept(cuda):
    cuda(PROGRAMS / "kept_outputs.py")


def test_a_loop_over_one_input_that_fills_the_pool_is_a_leak(cuda):
    cuda(PROGRAMS / "one_input.py")


def test_a_watch_of_numpy_alone_passes_no_gate_on_a_gpu_job(cuda):
    cuda(PROGRAMS / "numpy_alone.py")


def test_the_time_until_full_follows_the_cap_and_is_when_the_job_dies(cuda):
    cuda(PROGRAMS / "time_until_full.py")


def test_a_cap_from_before_the_watch_is_known_and_a_failure_invents_none(cuda):
    cuda(PROGRAMS / "earlier_cap.py", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


@pytest.mark.parametrize("foreach", [True, False])
def test_an_optimisers_temporaries_are_not_its_state_and_the_advice_works(cuda, foreach):
    cuda(PROGRAMS / "optimizer_step.py", str(foreach))


def test_one_deep_pass_that_fails_is_no_leak_and_weights_from_a_worker_are_parameters(cuda):
    cuda(PROGRAMS / "deep_pass.py")


def test_private_pools_are_named_and_not_called_fragmentation(cuda):
    cuda(PROGRAMS / "many_mem_pools.py")


def test_padding_is_advised_only_for_inputs_that_vary(cuda):
    cuda(PROGRAMS / "varying_inputs.py")
