"""Recordings of ordinary mistakes on a GPU. What is expected of each is what its reruns showed."""

import functools
import re

import pytest

import memviz
from memviz.model.units import parse_size
from tests.support.runs import DATA, snapshot
from tests.support.tools import MiB

JOBS = sorted(path.stem for path in (DATA / "jobs").glob("*.memviz"))
SETTINGS = "expandable|max_split|roundup|install\\(\\)"


@functools.cache
def run_of(name):
    return memviz.open(DATA / "jobs" / f"{name}.memviz")


@functools.cache
def findings_of(name):
    return run_of(name).summary().findings


def size_of(what, message):
    return parse_size(re.search(f"{what} ([\\d.]+ \\w+)", message)[1])


@pytest.mark.parametrize(
    ("name", "cause", "said", "refuted"),
    [
        ("validation_with_grad", "full", "a leak at job/loop.py:17.*no_grad", "batch"),
        ("optimizer_too_big", "full", 'optim="adafactor"', "batch|checkpoint"),
        ("batch_too_big", "full", "594.1 MiB of gradients.*lower per_device_train_batch", "pad"),
        ("evaluation_logits", "full", "eval_accumulation_steps", "pad inputs|train_batch"),
        (
            "lora_device_map",
            "full",
            "lower per_device_train_batch_size",
            "Or [^.]*checkpoint.*enough",
        ),
        ("large_vocabulary", "full", "logits.*lower per_device_train_batch_size", "checkpoint"),
        ("kv_cache", "full", "the KV cache had filled.*KV cache 2.5 GiB", "leak|no_grad|graph|pad"),
        ("cuda_graphs", "full", "CUDA graphs held 3.1 GiB.*reduce-overhead", "empty_cache"),
        ("foreach_adam", "full", "optimiser state 2.0 GiB.*foreach=False", "Adafactor"),
        ("cupy_fft_plans", "full", "FFT plans hold 118.4 MiB.*get_plan_cache", "batch"),
        ("lora_fragmented", "fragmentation", "expandable_segments:True", "pad|checkpoint"),
    ],
)
def test_a_failure_gets_its_cause_and_no_advice_that_a_rerun_refuted(name, cause, said, refuted):
    first, *_ = findings = findings_of(name)
    assert (first.kind, first.cause, first.capped) == ("out_of_memory", cause, True)
    assert re.search(said, first.message, re.DOTALL)
    assert "Held most by" in first.message
    assert ("parameters" in first.message) == (first.pool == "pytorch")
    everything = "\n".join(finding.message for finding in findings)
    assert not re.search(refuted, everything)
    assert cause == "fragmentation" or not re.search(SETTINGS, everything)
    assert ("leak" in [f.kind for f in findings]) == (name == "validation_with_grad")


@pytest.mark.parametrize(
    ("name", "kinds", "said"),
    [
        ("concatenation", ["out_of_memory", "leak"], "a leak at job/zoo.py:130.*concatenation"),
        ("checkpoint_on_gpu", ["out_of_memory"], "torch.load 1.5 GiB.*map_location"),
        ("new_streams", ["stream_caches"], "use fewer streams"),
        ("weights_too_big", ["out_of_memory"], "parameters 1022.1 MiB.*weights did not fit"),
        ("jax_leak", ["outside"], "jax.live_arrays"),
    ],
)
def test_other_ordinary_mistakes_are_named(name, kinds, said):
    assert [finding.kind for finding in findings_of(name)] == kinds
    assert re.search(said, findings_of(name)[0].message, re.DOTALL)


def test_weights_that_other_threads_loaded_are_parameters():
    message = findings_of("lora_device_map")[0].message
    assert size_of("parameters", message) == pytest.approx(305.9 * MiB, rel=0.001)


@pytest.mark.parametrize(
    ("name", "line", "per_step", "has_graph"),
    [
        # 2 MiB in each step, and in each of 20 validation batches for 60 steps.
        ("hook_keeps_outputs", "loop.py:22", 2 * MiB * 80 / 60, False),
        # Every twelfth step keeps 20 blocks of 2 MiB and its input of 1 MiB.
        ("losses_with_graph", "loop.py:26", 39.2 * MiB / 12, True),
        ("hooks_pile_up", "camhooks.py:7", None, False),
    ],
)
def test_one_cause_is_one_leak_and_a_graph_is_blamed_only_if_kept(name, line, per_step, has_graph):
    (leak,) = findings_of(name)
    assert (leak.kind, leak.site.rpartition("/")[2]) == ("leak", line)
    assert leak.figures["bytes_per_step"] == (per_step and pytest.approx(per_step, rel=0.03))
    assert ("graph" in leak.message) == has_graph
    assert ("hook" in leak.message.partition("Fix")[2]) == (not has_graph)
    assert "no_grad" not in leak.message


def test_a_recording_that_could_not_know_the_cap_does_not_say_when_the_pool_is_full():
    (leak,) = findings_of("hook_keeps_outputs")
    assert leak.figures["steps_until_full"] is leak.figures["seconds_until_full"] is None
    assert "each GiB of room lasts about 384 steps" in leak.message


@pytest.mark.parametrize(
    ("name", "kinds", "said", "unsaid"),
    [
        ("torch_fft_plans", ["outside"], "cufft_plan_cache[0].max_size = 16", "JAX|XLA|Tensor"),
        ("cupy_streams", ["stream_caches", "plan_cache"], "use fewer streams", "reuse"),
        ("healthy_generate", ["fragmentation"], "would reserve 826.0 MiB at most", "pad"),
        ("healthy_trainer", [], "", "."),
    ],
)
def test_a_job_that_finished_is_told_only_what_its_recording_supports(name, kinds, said, unsaid):
    everything = "".join(finding.message for finding in findings_of(name))
    assert [finding.kind for finding in findings_of(name)] == kinds
    assert said in everything
    assert not re.search(unsaid, everything)


@pytest.mark.parametrize(
    "name", [job for job in JOBS if job not in ("healthy_generate", "jax_leak")]
)
def test_the_what_if_advises_what_the_summary_does(name):
    result = run_of(name).what_if()
    advised = [f.message for f in findings_of(name) if re.search(SETTINGS, f.message)]
    if advised:
        assert all(result.advice.line.removeprefix("export ") in message for message in advised)
    elif any(finding.kind == "out_of_memory" for finding in findings_of(name)):
        assert result.advice is None
        assert result.verdict.endswith(findings_of(name)[0].message.rpartition("\n")[2])


@pytest.mark.parametrize("name", ["losses_with_graph", "cupy_fft_plans", "lora_fragmented"])
def test_an_older_recording_has_the_same_findings_once_saved_anew(name, tmp_path):
    run_of(name).save(tmp_path / "again.memviz")
    assert memviz.open(tmp_path / "again.memviz").summary().findings == findings_of(name)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("hook_keeps_outputs", ["leak"]), ("losses_with_graph", ["leak"]), ("healthy_trainer", [])],
)
def test_an_older_recording_too_long_to_replay_is_judged_by_its_floors(name, kinds, monkeypatch):
    monkeypatch.setattr("memviz.formats.recording.migration.MOST_EVENTS_REPLAYED", 0)
    findings = memviz.open(DATA / "jobs" / f"{name}.memviz").summary().findings
    assert [(f.kind, f.site) for f in findings] == [(k, findings_of(name)[0].site) for k in kinds]


def test_findings_come_first_and_a_pool_of_next_to_nothing_takes_no_row():
    summary = run_of("batch_too_big").summary()
    assert repr(summary).startswith("Findings\n1. out of memory")
    assert "pytorch-pinned" in [pool.name for pool in summary.pools]
    assert "pytorch-pinned" not in repr(summary) + summary._repr_html_()
    assert "cupy-pinned" in repr(run_of("cupy_streams").summary())


@pytest.mark.parametrize("cap_mib", range(760, 1400, 40))
def test_a_setting_is_advised_only_where_the_whole_job_then_fits(cap_mib):
    run = memviz.open(snapshot("steady"))

    def replay(allocator):
        return run.what_if(allocator, capacity_bytes=cap_mib * MiB).candidates[0]

    if not (failed := replay("pytorch")).fits:
        (failure,) = failed.open().summary().findings
        assert failure.cause == "full" or replay("pytorch:expandable_segments:True").fits
        assert failure.cause == "fragmentation" or not re.search(SETTINGS, failure.message)
