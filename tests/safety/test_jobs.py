"""What a job may do under a watch. Each runs in a process of its own, to show a hang or a crash."""

import sys
from pathlib import Path

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script
from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow

WATCHED = [*MEMVIZ, "run", "--watch", "numpy", "--metrics-port", "0", "-o", "run.memviz"]


def with_and_without(folder, code, *arguments):
    """Asserts that the job's output and status are its own. Gives its recording."""
    job = script(folder, code)
    plain = call([sys.executable, job, *arguments], folder)
    watched = call([*WATCHED, job, *arguments], folder)
    assert plain.stdout, plain.stderr
    assert (watched.returncode, watched.stdout) == (plain.returncode, plain.stdout), watched.stderr
    assert "Traceback" not in watched.stderr
    recording = memviz.open(folder / "run.memviz")
    assert not recording.summary().cut_short
    return recording


def held_by(recording, line):
    (site,) = (s for s in recording.summary().sites if s.site.endswith(f"job.py:{line}"))
    return site


def test_children_forked_while_threads_allocate_go_on_counting():
    run_job(PROGRAMS / "forks_beside_threads.py")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_gives_the_same_result(tmp_path, method):
    job = """
        import multiprocessing, sys, numpy as np
        def work(n):
            return np.full(1000, n, "int64")
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(2, maxtasksperchild=4) as pool:
                results = pool.map(work, range(12), 1)
            kept = np.stack(results)
            print(kept.sum())
    """
    assert held_by(with_and_without(tmp_path, job, method), 7).in_use_bytes == 12 * 8000


def test_a_data_loaders_workers_give_the_same_batches(tmp_path):
    needs("torch")
    job = """
        import numpy as np, torch
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 64
            def __getitem__(self, n): return np.arange(1000) * n
        loader = torch.utils.data.DataLoader(
            Rows(), batch_size=8, num_workers=2, multiprocessing_context="fork")
        kept = []
        for batch in [*loader, *loader]:
            kept.append(batch.numpy().copy())
        print([int(batch.sum()) for batch in kept])
    """
    assert held_by(with_and_without(tmp_path, job), 9).in_use_bytes == 2 * 64 * 8000


INTERRUPTED = PROGRAMS / "interrupted.py"


def test_ctrl_c_in_the_middle_of_numpys_allocations_loses_no_count():
    run_job(INTERRUPTED, "numpy")


@pytest.mark.gpu
def test_ctrl_c_in_the_middle_of_cupys_allocations_loses_no_count():
    run_job(INTERRUPTED, "cupy")


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("ending", ["pass", "sys.exit(7)"])
def test_exit_with_live_arrays_a_server_and_busy_threads_is_quiet(tmp_path, library, ending):
    job = f"""
        import socket, sys, threading, time, memviz, {library} as xp
        watch = memviz.watch("{library}")
        server, widget = watch.serve_metrics(port=0), watch.widget()
        silent = socket.create_connection(("127.0.0.1", server.port))
        cycle = [xp.ones(1000), memviz.SyncedMemory(4096), memviz.ArenaPool()]
        cycle += [cycle, cycle[1].mutable_gpu_data(), cycle[2].allocate(100)]
        memviz.BucketPool().install()
        installed = xp.ones(1000)
        def forever(work):
            while True:
                work()
        from tests.support.live import scrape
        import numpy
        for work in (lambda: numpy.zeros(5000) + 1, lambda: scrape(server)):
            threading.Thread(target=forever, args=(work,), daemon=True).start()
        time.sleep(0.3)
        print(installed.sum())
        {ending}
    """
    result = call([sys.executable, script(tmp_path, job)], tmp_path)
    status = 0 if ending == "pass" else 7
    assert (result.returncode, result.stdout, result.stderr) == (status, "1000.0\n", "")


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_thousand_watches_leave_nothing_behind(library):
    run_job(PROGRAMS / "thousand_watches.py", library)


def test_a_scraper_that_never_reads_holds_up_neither_the_job_nor_its_end():
    run_job(PROGRAMS / "hung_scraper.py")
