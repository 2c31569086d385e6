"""PyTorch's real allocator, live. The truth is `torch.cuda.memory_stats()`."""

import json

import pytest

import memviz
from tests.support.live import MiB, pool_of, sites_of
from tests.support.runs import MEMVIZ, call, script

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("detail", ["full", "counters"])
@pytest.mark.smoke
def test_each_figure_is_pytorchs_own_after_every_step(cuda, detail):
    cuda(f"""
        watch = memviz.watch(detail="{detail}")
        import torch
        live, streams = [], [torch.cuda.Stream(), torch.cuda.current_stream()]
        for step in range(30):
            with torch.cuda.stream(streams[step % 2]):
                churn(40, live, step)
            live.pop().record_stream(streams[step % 3 % 2])
            if step % 7 == 6:
                torch.cuda.empty_cache()
            pool = agree(watch)
        assert (pool.gaps, pool.lower_bounds, pool.estimates) == (0, (), ())
        assert pool.hits == pool.allocations - pool.misses
        if "{detail}" == "full":
            assert pool.flushes and not pool.unattributed_bytes
            events = watch.to_pandas().query("pool == 'pytorch'")
            assert (events.kind == "allocate").sum() == 1200
            assert events.time_ns.is_monotonic_increasing and events.thread.isna().all()
        else:
            assert pool.flushes is None and not torch._C._cuda_isHistoryEnabled()
    """)


def test_blocks_have_their_lines_and_buckets_add_up_without_a_pull(cuda):
    cuda("""
        import torch
        earlier = torch.empty(MiB, device="cuda")
        watch = memviz.watch("torch")
        server = watch.serve_metrics(port=0) if watch.summary() else None
        a, line = torch.empty(1000, device="cuda"), here()
        b = [torch.empty(3 * MiB, dtype=torch.uint8, device="cuda") for _ in range(4)]
        metrics, true = scrape(server, pool="pytorch"), stats_as_ours()
        assert metrics["in_use_bytes"] == metrics["bucket_in_use_bytes"] == true["in_use_bytes"]
        assert metrics["cached_bytes"] == metrics["bucket_cached_bytes"]
        assert metrics["allocations"] == 5
        sites = sites_of(watch)
        assert (sites[line].in_use_bytes, sites[line].allocations) == (4096, 1)
        assert sites["(before the watch)"].in_use_bytes == pool_of(watch).before_watch_bytes
        assert pool_of(watch).before_watch_bytes == 4 * MiB
        watch.stop()
        assert not torch._C._cuda_isHistoryEnabled()
        assert sites_of(memviz.watch())[line].in_use_bytes == 4096
    """)


def test_a_history_that_wraps_leaves_a_marked_gap_and_whole_figures(cuda, tmp_path):
    cuda(
        """
        watch = memviz.watch()
        import torch
        kept, line = torch.empty(MiB, device="cuda"), here()
        agree(watch)
        torch.empty(100 * MiB, device="cuda")
        made_in_the_gap, other = torch.empty(2 * MiB, device="cuda"), here()
        churn(40_000, live := [], most=21)
        pool, sites = agree(watch), sites_of(watch)
        assert pool.gaps == 1 and pool.lower_bounds == ("flushes",) and not pool.unattributed_bytes
        assert (sites[line].at_peak_bytes, sites[other].in_use_bytes) == (4 * MiB, 8 * MiB)
        assert sites["(unattributed)"].at_peak_bytes == 400 * MiB
        assert "its history has a gap" in repr(watch.summary())
        churn(100, live)
        assert agree(watch).gaps == 1
        events = watch.to_pandas().query("pool == 'pytorch'")
        assert events.time_ns.is_monotonic_increasing and "gap" in set(events.kind)
        assert events.pool_in_use_bytes.iloc[0] == 0 <= events.pool_in_use_bytes.min()
        watch.stop()
        watch.save(sys.argv[1])
        assert memviz.open(sys.argv[1]).summary().to_dict() == watch.summary().to_dict()
        """,
        str(tmp_path / "run.memviz"),
    )


def test_who_held_the_peak_is_pulled_before_the_history_loses_it(cuda):
    cuda("""
        watch = memviz.watch()
        import torch
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        for step in range(40):
            if step == 2:
                line = torch.empty(100 * MiB, device="cuda") is None or here()
            churn(2000, [], most=12)
            optimizer.step()
            time.sleep(0.02)
        assert agree(watch).gaps and sites_of(watch)[line].at_peak_bytes == 400 * MiB
    """)


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_peaks_survive_resets_and_are_never_reset(cuda, detail):
    cuda(f"""
        import torch
        empty(500 * MiB)
        watch = memviz.watch(detail="{detail}")
        empty(64 * MiB)
        hidden = pool_of(watch)
        assert torch.cuda.max_memory_allocated() == 500 * MiB
        if "{detail}" == "full":
            assert (hidden.peak_in_use_bytes, hidden.lower_bounds) == (64 * MiB, ())
        else:
            assert hidden.peak_in_use_bytes == 0 and "peak_in_use_bytes" in hidden.lower_bounds
        for size in (32, 128, 16):
            torch.cuda.reset_peak_memory_stats()
            empty(size * MiB)
            torch.cuda.reset_accumulated_memory_stats()
        pool = pool_of(watch)
        assert (pool.peak_in_use_bytes, pool.allocations, pool.frees) == (128 * MiB, 4, 4)
        assert pool.lower_bounds == () and torch.cuda.max_memory_allocated() == 16 * MiB
    """)


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_a_caught_error_is_recorded_with_the_state_at_that_moment(cuda, detail):
    cuda(f"""
        watch = memviz.watch(detail="{detail}")
        import torch
        held = empty(64 * MiB)
        empty(32 * MiB)
        try:
            torch.empty(2**40, dtype=torch.uint8, device="cuda")
        except torch.cuda.OutOfMemoryError:
            del held
        churn(40_000, [], most=12)
        pool = agree(watch)
        what = "was for 1.0 TiB at <string>:7"
        if "{detail}" == "counters":
            what = "needed a segment of 1.0 TiB"
        assert f"It {{what}}, with 64.0 MiB in use of 64.0 MiB" in pool.notes[0]
        assert (pool.failures, pool.retries) == (1, 1)
        assert (watch.to_pandas().kind == "failure").sum() == 1
    """)


def test_the_users_own_recorder_keeps_working(cuda):
    cuda("""
        watch = memviz.watch()
        import torch
        memory = torch.cuda.memory
        def theirs():
            trace = memory._snapshot()["device_traces"][0]
            return [entry["size"] for entry in trace if entry["action"] == "alloc"]
        ours = empty(111)
        memory._record_memory_history(stacks="python")
        for size in (1000, 2000, 2000, 2000):
            empty(size)
            agree(watch)
        assert theirs() == [1000, 2000, 2000, 2000]
        memory._record_memory_history(None)
        later, line = torch.empty(1000, device="cuda"), here()
        assert agree(watch).gaps == 0 and line in sites_of(watch)
        assert fails(Exception, memory._record_memory_history, "nonsense")
        memory._record_memory_history(stacks="python", max_entries=30)
        churn(5, live := [])
        assert agree(watch).gaps == 0
        churn(100, live)
        assert agree(watch).gaps == 1
        watch.stop()
        second = memviz.watch()
        empty(777)
        assert pool_of(second).allocations == 1
        second.stop()
        assert theirs()[-1] == 777 and len(theirs()) > 1
    """)


def test_pulls_beside_allocating_threads_count_nothing_twice(cuda):
    cuda("""
        watch = memviz.watch()
        import torch
        threads = [threading.Thread(target=churn, args=(8000, [], n, 22)) for n in range(3)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            watch.summary()
        pool = agree(watch)
        events = (watch.to_pandas().query("pool == 'pytorch'").kind == "allocate").sum()
        assert pool.allocations == 24_000
        assert 12_000 < events < 24_000 if pool.gaps else events == 24_000, (events, pool.gaps)
    """)


def test_watching_starts_no_cuda_and_a_forked_child_can(cuda):
    cuda("""
        import ctypes, torch
        watch = memviz.watch(detail="full")
        scrape(watch.serve_metrics(port=0))
        assert not [device for device in watch.summary().devices if device.device != "host"]
        assert not torch.cuda.is_initialized()
        assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3
        assert FAKED or nvml_says() is None
        def in_a_child(check):
            if not (child := os.fork()):
                try:
                    os._exit(0 if check() else 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
        in_a_child(lambda: empty(100) is not None and agree(watch).allocations == 1)
        kept = empty(100)
        in_a_child(lambda: watch.summary() and not watch.stop())
        assert agree(watch).allocations == 1
    """)


def test_a_job_that_only_serves_metrics_runs_no_recorder(cuda):
    cuda("""
        import torch
        for options, records in [({}, False), ({"detail": "full"}, True), ({}, False)]:
            watch = memviz.watch(**options)
            server = watch.serve_metrics(port=0)
            kept = empty(1000)
            assert torch._C._cuda_isHistoryEnabled() == records
            metrics = scrape(server, pool="pytorch")
            assert (metrics["requested_bytes"], metrics["allocations"]) == (1000, 1)
            assert ('ask for detail="full"' in repr(watch.summary())) != records
    """)


@pytest.mark.parametrize(
    "name",
    ["_cuda_memorySnapshot", "_cuda_attach_out_of_memory_observer", "_cuda_isHistoryEnabled"],
)
def test_a_missing_private_call_costs_its_detail_and_one_warning(cuda, name):
    cuda(f"""
        import torch
        del torch._C.{name}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                watch = memviz.watch()
                kept = empty(1000)
                assert fails(torch.cuda.OutOfMemoryError, empty, 2**40)
                frame_of(watch)
                assert (pool_of(watch).in_use_bytes, pool_of(watch).failures) == (1024, 1)
        told = [str(w.message) for w in caught if "memviz" in str(w.message)]
        (told,) = [text for text in told if "host_memory_stats" not in text]
        assert "has no torch._C.{name}, so" in told and told[8:] in watch.summary().notes
    """)


def test_pinned_memory_is_shown_as_far_as_pytorch_knows_it(cuda):
    cuda("""
        import torch
        watch = memviz.watch()
        torch.cuda.init()
        kept = torch.empty(3 * MiB, dtype=torch.uint8, pin_memory=True)
        for _ in range(3):
            torch.empty(MiB, dtype=torch.uint8, pin_memory=True)
        if not hasattr(torch.cuda, "host_memory_stats"):
            assert "pinned host memory is not shown" in repr(watch.summary())
            sys.exit()
        pool = pool_of(watch, "pytorch-pinned", "host")
        assert pool.reserved_bytes == 5 * MiB
        torch.cuda.reset_accumulated_host_memory_stats()
        for _ in range(7):
            torch.empty(MiB, dtype=torch.uint8, pin_memory=True)
        assert pool_of(watch, "pytorch-pinned", "host").allocations in (11, None)
        assert pool.in_use_bytes == (4 * MiB if torch.__version__ >= "2.13" else None)
    """)


def test_each_device_is_matched_to_its_gpu_by_uuid(faked):
    faked(
        """
        watch = memviz.watch()
        import torch
        kept = empty(64 * MiB, "cuda:0")
        assert [d.device for d in watch.summary().devices if d.uuid] == ["cuda:0"]
        more = empty(128 * MiB, "cuda:1")
        for index, (digit, pools, others) in enumerate([("2", 64, 200), ("1", 128, 100)]):
            agree(watch, index)
            gpu = device_of(watch, f"cuda:{index}")
            assert gpu.uuid.startswith(f"GPU-{digit * 8}-")
            parts = gpu.reserved_bytes, gpu.outside_bytes, gpu.other_processes_bytes, gpu.free_bytes
            assert parts[:3] == (pools * MiB, 300 * MiB, others * MiB)
            assert sum(parts) == gpu.capacity_bytes == 4 * GiB
        assert scrape(watch.serve_metrics(port=0), device="cuda:1")["outside_bytes"] == 300 * MiB
        """,
        CUDA_VISIBLE_DEVICES="1,0",
    )


def test_where_nvml_does_not_name_the_process_its_share_is_unknown(faked):
    faked(
        """
        watch = memviz.watch()
        import torch
        kept, gpu = empty(64 * MiB), device_of(watch)
        assert gpu.process_bytes is gpu.outside_bytes is gpu.other_processes_bytes is None
        assert gpu.free_bytes == (4096 - 464) * MiB and "containers" in repr(watch.summary())
        assert "outside_bytes" not in scrape(watch.serve_metrics(port=0))
        """,
        FAKE_PID="4000000",
    )


JOB = """
    import os, sys, time, torch
    kept = [torch.empty(2**20, device="cuda") for _ in range(8)]
    try:
        torch.empty(2**40, device="cuda")
    except torch.cuda.OutOfMemoryError:
        for _ in range(150):
            for _ in range(1000):
                torch.empty(100, device="cuda")
    more = torch.empty(2**20, device="cuda")
    assert "torch._inductor" not in sys.modules  # a pull must not import it under the script
    print(torch._C._cuda_isHistoryEnabled(), flush=True)
    if "kill" in sys.argv:
        time.sleep(1.5)
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_recorded_job_has_its_failure_its_totals_and_its_gpu(cuda, tmp_path, ending):
    output = tmp_path / "run.memviz"
    command = [*MEMVIZ, "run", "-o", str(output), str(tmp_path / script(tmp_path, JOB)), ending]
    told = cuda("import subprocess; subprocess.run(sys.argv[1:])", *command).stderr
    assert "pytorch on cuda:0 could not give 4.0 TiB at" in told
    assert "outside the pools" in told.partition("summary of")[0]
    summary = memviz.open(output).summary()
    (pool,) = (pool for pool in summary.pools if pool.name == "pytorch")
    assert (pool.in_use_bytes, pool.allocations, pool.failures) == (36 * 2**20, 150_009, 1)
    assert summary.sites[0].site.endswith("job.py:2")
    assert summary.cut_short == (ending == "kill")
    printed = json.loads(call([*MEMVIZ, "summary", "--json", output], tmp_path).stdout)
    (gpu,) = (device for device in printed["devices"] if device["uuid"])
    assert gpu["outside_bytes"] == gpu["process_bytes"] - pool.reserved_bytes > 0


def test_a_job_run_for_its_metrics_alone_runs_no_recorder(cuda, tmp_path):
    command = [*MEMVIZ, "run", "--metrics-port", "0", str(tmp_path / script(tmp_path, JOB))]
    result = cuda("import subprocess; subprocess.run(sys.argv[1:], check=True)", *command)
    assert result.stdout == "False\n"
    assert "150,009" in result.stderr


def test_a_killed_job_has_the_totals_from_after_its_last_pull(cuda, tmp_path):
    job = """
        import os, time, torch
        from memviz.capture.budget import Budget
        old = torch.empty(2**20, device="cuda")
        young = torch.empty(2**22, device="cuda")
        time.sleep(1)
        Budget.allows = lambda self: False
        del young
        torch.empty(2**26, device="cuda")
        small = torch.empty(2**18, device="cuda")
        time.sleep(1.5)
        os.kill(os.getpid(), 9)
    """
    output = tmp_path / "run.memviz"
    command = [*MEMVIZ, "run", "-o", str(output), str(tmp_path / script(tmp_path, job))]
    cuda("import subprocess; subprocess.run(sys.argv[1:])", *command)
    recording = memviz.open(output)
    pool, sites = pool_of(recording), sites_of(recording)
    assert (pool.in_use_bytes, pool.peak_in_use_bytes, pool.allocations) == (5 * MiB, 260 * MiB, 4)
    assert sorted(site.in_use_bytes for site in sites.values()) == [0, MiB, 4 * MiB]
    assert "its sites are an estimate" in pool.notes[0]
    levels = recording.to_pandas().query("pool == 'pytorch'").pool_in_use_bytes
    assert (levels.iloc[0], levels.max(), levels.iloc[-1]) == (0, 20 * MiB, 5 * MiB)


def test_forked_workers_are_silent_and_a_hidden_peak_stays_a_lower_bound(cuda, tmp_path):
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
    command = [*MEMVIZ, "run", "-o", str(output), str(tmp_path / script(tmp_path, job))]
    told = cuda("import subprocess; subprocess.run(sys.argv[1:], check=True)", *command).stderr
    assert told.count("summary of process") == len(list(tmp_path.glob("*.memviz"))) == 1
    pool = pool_of(memviz.open(output))
    assert pool.allocations == 2
    # A poll may have happened to see it.
    assert "peak_in_use_bytes" in pool.lower_bounds or pool.peak_in_use_bytes == 2**27


def test_random_programs_with_a_short_history_stay_exact_and_replay_alike(cuda):
    cuda(
        """
        import torch
        from memviz.api.recording import Recording
        from memviz.libraries.pytorch import recorder as pytorch_recorder
        pytorch_recorder.HISTORY_ENTRIES, live, gaps = 600, [empty(1)], 0
        for seed in range(40):
            chance = random.Random(seed)
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.reset_accumulated_memory_stats()
            watch = memviz.watch("pytorch")
            replayed = watch.data.freeze()
            for step in range(20):
                chance.choice([
                    lambda: churn(chance.choice([3, 30, 300]), live, chance.random()),
                    lambda: churn(10, [], chance.random(), most=27),
                    lambda: fails(torch.cuda.OutOfMemoryError, empty, 2**40),
                    torch.cuda.empty_cache,
                    lambda: frame_of(watch),
                    lambda: agree(watch),
                ])()
            gaps += agree(watch).gaps
            watch.stop()
            replayed.names = watch.data.freeze().names
            for piece in watch.data.freeze().pieces:
                replayed.replay(piece)
            again = Recording(replayed, "")
            assert (pool_of(again).gaps, sites_of(again)) == (pool_of(watch).gaps, sites_of(watch))
            agree(again)
            assert watch.to_pandas().time_ns.is_monotonic_increasing
        assert gaps > 10
        """
    )
