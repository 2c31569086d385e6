import json
import os
import socket
import subprocess
import threading
import urllib.parse
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import memviz
from tests.support.tools import KiB, program, wait_for

AWKWARD = 'a "naïve"\npool\\'


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=20
    ) as reply:
        return reply.read().decode()


def scrape(server, **labels):
    """{(name, the other labels' values): value} of the samples that have these labels."""
    return {
        (
            sample.name,
            *(v for k, v in sorted(sample.labels.items()) if k not in labels),
        ): sample.value
        for family in text_string_to_metric_families(get(server.url))
        for sample in family.samples
        if labels.items() <= sample.labels.items()
    }


def is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_scrape_reads_the_ledger_as_it_is_then(host):
    server = memviz.watch().serve_metrics(port=0)
    pool = memviz.BucketPool(host, name=AWKWARD)
    for size in (1000, 1000, 3000):
        pool.free(pool.allocate(size))
    pool.allocate(900)
    assert scrape(server, pool=AWKWARD, device="host") == {
        ("memviz_requested_bytes",): 900,
        ("memviz_in_use_bytes",): 932,
        ("memviz_cached_bytes",): 1032 + 3032,
        ("memviz_reserved_bytes",): 932 + 1032 + 3032,
        ("memviz_allocations_total",): 4,
        ("memviz_frees_total",): 3,
        ("memviz_hits_total",): 1,
        ("memviz_misses_total",): 3,
        ("memviz_flushes_total",): 0,
        ("memviz_failures_total",): 0,
        ("memviz_bucket_in_use_bytes", "1024"): 932,
        ("memviz_bucket_in_use_bytes", "2048"): 0,
        ("memviz_bucket_in_use_bytes", "4096"): 0,
        ("memviz_bucket_cached_bytes", "1024"): 0,
        ("memviz_bucket_cached_bytes", "2048"): 1032,
        ("memviz_bucket_cached_bytes", "4096"): 3032,
    }


def test_many_sizes_make_few_series_and_unknowns_make_none(host):
    server, pool = memviz.watch("numpy").serve_metrics(port=0), memviz.BucketPool(host)
    for size in range(1, 2000):
        pool.allocate(size)
    assert len(scrape(server, pool=pool.name)) == 10 + 2 * 6  # the classes from 64 to 2,048 B
    assert ("memviz_hits_total", "host") not in scrape(server, pool="numpy")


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


def test_a_scrape_does_not_wait_for_an_allocation(host):
    class Stuck(memviz.Allocator):
        def take(self, *request):
            scraped.update(scrape(server, pool="stuck"))
            return super().take(*request)

    server, scraped = memviz.watch().serve_metrics(port=0), {}
    Stuck(host).allocate(8)
    assert scraped["memviz_in_use_bytes", "host"] == 0


def test_it_listens_on_loopback_and_stops_with_the_watch():
    with memviz.watch() as watch:
        server = watch.serve_metrics(port=0)
        assert server._http.server_address[0] == "127.0.0.1"
    assert not is_open(server.port)
    with pytest.raises(RuntimeError, match="stopped"):
        watch.serve_metrics(port=0)


def test_a_new_watch_takes_over_the_port(host):
    port, pool = free_port(), memviz.DirectAllocator(host)
    for _ in range(5):
        server = memviz.watch().serve_metrics(port=port)
        pool.allocate(1)
    assert scrape(server, pool=pool.name)["memviz_allocations_total", "host"] == 1
    watch = memviz.watch()
    assert scrape(server, pool=pool.name)["memviz_allocations_total", "host"] == 0
    assert [thread.name for thread in threading.enumerate()].count("memviz-metrics") == 1
    moved = watch.serve_metrics(port=free_port())
    assert (is_open(port), is_open(moved.port)) == (False, True)


def test_a_taken_port_is_named_and_the_old_server_stays():
    watch = memviz.watch()
    server = watch.serve_metrics(port=0)
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(OSError, match=f"127.0.0.1:{port}: Address already in use.*port=0"):
            watch.serve_metrics(port=port)
    assert is_open(server.port)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_leaves_the_port_alone():
    watch = memviz.watch()
    server = watch.serve_metrics(port=0)
    if (child := os.fork()) == 0:
        threading.Timer(20, os._exit, [2]).start()
        watch.stop()
        os._exit(server._http.socket.fileno() != -1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert "memviz_in_use_bytes" in get(server.url)


def test_promtool_finds_nothing_wrong(host):
    server = memviz.watch().serve_metrics(port=0)
    memviz.SyncedMemory(8, device=host).gpu_data()
    command = [program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=get(server.url), capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_a_real_prometheus_returns_the_ledgers_numbers(host, tmp_path):
    prometheus, address = program("prometheus"), f"127.0.0.1:{free_port()}"
    target = f"127.0.0.1:{memviz.watch().serve_metrics(port=0).port}"
    job = {"job_name": "job", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
    (tmp_path / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    pool = memviz.BucketPool(host, name=AWKWARD)
    query = '{__name__=~"memviz_(requested_bytes|in_use_bytes|reserved_bytes|allocations_total)"}'

    def stored():
        try:
            reply = get(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}")
        except OSError:
            return None
        return {
            series["metric"]["__name__"].removeprefix("memviz_"): float(series["value"][1])
            for series in json.loads(reply)["data"]["result"]
            if series["metric"]["pool"] == AWKWARD
        }

    options = [f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"]
    with subprocess.Popen([prometheus, *options, f"--web.listen-address={address}"]) as process:
        try:
            block = pool.allocate(1000)
            first = {"requested_bytes": 1000, "in_use_bytes": 1032, "reserved_bytes": 1032}
            wait_for(lambda: stored() == first | {"allocations_total": 1}, 60)
            pool.free(block)
            pool.allocate(2000)
            second = {"requested_bytes": 2000, "in_use_bytes": 2032, "reserved_bytes": 3064}
            wait_for(lambda: stored() == second | {"allocations_total": 2})
        finally:
            process.terminate()
