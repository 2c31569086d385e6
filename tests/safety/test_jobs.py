"""What a job may do under a watch. Each runs in a process of its own, to show a hang or a crash."""

import sys
import textwrap

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script
from tests.support.tools import needs, run_job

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
    run_job("""
        import faulthandler, os, numpy as np
        watch = memviz.watch("numpy")
        server, device = watch.serve_metrics(port=0), memviz.HostDevice()
        pools = [memviz.BucketPool(device, name="a"), memviz.ArenaPool(device, name="b")]
        made, done = [0, 0], threading.Event()

        def allocate(index):
            while not done.is_set():
                np.zeros(5000) + 1
                pools[index].free(pools[index].allocate(1 + made[index] % 5000))
                made[index] += 1
                if made[index] % 50 == 0:
                    pools[index].release_cached()

        def read():
            while not done.is_set():
                watch.summary(), scrape(server)

        def be_a_child():
            before = [pool_of(watch, name, "host") for name in ("a", "b", "numpy")]
            kept = [pool.allocate(1024) for pool in pools], np.empty(1024, "uint8")
            for old in before:
                new = pool_of(watch, old.name, "host")
                assert new.requested_bytes - old.requested_bytes == 1024
            watch.stop()
            os._exit(42)

        warnings.simplefilter("ignore", DeprecationWarning)
        threads = [threading.Thread(target=allocate, args=(n,), daemon=True) for n in (0, 1)]
        threads.append(threading.Thread(target=read, daemon=True))
        for thread in threads:
            thread.start()
        for _ in range(30):
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(15, exit=True)
                be_a_child()
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
        done.set()
        for thread in threads:
            thread.join()
        for name, count in zip("ab", made):
            pool = pool_of(watch, name, "host")
            assert (pool.allocations, pool.in_use_bytes) == (count, 0) and count
        assert scrape(server, pool="a")["allocations"] == made[0]
    """)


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


INTERRUPTED = """
    import gc, random, signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Python itself drops an error that is raised in a finaliser
    watch, chance, kept = memviz.watch(xp.__name__), random.Random(0), [None] * 20
    def allocate():
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 3e-4))
        for n in range(10**7):
            kept[n % 20] = xp.empty(512 * chance.randrange(1, 4000), "uint8")
            if n % 10 == 0:
                flush()
    for _ in range(2000):
        try:
            allocate()
            raise AssertionError("the interrupt was lost")
        except KeyboardInterrupt:
            pass
    pool = pool_of(watch, xp.__name__, where)
    kept = [array for array in kept if array is not None]
    assert pool.in_use_bytes == sum(array.nbytes for array in kept)
    assert pool.allocations - pool.frees == len(kept)
    sites = sites_of(watch, pool.name).values()
    assert sum(site.in_use_bytes for site in sites) == pool.in_use_bytes
"""


def test_ctrl_c_in_the_middle_of_numpys_allocations_loses_no_count():
    run_job("import numpy as xp; where, flush = 'host', int" + textwrap.dedent(INTERRUPTED))


@pytest.mark.gpu
def test_ctrl_c_in_the_middle_of_cupys_allocations_loses_no_count():
    start = "import cupy as xp; xp.empty(1); own = xp.get_default_memory_pool()\n"
    start += "where, flush = 'cuda:0', own.free_all_blocks"
    end = "assert (pool.in_use_bytes, pool.reserved_bytes) == (own.used_bytes(), own.total_bytes())"
    run_job(start + textwrap.dedent(INTERRUPTED) + end)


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
    run_job(f"""
        import gc, psutil, {library} as xp
        def holdings():
            gc.collect()
            time.sleep(0.5)
            process = psutil.Process()
            return process.num_threads(), process.num_fds(), len(gc.get_objects())

        pool = memviz.BucketPool(memviz.HostDevice(), name="own")
        where = "host" if "{library}" == "numpy" else "cuda:0"
        for n in range(1020):
            if n == 20:
                before = holdings()
            with memviz.watch("{library}") as watch:
                if n % 10 == 0:
                    scrape(watch.serve_metrics(port=0))
                kept = xp.empty(512 * (n + 1), "uint8")  # it dies under the next watch
                pool.free(pool.allocate(100))
            told = pool_of(watch, "{library}", where)
            assert (told.allocations, told.in_use_bytes) == (1, kept.nbytes), (n, told)
            assert pool_of(watch, "own", "host").allocations == 1
        threads, files, objects = (now - then for now, then in zip(holdings(), before))
        assert threads <= 0 and files <= 0 and objects < 500, (threads, files, objects)
    """)


def test_a_scraper_that_never_reads_holds_up_neither_the_job_nor_its_end():
    run_job("""
        import socket, numpy as np
        watch = memviz.watch("numpy")
        pools = [memviz.BucketPool(memviz.HostDevice(), name="x" * 200) for _ in range(200)]
        server, hung = watch.serve_metrics(port=0), socket.socket()
        hung.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        hung.connect(("127.0.0.1", server.port))
        hung.sendall(b"GET /metrics HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
        assert hung.recv(1) == b"H"
        kept = [np.empty(100) for _ in range(10_000)]
        assert scrape(server, pool="numpy")["in_use_bytes"] == 8_000_000
        watch.stop()
        assert pool_of(watch, "numpy", "host").allocations == 10_000
    """)
