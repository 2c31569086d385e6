"""The problems that need a GPU's libraries, each beside a healthy twin."""

import json

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script
from tests.support.tools import needs, run_job

pytestmark = pytest.mark.slow


def test_pinned_segments_under_a_known_cap_and_then_too_late_to_watch(cuda):
    cuda("""
        import torch
        torch.cuda.set_per_process_memory_fraction(1024 * MiB / torch.cuda.mem_get_info()[1])
        watch, small, large = memviz.watch(), [], []
        for _ in range(7):
            empty(128 * MiB)
            small.append(torch.empty(2 * MiB, dtype=torch.uint8, device="cuda"))
            large.append(empty(126 * MiB))
        del large
        assert fails(torch.cuda.OutOfMemoryError, empty, 512 * MiB)
        (failure,) = (f for f in watch.summary().findings if f.pool)
        assert (failure.cause, failure.capped) == ("fragmentation", True)
        assert "<string>:7 882.0 MiB" in failure.message and "its cap of" in failure.message
        watch.stop()
        assert "out_of_memory" not in [f.kind for f in memviz.watch().summary().findings]
        memviz.watch("numpy")
        try:
            empty(512 * MiB)
        except torch.cuda.OutOfMemoryError:
            (late,) = (f for f in memviz.watch().summary().findings if f.pool)
        assert (late.cause, late.capped) == ("fragmentation", True)
        assert late.figures["requested_bytes"] == 512 * MiB
    """)


def test_a_watch_begun_after_a_caught_error_names_the_holders(cuda):
    cuda("""
        import torch
        model = torch.nn.Linear(1, 1)
        model.weight = torch.nn.Parameter(torch.empty(64 * MiB, device="cuda"))
        outputs = [empty(200 * MiB) for _ in range(3)]
        assert fails(torch.cuda.OutOfMemoryError, empty, 2**40)
        (failure,) = (f for f in memviz.watch().summary().findings if f.pool)
        assert (failure.cause, failure.figures["requested_bytes"]) == ("full", None)
        assert "outputs 600.0 MiB, model 256.0 MiB" in failure.message
        assert "parameters 256.0 MiB" in failure.message
    """)


@pytest.mark.parametrize("detail", ["full", "counters"])
@pytest.mark.parametrize("leaks", [True, False])
def test_a_leak_is_found_in_a_run_that_outran_its_history(cuda, detail, leaks):
    cuda(f"""
        import torch
        from memviz.libraries.pytorch import recorder as pytorch_recorder
        pytorch_recorder.HISTORY_ENTRIES, kept = 20_000, []
        watch = memviz.watch(detail="{detail}")
        for step in range(400):
            churn(150, [], step % 3, most=22)
            kept[{"len(kept)" if leaks else 0}:] = [torch.empty(20_000, device="cuda")]
            if "{detail}" == "counters":
                watch.data.read()
        found = [(f.kind, f.site) for f in watch.summary().findings if f.pool == "pytorch"]
        site = "<string>:8" if "{detail}" == "full" else None
        assert found == [("leak", site)] * {leaks}, found
    """)


@pytest.mark.gpu
@pytest.mark.parametrize("keep", ["loss", "loss.item()"])
def test_a_loss_summed_with_its_graph_is_a_leak(keep):
    run_job(f"""
        watch = memviz.watch()
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU()).cuda()
        total = 0
        for step in range(40):
            loss = model(torch.randn(512, 512, device="cuda")).square().mean()
            total += {keep}
        found = [f for f in watch.summary().findings if f.pool]
        assert [(f.kind, f.site) for f in found] == [("leak", "<string>:7")] * {keep == "loss"}
        assert all("loss.item()" in f.message and f.figures["seconds_until_full"] for f in found)
    """)


@pytest.mark.gpu
def test_a_pinned_request_just_over_a_power_of_two_and_the_plan_cache():
    run_job("""
        import cupy
        def kinds():
            return [f.kind for f in watch.summary().findings if f.pool]
        watch = memviz.watch()
        cupy.cuda.alloc_pinned_memory(GiB)
        cupy.fft.fft(cupy.ones(2**20, "complex64"))
        assert kinds() == []
        watch = memviz.watch()
        kept = cupy.cuda.alloc_pinned_memory(int(1.1 * GiB))
        cupy.fft.fft(cupy.ones(10_000_019, "complex64"))
        assert sorted(kinds()) == ["plan_cache", "rounding_waste"], watch.summary()
        assert "rounds 1.1 GiB of requests up to 2.0 GiB" in repr(watch.summary())
        cupy.fft.config.get_plan_cache().clear()
        assert "plan_cache" not in kinds()
    """)


@pytest.mark.gpu
def test_what_else_fills_the_device_is_named():
    """It takes the whole GPU for moments, so run it with no other test."""
    run_job("""
        import subprocess, cupy, torch
        def failure(call, *args):
            watch = memviz.watch()
            assert fails((MemoryError, torch.cuda.OutOfMemoryError), call, *args)
            found = {f.kind: f for f in watch.summary().findings}
            assert (found["out_of_memory"].cause, found["out_of_memory"].capped) == ("full", False)
            return found["out_of_memory"].message, found.get("outside")
        most = int(torch.cuda.mem_get_info()[0] * 0.7)
        assert not memviz.watch().summary().findings

        cupy.empty(most, "uint8")
        message, outside = failure(empty, most)
        assert "the cache of cupy holds what this needs" in message and not outside, message
        cupy.get_default_memory_pool().free_all_blocks()
        empty(most)
        assert "Call torch.cuda.empty_cache()" in failure(cupy.empty, most, "uint8")[0]
        torch.cuda.empty_cache()

        unpooled = cupy.cuda.Memory(most)
        message, outside = failure(empty, most)
        assert "memory outside the pools fills" in message and outside.bytes > most, message
        del unpooled

        code = f"import cupy; kept = cupy.cuda.Memory({most}); print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
            other.stdout.readline()
            message, outside = failure(empty, most)
            other.kill()
        assert "other processes fill the device" in message and outside.bytes > most, message
    """)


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
    assert "By phase" in printed
    assert "modeling_gpt2.py" in printed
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
