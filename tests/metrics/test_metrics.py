import os
import platform
import random
import re
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

import memviz
from memviz.capture.recorder import RECORDER
from memviz.ledger._native import read_together, scratch_ledger
from memviz.metrics.feed import Feed, identity
from memviz.model.labels import Role
from tests.support.scraping import AWKWARD, get, prometheus, samples, scrape
from tests.support.tools import ROOT, KiB, MiB, here, program, wait_for


def figures_of(feed, pool):
    return {
        family.name.removeprefix("memviz_"): value
        for family in feed.families()
        for _, labels, value in family.samples
        if labels == (("pool", pool), ("device", "host"))
    }


def test_a_scrape_reads_the_ledger_as_it_is_then(host):
    server = memviz.watch().serve_metrics(port=0)
    pool = memviz.BucketPool(host, name=AWKWARD)
    for size in (1000, 1000, 3000):
        pool.free(pool.allocate(size))
    pool.allocate(900)
    reserved, larger = 932 + 1032 + 3032, (4**n for n in range(6, 18))
    assert scrape(server, pool=AWKWARD, device="host") == {
        ("memviz_requested_bytes",): 900,
        ("memviz_in_use_bytes",): 932,
        ("memviz_cached_bytes",): 1032 + 3032,
        ("memviz_stranded_bytes",): 0,
        ("memviz_largest_free_bytes",): 3032,
        ("memviz_reserved_bytes",): reserved,
        ("memviz_ceiling_bytes",): 256 * MiB,
        ("memviz_peak_in_use_bytes",): 3032,
        ("memviz_peak_reserved_bytes",): reserved,
        ("memviz_recent_floor_in_use_bytes",): 0,
        ("memviz_recent_peak_in_use_bytes",): 3032,
        ("memviz_recent_peak_reserved_bytes",): reserved,
        ("memviz_allocations_total",): 4,
        ("memviz_frees_total",): 3,
        ("memviz_hits_total",): 1,
        ("memviz_misses_total",): 3,
        ("memviz_flushes_total",): 0,
        ("memviz_forced_flushes_total",): 0,
        ("memviz_failures_total",): 0,
        ("memviz_lost_events_total",): 0,
        ("memviz_gaps_total",): 0,
        ("memviz_driver_calls_total", "reserve"): 3,
        ("memviz_driver_calls_total", "release"): 0,
        ("memviz_allocation_size_bytes_bucket", "256"): 0,
        ("memviz_allocation_size_bytes_bucket", "1024"): 3,
        **{("memviz_allocation_size_bytes_bucket", str(le)): 4 for le in (*larger, "+Inf")},
        ("memviz_allocation_size_bytes_count",): 4,
        ("memviz_allocation_size_bytes_sum",): 5900,
        ("memviz_bucket_in_use_bytes", "1024"): 932,
        ("memviz_bucket_in_use_bytes", "2048"): 0,
        ("memviz_bucket_in_use_bytes", "4096"): 0,
        ("memviz_bucket_cached_bytes", "1024"): 0,
        ("memviz_bucket_cached_bytes", "2048"): 1032,
        ("memviz_bucket_cached_bytes", "4096"): 3032,
    }


def test_a_pool_has_no_more_series_than_the_docs_say():
    watch, pool = memviz.watch(), memviz.ArenaPool(memviz.HostDevice(2**30), max_bytes=2**30)
    server, space = watch.serve_metrics(port=0, sites=50), {"pool": pool}
    for line in range(1, 200):
        exec(compile("\n" * line + f"pool.allocate({int(1.09**line)})", "job.py", "exec"), space)
    seen = scrape(server, pool=pool.name)
    kinds = [re.match("memviz_(bucket|site|)", name)[1] for name, *_ in seen]
    assert kinds.count("site") == 51
    assert kinds.count("bucket") <= 2 * 30
    # PyTorch's retries and its roles are the rest.
    assert (
        f"{kinds.count('') + 1 + len(Role)} series for its figures"
        in (ROOT / "docs" / "metrics.md").read_text()
    )


def test_what_is_unknown_has_no_series():
    seen = {name for name, *_ in scrape(memviz.watch("numpy").serve_metrics(port=0), pool="numpy")}
    assert "memviz_allocation_size_bytes_count" in seen
    unknown = ("hits_total", "stranded_bytes", "driver_calls_total", "site_in_use_bytes")
    assert not seen & {f"memviz_{name}" for name in unknown}


@given(
    st.integers(0, 2**32), st.sampled_from([memviz.ArenaPool, memviz.CuPyPool, memviz.PyTorchPool])
)
def test_stranded_and_largest_free_are_those_of_the_segments(seed, kind):
    chance, live = random.Random(seed), []
    with memviz.watch("numpy") as watch:
        pool, feed = kind(memviz.HostDevice(2**30), name="churned"), Feed(watch.data)
        feed.close()
        for _ in range(6):
            sizes = (int(2 ** chance.uniform(6, 16)) for _ in range(chance.randrange(150)))
            live += map(pool.allocate, sizes)
            for _ in range(chance.randrange(len(live) + 1)):
                pool.free(live.pop(chance.randrange(len(live))))
            segments, seen = pool.segments(), figures_of(feed, pool.name)
            assert seen["stranded_bytes"] == sum(s.cached_bytes for s in segments if s.blocks)
            largest = max((s.largest_free_bytes for s in segments), default=0)
            assert seen["largest_free_bytes"] == largest


def test_a_spike_is_seen_by_every_scrape_until_the_window_has_passed(host):
    pool = memviz.DirectAllocator(host)
    base = pool.allocate(MiB)
    feed = Feed(memviz.watch().data, window_seconds=1)

    def extremes():
        seen = figures_of(feed, pool.name)
        return seen["recent_floor_in_use_bytes"], seen["recent_peak_in_use_bytes"]

    feed.close()
    pool.free(pool.allocate(8 * MiB))
    start = time.monotonic()
    assert extremes() == extremes() == (MiB, 9 * MiB)
    wait_for(lambda: extremes() == (MiB, MiB))
    assert time.monotonic() - start > 0.9
    # A level that was held with no event counts too.
    pool.free(base)
    assert extremes() == (0, MiB)


def test_the_window_forgets_what_its_ring_has_lapped():
    ledger = scratch_ledger()
    for second, level in ((1, 900), (2, 5), (129, 7), (130, 6)):
        ledger.sample(second * 2**30, level, level)
    metric_counts = read_together([ledger], frozenset(["metric_counts"]))[0][-1]
    assert [slot[1:3] for slot in metric_counts[0]] == [(5, 7), (6, 7)]


def test_forced_flushes_and_releases_are_counted():
    server, pool = memviz.watch().serve_metrics(port=0), memviz.CuPyPool(memviz.HostDevice(8 * MiB))
    for size in (5, 6):
        pool.free(pool.allocate(size * MiB))
    pool.release_cached()
    seen = scrape(server, pool=pool.name, device="host")
    assert (seen["memviz_flushes_total",], seen["memviz_forced_flushes_total",]) == (2, 1)
    assert seen["memviz_driver_calls_total", "release"] == 2


def test_the_top_sites_add_up_and_are_only_served_when_asked_for(host):
    watch, pool = memviz.watch(), memviz.DirectAllocator(host)
    for _ in range(3):
        _, large = pool.allocate(4096), here()
    pool.allocate(2048)
    pool.allocate(1024)
    assert "memviz_site" not in get(watch.serve_metrics(port=0).url)
    seen = scrape(watch.serve_metrics(port=0, sites=1), pool=pool.name, device="host")
    sites = {key[1]: value for key, value in seen.items() if key[0] == "memviz_site_in_use_bytes"}
    assert sites == {large: 3 * 4096, "(other)": 3072}
    with pytest.raises(ValueError, match="sites must be"):
        watch.serve_metrics(port=0, sites=51)


def test_it_tells_of_its_own_health(host):
    server = memviz.watch("numpy").serve_metrics(port=0)
    before, seen = RECORDER.history.cursor, scrape(server)
    assert before <= seen["memviz_events_total",] <= RECORDER.history.cursor
    assert seen["memviz_info", memviz.__version__] == 1
    assert (
        0
        < seen["memviz_metrics_cpu_seconds_total",]
        < scrape(server)["memviz_metrics_cpu_seconds_total",]
    )


def test_a_users_registry_gets_what_a_scrape_does_until_the_watch_stops(host, monkeypatch):
    monkeypatch.setenv("MEMVIZ_JOB_ID", AWKWARD)
    registry, pool = CollectorRegistry(), memviz.ArenaPool(host, name=AWKWARD, init_bytes=MiB)
    for _ in range(2):  # as when a cell runs again
        watch = memviz.watch()
        watch.register_metrics(registry)
        watch.register_metrics()
    pool.allocate(1000)

    def of_the_pool(text):
        return [sample for sample in samples(text) if sample.labels.get("pool") == AWKWARD]

    ours = of_the_pool(get(watch.serve_metrics(port=0).url))
    assert ours == of_the_pool(generate_latest(registry).decode())
    assert ours == of_the_pool(generate_latest(REGISTRY).decode())
    assert (ours[0].value, ours[0].labels["job_id"]) == (1000, AWKWARD)
    watch.stop()
    assert b"memviz" not in generate_latest(registry) + generate_latest(REGISTRY)


@pytest.mark.parametrize(
    ("variables", "labels", "local_rank"),
    [
        ("", None, 0),
        ("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=none", None, 0),
        ("RANK=11 LOCAL_RANK=3 TORCHELASTIC_RUN_ID=x", {"rank": "11", "job_id": "x"}, 3),
        (
            "RANK=1 TORCHELASTIC_RUN_ID=none MASTER_ADDR=node0 MASTER_PORT=29500",
            {"rank": "1", "job_id": "node0:29500"},
            0,
        ),
        (
            "SLURM_JOB_ID=42 SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1",
            {"rank": "9", "job_id": "42"},
            1,
        ),
        (
            "SLURM_JOB_ID=42 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0 "
            "RANK=13 LOCAL_RANK=5",
            {"rank": "13", "job_id": "42"},
            5,
        ),
        ("OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1", {"rank": "5"}, 1),
        ("PMI_RANK=6 MPI_LOCALRANKID=2 PBS_JOBID=7.pbs", {"rank": "6", "job_id": "7.pbs"}, 2),
        (
            "POD_NAME=train-2-x NODE_NAME=gpu7 JOB_NAME=train JOB_COMPLETION_INDEX=2",
            {"rank": "2", "job_id": "train", "pod": "train-2-x", "host": "gpu7"},
            0,
        ),
    ],
)
def test_labels_come_from_the_launcher(variables, labels, local_rank, monkeypatch):
    monkeypatch.setattr("os.environ", dict(pair.split("=") for pair in variables.split()))
    own = {"host": platform.node(), "pid": str(os.getpid())}
    monkeypatch.setattr("memviz.capture.origin.pid_namespace", lambda: 77)
    own["pid_namespace"] = "77"
    assert dict(identity(among_others=False)) == (own | labels if labels else {})
    assert memviz.capture.origin.local_rank() == local_rank


def test_head_states_and_copies_are_served(host):
    server = memviz.watch().serve_metrics(port=0)
    buffers = [memviz.SyncedMemory(KiB, device=host) for _ in range(3)]
    for buffer in buffers[:2]:
        buffer.mutable_cpu_data(), buffer.gpu_data()
    buffers[0].close()
    seen = scrape(server)
    assert [seen["memviz_synced_buffers", head.name] for head in memviz.Head] == [1, 0, 0, 1]
    assert seen["memviz_synced_transitions_total", "HEAD_AT_CPU", "SYNCED"] == 2
    assert seen["memviz_synced_copied_bytes_total", "to_device"] == 2 * KiB
    assert seen["memviz_synced_copies_total", "to_host"] == 0
    assert seen["memviz_synced_copy_seconds_total", "to_device"] > 0


def test_promtool_finds_nothing_wrong(host):
    server = memviz.watch().serve_metrics(port=0, sites=3)
    (pool := memviz.ArenaPool(host, init_bytes=MiB, max_bytes=MiB)).allocate(8)
    memviz.SyncedMemory(8, device=host).gpu_data()
    command = [program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=get(server.url), capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    docs = (ROOT / "docs" / "metrics.md").read_text()
    names = re.findall(r"# TYPE (\w+)", get(server.url))
    assert [name for name in names if f"`{name}`" not in docs] == [], pool


def test_a_real_prometheus_returns_the_ledgers_numbers_under_any_name(host, tmp_path):
    target = f"127.0.0.1:{memviz.watch().serve_metrics(port=0).port}"
    jobs = [{"job_name": "job", "static_configs": [{"targets": [target]}]}]
    pool = memviz.BucketPool(host, name=AWKWARD)
    with prometheus(tmp_path, {"scrape_configs": jobs}) as server:

        def stored():
            names = ("requested_bytes", "in_use_bytes", "reserved_bytes", "allocations_total")
            return [
                server.by("pool", f"memviz_{name}{{device='host'}}").get(AWKWARD) for name in names
            ]

        block = pool.allocate(1000)
        wait_for(lambda: stored() == [1000, 1032, 1032, 1], 60)
        pool.free(block)
        pool.allocate(2000)
        wait_for(lambda: stored() == [2000, 2032, 3064, 2])
