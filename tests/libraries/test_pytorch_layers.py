"""Layers and roles. The truth is what the model's and the optimiser's own tensors hold."""

from pathlib import Path

import pytest

from tests.support.tools import needs, needs_pytorch, run_job

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow


def test_roles_are_right_to_the_byte_at_every_moment(cuda, tmp_path):
    cuda(PROGRAMS / "roles_in_training.py", tmp_path / "run.memviz")


@pytest.mark.smoke
def test_activations_are_what_autograd_saves_and_gradients_have_their_forward_line(cuda):
    cuda(PROGRAMS / "activations_by_layer.py")


@pytest.mark.parametrize(
    "cases",
    [
        "sequential_and_shared several_models made_in_a_call none_is_kept_alive in_a_thread",
        "outliving_its_parent never_called input_after_a_copy interrupted steady",
        "compiled",
        "data_parallel distributed",
    ],
)
def test_layers_have_their_paths_in_the_users_model(cuda, cases):
    if "distributed" in cases:
        needs_pytorch(6)
    assert "memviz failed" not in cuda(PROGRAMS / "layers_of_wrappers.py", *cases.split()).stderr


def test_a_failure_and_a_leak_name_their_layer(cuda, tmp_path):
    cuda(PROGRAMS / "layer_of_a_failure.py", tmp_path / "run.memviz")


def test_the_profiler_the_recorder_and_other_threads_see_what_they_would_alone(cuda):
    program = PROGRAMS / "tracker_beside_others.py"
    assert cuda(program, "watched").stdout == cuda(program).stdout


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_only_the_thread_that_trains_reads_its_gradients(cuda, how):
    cuda(PROGRAMS / "readers_beside_training.py", how)


@pytest.mark.gpu
@pytest.mark.parametrize("job", ["llama", "llama lora", "llama checkpointed", "resnet", "unet"])
def test_usual_models_have_exact_roles_and_their_blocks_activations(job):
    needs("transformers", "accelerate", "peft")
    print(run_job(PROGRAMS / "real_models.py", *job.split()).stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_compiles_and_trains_as_it_would_unwatched(mode, tmp_path):
    def train(*watched):
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / str(len(watched)))}
        return run_job(PROGRAMS / "compiled_training.py", mode, *watched, **cache).stdout

    assert train("watched") == train()
