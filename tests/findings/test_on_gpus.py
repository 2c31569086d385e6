"""The problems that need a GPU's libraries, each beside a healthy twin."""

import json
from pathlib import Path

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script
from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow


def test_pinned_segments_under_a_known_cap_and_then_too_late_to_watch(cuda):
    cuda(PROGRAMS / "pinned_segments.py")


def test_a_watch_begun_after_a_caught_error_names_the_holders(cuda):
    cuda(PROGRAMS / "late_watch.py")


@pytest.mark.parametrize("detail", ["full", "counters"])
@pytest.mark.parametrize("leaks", [True, False])
def test_a_leak_is_found_in_a_run_that_outran_its_history(cuda, detail, leaks):
    cuda(PROGRAMS / "outrun_history.py", detail, str(leaks))


@pytest.mark.gpu
@pytest.mark.parametrize("keep", ["loss", "loss.item()"])
def test_a_loss_summed_with_its_graph_is_a_leak(keep):
    run_job(PROGRAMS / "summed_loss.py", keep)


@pytest.mark.gpu
def test_a_pinned_request_just_over_a_power_of_two_and_the_plan_cache():
    run_job(PROGRAMS / "rounding_and_plans.py")


@pytest.mark.gpu
def test_what_else_fills_the_device_is_named():
    """It takes the whole GPU for moments, so run it with no other test."""
    run_job(PROGRAMS / "filled_device.py")


TRAINER = """
    watch = memviz.watch()
    import json, torch, transformers
    torch.cuda.set_per_process_memory_fraction(4 * GiB / torch.cuda.mem_get_info()[1])
    config = transformers.GPT2Config(n_layer=6, n_embd=512, n_head=8, vocab_size=8000)
    model = transformers.GPT2LMHeadModel(config)
    tokens = torch.randint(8000, (192, 512))
    options = transformers.TrainingArguments(
        sys.argv[1], max_steps=3, report_to=[], save_strategy="no", **json.loads(sys.argv[2])
    )
    data = [{"input_ids": row, "labels": row} for row in tokens]
    try:
        transformers.Trainer(model, options, train_dataset=data).train()
    except torch.OutOfMemoryError:
        print(watch.summary())
    print(json.dumps([f for f in watch.summary().to_dict()["findings"] if f["pool"]]))
"""


@pytest.mark.gpu
def test_a_trainer_that_runs_out_of_memory_is_told_what_to_change_and_that_works(tmp_path):
    needs("transformers", "accelerate")

    def train(**options):
        printed = run_job(TRAINER, str(tmp_path), json.dumps(options)).stdout
        return printed, json.loads(printed.splitlines()[-1])

    printed, (failure,) = train(per_device_train_batch_size=64)
    assert failure["cause"] == "full"
    advice = "lower per_device_train_batch_size and raise gradient_accumulation_steps"
    assert advice in failure["message"]
    assert "transformer.h.*.mlp" in printed
    print(printed)
    assert train(per_device_train_batch_size=8, gradient_accumulation_steps=8)[1] == []


@pytest.mark.gpu
@pytest.mark.parametrize("limit_mib", [150, 0])
def test_a_recording_keeps_what_fft_plans_held_at_its_failure_and_its_end(tmp_path, limit_mib):
    job = f"""
        import cupy
        cupy.get_default_memory_pool().set_limit({limit_mib} * 2**20)
        for size in range(1_000_003, 1_000_013):
            cupy.fft.fft(cupy.ones(size, "complex64"))
    """
    call([*MEMVIZ, "run", "-o", "run.memviz", script(tmp_path, job)], tmp_path)
    findings = memviz.open(tmp_path / "run.memviz").summary().findings
    first = next(finding for finding in findings if finding.pool == "cupy")
    assert first.kind == ("out_of_memory" if limit_mib else "plan_cache")
    assert first.figures["plan_cache_bytes"] > 50 * 2**20
    assert "get_plan_cache()" in first.message
