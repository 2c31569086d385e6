"""What `memviz run -o` leaves on disk."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, environment, script
from tests.support.tools import MiB, figures, wait_for

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow

RUN = [*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz"]

HOLD = """
    import memviz, sys
    pool = memviz.DirectAllocator(memviz.HostDevice(), name="held")
    block = pool.allocate(int(sys.argv[1]))
    print(flush=True)
    sys.stdin.read()
"""


def start(folder, *arguments, **more):
    """Returns once the script has printed a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    job = subprocess.Popen([*RUN, *arguments], cwd=folder, env=environment(**more), **pipes)
    assert job.stdout.readline(), job.stderr.read()
    return job


def held(folder):
    """The bytes that each recording in a folder says were held, by its name."""
    summaries = {path.name: memviz.open(path).summary() for path in folder.glob("*.memviz")}
    assert not any(summary.cut_short for summary in summaries.values())
    return {
        re.sub(r"pid\d+", "pid", name): sum(
            p.requested_bytes for p in summary.pools if p.name == "held"
        )
        for name, summary in summaries.items()
    }


@pytest.mark.parametrize("how", ["work()", "threading.Thread(target=work).start()"])
def test_after_kill_9_at_most_the_last_second_is_missing(tmp_path, how):
    """The loop lets go of the GIL so often and so briefly that it would starve a plain thread."""
    name = script(tmp_path, f"""
        import memviz, numpy as np, threading, time
        pool = memviz.DirectAllocator(memviz.HostDevice(), name="held")
        print(flush=True)
        def work():
            while True:
                pool.allocate(1000)
                print(time.monotonic(), flush=True)
                for _ in range(3000):
                    np.empty(10)
        {how}
    """)  # fmt: skip
    job = start(tmp_path, name)
    time.sleep(2.5)
    killed = time.monotonic()
    job.kill()
    times = list(map(float, job.communicate()[0].split()))
    recording = memviz.open(tmp_path / "run.memviz")
    pool = figures(recording, "held")
    assert 0 < sum(at < killed - 1 for at in times) <= pool.allocations <= len(times) + 1
    assert pool.requested_bytes == 1000 * pool.allocations
    assert recording.summary().sites[0].code == "pool.allocate(1000)"
    assert re.search(r"cut short.* at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", str(recording.summary()))


def test_the_last_events_are_written_also_if_no_more_come(tmp_path):
    name = script(tmp_path, """
        import memviz, os, time
        def spin(seconds):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                os.access("", 0), sum(range(50_000))
        spin(0.5)
        pool = memviz.DirectAllocator(memviz.HostDevice(), name="held")
        pool.allocate(1000)
        spin(1)
        os.kill(os.getpid(), 9)
    """)  # fmt: skip
    call([*RUN, name], tmp_path)
    assert figures(memviz.open(tmp_path / "run.memviz"), "held").requested_bytes == 1000


def test_a_full_disk_stops_the_recording_with_one_warning_and_not_the_job(tmp_path):
    name = script(tmp_path, """
        import numpy as np, resource, time
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        for _ in range(4):
            for size in range(20_000):
                np.empty(size)
            time.sleep(0.3)
        print("done")
    """)  # fmt: skip
    ours = call([*RUN, name], tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr.count("warning")) == (0, "done\n", 1)
    assert "File too large. The job goes on" in ours.stderr
    assert re.search(r"job.py:5 .* 80,000", ours.stderr)
    assert memviz.open(tmp_path / "run.memviz").summary().cut_short


def test_it_stays_under_its_cap(tmp_path):
    name = script(tmp_path, """
        import numpy as np
        np.empty(2**24, "uint8")
        for size in range(300_000):
            np.empty(size % 1000)
    """)  # fmt: skip
    assert call([*RUN, "--max-size", "200KiB", name], tmp_path).returncode == 0
    assert (tmp_path / "run.memviz").stat().st_size <= 200 * 1024
    recording = memviz.open(tmp_path / "run.memviz")
    pool = figures(recording, "numpy")
    assert (pool.allocations, pool.peak_in_use_bytes) == (300_001, 16 * MiB)
    with pytest.warns(UserWarning, match="of the run's 600,002 events"):
        assert recording.to_pandas().requested_bytes.iloc[-1] == 999 * 8


def test_a_file_is_replaced_only_when_asked(tmp_path):
    name = script(tmp_path, HOLD)
    call([*RUN, name, 1], tmp_path)
    again = call([*RUN, name, 2], tmp_path)
    assert (again.returncode, again.stdout, again.stderr.count("\n")) == (2, "", 1)
    assert "--overwrite" in again.stderr
    assert held(tmp_path) == {"run.memviz": 1}
    call([*RUN, "--overwrite", name, 3], tmp_path)
    call([*RUN, name, 4], tmp_path, TORCHELASTIC_RESTART_COUNT="1")
    assert held(tmp_path) == {"run.memviz": 3, "run.pid.memviz": 4}


def test_a_killed_jobs_file_is_kept_too(tmp_path):
    job = start(tmp_path, name := script(tmp_path, HOLD), "1")
    job.kill()
    job.communicate()
    assert call([*RUN, name, 2], tmp_path).returncode == 2


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_processes_given_one_name_each_get_a_file(tmp_path, options):
    name = script(tmp_path, HOLD)
    ranks = [
        {},
        {},
        {"RANK": "0", "WORLD_SIZE": "2"},
        {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
    ]
    jobs = [start(tmp_path, *options, name, str(n), **rank) for n, rank in enumerate(ranks, 1)]
    for job in jobs:
        job.communicate()
    names = ["run.memviz", "run.pid.memviz", "run.rank0.memviz", "run.rank1.memviz"]
    assert held(tmp_path) == dict(zip(names, range(1, 5), strict=True))


WORKERS = PROGRAMS / "two_workers.py"


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
@pytest.mark.parametrize("gpu", ["", "faked", pytest.param("real", marks=pytest.mark.gpu)])
def test_a_worker_gets_a_file_of_its_own_once_it_uses_a_pool(tmp_path, method, gpu, request):
    if gpu == "faked":
        request.getfixturevalue("driver")
    ours = call([*RUN, script(tmp_path, WORKERS), method, gpu], tmp_path)
    assert ours.returncode == 0, ours.stderr
    assert held(tmp_path) == {"run.memviz": 1, "run.pid.memviz": 2}
    assert len(list(tmp_path.glob("*.memviz"))) == 2
    assert ours.stderr.count("memviz: summary of") == 1 + bool(gpu)
    assert "worker processes are not in" in memviz.open(tmp_path / "run.memviz").summary().notes[0]
    assert "Other processes recorded to run.pid" in ours.stderr


def test_the_job_is_watched_before_during_and_after_a_scripts_own_watch(tmp_path):
    name = script(tmp_path, """
        import memviz, numpy as np
        np.empty(2**23, "uint8")
        with memviz.watch("numpy") as watch:
            kept = np.empty(1000, "uint8")
        np.empty(5000, "uint8")
        print(watch.summary().notes, watch.summary().pools[0].peak_in_use_bytes)
        np.empty(2**60, "uint8")
    """)  # fmt: skip
    ours = call([*RUN, "--metrics-port", "0", name], tmp_path)
    recording = memviz.open(tmp_path / "run.memviz")
    (pool,) = recording.summary().pools
    assert (pool.peak_in_use_bytes, pool.allocations, pool.failures) == (2**23, 3, 1)
    assert list(recording.to_pandas().requested_bytes) == [2**23, 2**23, 1000, 5000, 5000, 2**60]
    assert (ours.stdout, recording.summary().notes) == ("() 1000\n", ())
    assert (ours.stderr.count("memviz: out of memory"), ours.stderr.count("serving")) == (1, 1)


def test_a_script_that_execs_itself_is_still_the_jobs_own_process(tmp_path):
    name = script(tmp_path, """
        import os, sys
        if len(sys.argv) == 1:
            os.execv(sys.executable, [sys.executable, __file__, "again"])
    """)  # fmt: skip
    assert re.search(
        r"For more: memviz summary run.pid\d+.memviz", call([*RUN, name], tmp_path).stderr
    )


def test_a_signal_handler_may_exit_while_the_recording_is_being_finished(tmp_path):
    name = script(tmp_path, PROGRAMS / "exit_in_a_handler.py")
    ours = call([*RUN, name], tmp_path)
    assert (ours.returncode, ours.stderr) == (7, "")


def test_a_script_that_closes_every_descriptor_keeps_its_own_files_clean(tmp_path):
    name = script(tmp_path, """
        import os, numpy as np
        os.closerange(3, 100)
        files = [open(f"mine{n}", "w") for n in range(5)]
        np.empty(10)
    """)  # fmt: skip
    assert "The program closed the file" in call([*RUN, name], tmp_path).stderr
    assert [path.stat().st_size for path in tmp_path.glob("mine*")] == [0] * 5


def test_an_idle_job_shows_that_it_is_alive(tmp_path):
    job = start(tmp_path, script(tmp_path, HOLD), "1")
    wait_for(lambda: memviz.open(tmp_path / "run.memviz").summary().duration_ns > 2e9)
    job.communicate()
    assert sorted(os.listdir(tmp_path)) == ["job.py", "run.memviz"]


@pytest.mark.gpu
def test_a_cupy_job_that_runs_out_of_memory_is_recorded_exactly(tmp_path):
    name = script(tmp_path, """
        import cupy, os, time
        pool = cupy.get_default_memory_pool()
        pool.set_limit(2**28)
        kept = [cupy.fft.fft(cupy.ones(2**n)) for n in range(10, 20)]
        try:
            cupy.empty(2**28, "uint8")
        except MemoryError:
            print(pool.used_bytes(), pool.total_bytes(), flush=True)
        time.sleep(1)
        os.kill(os.getpid(), 9)
    """)  # fmt: skip
    ours = call([*MEMVIZ, "run", "-o", "run.memviz", name], tmp_path)
    assert re.search(r"for 256.0 MiB failed at .*job.py:6 \(cupy on cuda:0", ours.stderr)
    (pool,) = memviz.open(tmp_path / "run.memviz").summary().pools
    assert (
        f"{pool.in_use_bytes} {pool.reserved_bytes} {pool.failures}" == f"{ours.stdout.strip()} 1"
    )
