"""PyTorch's real allocator, live. The truth is `torch.cuda.memory_stats()`."""

import json
from pathlib import Path

import pytest

import memviz
from tests.support.live import MiB, pool_of, sites_of
from tests.support.runs import MEMVIZ, call, line_in, script

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_each_figure_is_pytorchs_own_after_every_step(cuda, detail):
    cuda(PROGRAMS / "pytorch_each_figure.py", detail)


def test_blocks_have_their_lines_and_buckets_add_up(cuda):
    cuda(PROGRAMS / "pytorch_lines_and_buckets.py")


def test_a_fast_job_that_nobody_reads_loses_nothing(cuda, tmp_path):
    cuda(PROGRAMS / "pytorch_fast_job.py", str(tmp_path / "run.memviz"))


@pytest.mark.parametrize("detail", ["full", "untracked"])
def test_peaks_survive_resets_and_are_never_reset(cuda, detail):
    cuda(PROGRAMS / "pytorch_peak_resets.py", detail)


@pytest.mark.parametrize("detail", ["full", "untracked"])
def test_a_caught_error_is_recorded_with_the_state_at_that_moment(cuda, detail):
    cuda(PROGRAMS / "pytorch_caught_error.py", detail)


@pytest.mark.parametrize("detail", ["full", "untracked"])
def test_the_users_own_recorder_keeps_working(cuda, detail):
    cuda(PROGRAMS / "pytorch_own_recorder.py", detail)


def test_readings_beside_allocating_threads_count_nothing_twice(cuda):
    cuda(PROGRAMS / "pytorch_threads.py")


def test_watching_starts_no_cuda_and_a_forked_child_can(cuda):
    cuda(PROGRAMS / "pytorch_starts_no_cuda.py")


@pytest.mark.parametrize("why", ["stripped", "misread"])
def test_a_build_that_cannot_be_tracked_has_its_counters_its_lines_and_one_warning(cuda, why):
    cuda(PROGRAMS / "pytorch_untracked.py", why)


@pytest.mark.parametrize("name", ["_cuda_memorySnapshot", "_cuda_attach_out_of_memory_observer"])
def test_a_missing_private_call_costs_its_detail_and_one_warning(cuda, name):
    cuda(PROGRAMS / "pytorch_missing_call.py", name)


def test_pinned_memory_is_shown_as_far_as_pytorch_knows_it(cuda):
    cuda(PROGRAMS / "pytorch_pinned.py")


def test_each_device_is_matched_to_its_gpu_by_uuid(faked):
    faked(PROGRAMS / "pytorch_two_devices.py", CUDA_VISIBLE_DEVICES="1,0")


def test_where_nvml_does_not_name_the_process_its_share_is_unknown(faked):
    faked(PROGRAMS / "pytorch_unnamed_process.py", FAKE_PID="4000000")


JOB = PROGRAMS / "pytorch_failing_job.py"


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_recorded_job_has_its_failure_its_totals_and_its_gpu(cuda, tmp_path, ending):
    output = tmp_path / "run.memviz"
    command = [*MEMVIZ, "run", "-o", str(output), str(tmp_path / script(tmp_path, JOB)), ending]
    told = cuda("import subprocess; subprocess.run(sys.argv[1:])", *command).stderr
    assert "a request for 4.0 TiB failed at" in told
    assert "outside the pools" in told.partition("summary of")[0]
    summary = memviz.open(output).summary()
    (pool,) = (pool for pool in summary.pools if pool.name == "pytorch")
    assert (pool.in_use_bytes, pool.allocations, pool.failures) == (36 * 2**20, 150_009, 1)
    assert summary.sites[0].site.endswith(f"job.py:{line_in(JOB, 'kept = ')}")
    assert summary.cut_short == (ending == "kill")
    printed = json.loads(call([*MEMVIZ, "summary", "--json", output], tmp_path).stdout)
    (gpu,) = (device for device in printed["devices"] if device["uuid"])
    assert gpu["outside_bytes"] == gpu["process_bytes"] - pool.reserved_bytes > 0


def test_a_killed_job_has_each_block_of_a_second_before(cuda, tmp_path):
    job = """
        import os, time, torch
        old = torch.empty(2**20, device="cuda")
        young = torch.empty(2**22, device="cuda")
        del young
        torch.empty(2**26, device="cuda")
        small = torch.empty(2**18, device="cuda")
        time.sleep(1)
        os.kill(os.getpid(), 9)
    """
    output = tmp_path / "run.memviz"
    command = [*MEMVIZ, "run", "--watch", "pytorch", "-o", output, tmp_path / script(tmp_path, job)]
    cuda("import subprocess; subprocess.run(sys.argv[1:])", *command)
    recording = memviz.open(output)
    pool, sites = pool_of(recording), sites_of(recording)
    assert (pool.in_use_bytes, pool.peak_in_use_bytes, pool.allocations) == (5 * MiB, 260 * MiB, 4)
    assert sorted(site.in_use_bytes for site in sites.values()) == [0, 0, MiB, 4 * MiB]
    levels = recording.to_pandas().query("pool == 'pytorch'").pool_in_use_bytes
    assert (levels.iloc[0], levels.max(), levels.iloc[-1]) == (0, 260 * MiB, 5 * MiB)


def test_forked_workers_are_silent_and_a_scripts_watch_leaves_the_jobs_peak(cuda, tmp_path):
    job = """
        import memviz, torch
        torch.empty(2**27, device="cuda")
        list(torch.utils.data.DataLoader(range(8), num_workers=2))
        with memviz.watch(detail="counters"):
            torch.empty(2**25, device="cuda")
            list(torch.utils.data.DataLoader(range(8), num_workers=2))
        kept = torch.empty(100, device="cuda")
    """
    output = tmp_path / "run.memviz"
    command = [*MEMVIZ, "run", "--watch", "pytorch", "-o", output, tmp_path / script(tmp_path, job)]
    told = cuda("import subprocess; subprocess.run(sys.argv[1:], check=True)", *command).stderr
    assert told.count("summary of process") == len(list(tmp_path.glob("*.memviz"))) == 1
    pool = pool_of(memviz.open(output))
    assert (pool.allocations, pool.peak_in_use_bytes, pool.lower_bounds) == (3, 2**29, ())


def test_a_ledger_that_has_missed_entries_is_mended_and_replays_alike(cuda):
    cuda(PROGRAMS / "pytorch_random_steps.py")
