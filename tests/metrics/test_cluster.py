"""Real launchers and a real Prometheus, with the config, rules and dashboards that we ship."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time

import prometheus_client
import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script
from tests.support.scraping import AWKWARD, at, free_port, prometheus, pushgateway, running, values
from tests.support.tools import ROOT, MiB, needs, program, wait_for

pytestmark = pytest.mark.slow

yaml = pytest.importorskip("yaml")

FOLDER = ROOT / "dashboards"
ALL = json.loads((FOLDER / "job.json").read_text())["templating"]["list"][1]["allValue"]
RANKS = ("0", "1", "2", "3")
FIELDS = ("requested_bytes", "in_use_bytes", "reserved_bytes", "peak_in_use_bytes", "allocations")

# Each step frees what it takes, but for the one that leaks 5 MiB a second.
TRAINING = f"""
    import json, os, pathlib, time
    import memviz
    from memviz.api import watch as api
    job = api.job_servers[0].__self__._watch

    def train(name, leaks):
        pool = memviz.ArenaPool(memviz.HostDevice(400 << 20), name={AWKWARD!r}, init_bytes=16 << 20)
        kept, start = [pool.allocate(128 << 20)], time.monotonic()
        buffer = memviz.SyncedMemory(4096, device=pool.device)
        while not os.path.exists("rest"):
            for block in [pool.allocate(size << 20) for size in (1, 1, 1, 2, 8)]:
                pool.free(block)
            buffer.mutable_gpu_data(), buffer.mutable_cpu_data()
            while leaks and len(kept) < min((time.monotonic() - start) * 20, 900):
                kept.append(pool.allocate(256 << 10))
            time.sleep(0.05)
        (ledger,) = (p for p in job.summary().to_dict()["pools"] if p["name"] == pool.name)
        pathlib.Path(f"{{name}}.part").write_text(json.dumps(ledger | {{"pid": os.getpid()}}))
        os.rename(f"{{name}}.part", f"{{name}}.json")
        time.sleep(300)

    if __name__ == "__main__":
        train(os.environ["RANK"], os.environ["RANK"] == "2")
"""
OF_THE_POOL = f"{{pool={json.dumps(AWKWARD)}}}"


@contextlib.contextmanager
def shipped_prometheus(folder, name, target=None, *others):
    """One job of our config, and our rules with each minute cut to three seconds."""
    rules = (FOLDER / "alerts.yml").read_text()
    rules = re.sub(r"(?<=[ \[])(\d+)m\b", lambda minutes: f"{int(minutes[1]) * 3}s", rules)
    (folder / "alerts.yml").write_text(rules.replace("} > 180", "} > 9"))
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    (job,) = (job for job in config["scrape_configs"] if job["job_name"] == name)
    if target is None:
        (folder / "targets").mkdir()
        job["file_sd_configs"][0]["files"] = [f"{folder}/targets/*.json"]
    else:
        job["static_configs"] = [{"targets": [f"127.0.0.1:{target}"]}]
    with prometheus(folder, config | {"scrape_configs": [job, *others]}) as server:
        yield server


def torchrun(folder, *options):
    needs("torch")
    # It would otherwise end the other ranks as soon as one is killed.
    launcher = ["-m", "torch.distributed.run", "--standalone", "--monitor-interval", 300]
    ours = ["-m", "memviz", "run", "--metrics-window", 1, *options, script(folder, TRAINING)]
    return running([sys.executable, *launcher, "--nproc-per-node", 4, *ours], folder, "torchrun")


def firing(server, alert, by):
    return set(
        server.by(by, f'count by ({by}) (ALERTS{{alertname="{alert}", alertstate="firing"}})')
    )


def ever_predicted_to_fill(server, by):
    query = (
        'count_over_time(ALERTS{alertname="MemvizOutOfMemoryPredicted", alertstate="firing"}[1h])'
    )
    return set(server.by(by, f"count by ({by}) ({query})"))


def check_the_leak_and_the_ledgers(server, folder):
    """Gives each rank's pid."""
    wait_for(lambda: set(server.by("rank", f"memviz_in_use_bytes{OF_THE_POOL}")) == set(RANKS), 90)
    wait_for(lambda: ever_predicted_to_fill(server, "rank"), 60)
    (folder / "rest").touch()
    wait_for(lambda: all((folder / f"{rank}.json").exists() for rank in RANKS))
    ledgers = {rank: json.loads((folder / f"{rank}.json").read_text()) for rank in RANKS}
    for field in FIELDS:
        query = f"memviz_{field}{'_total' * (field == 'allocations')}{OF_THE_POOL}"
        true = {rank: ledger[field] for rank, ledger in ledgers.items()}
        wait_for(lambda query=query, true=true: server.by("rank", query) == true)
    assert ever_predicted_to_fill(server, "rank") == {"2"}
    return {rank: ledger["pid"] for rank, ledger in ledgers.items()}


ON_A_GPU = """
    import torch
    kept = torch.empty(2**22, dtype=torch.uint8, device="cuda")
    input()
"""


@contextlib.contextmanager
def dcgm_stand_in(port, uuid):
    registry = prometheus_client.CollectorRegistry()
    names = ["gpu", "UUID", "pci_bus_id", "device", "modelName", "Hostname", "pod"]
    used = prometheus_client.Gauge("DCGM_FI_DEV_FB_USED", "In MiB.", names, registry=registry)
    for pod in ("trainer", "sharing-the-gpu"):
        used.labels("0", uuid, "00000000:1A:00.0", "nvidia0", "H100", "node", pod).set(320)
    used.labels("1", "GPU-of-another", "00000000:1B:00.0", "nvidia1", "H100", "node", "x").set(9)
    server, _ = prometheus_client.start_http_server(port, "127.0.0.1", registry)
    with server:
        yield
        server.shutdown()


def as_grafana_sends(query, **chosen):
    chosen |= {"__rate_interval": "10s", "__range": "1h"}
    return re.sub(r"\$(\w+)", lambda name: chosen.get(name[1], ALL), query)


def test_torchrun_is_found_by_file_and_each_dashboard_has_data(tmp_path, faked_driver):
    port, dcgm_port = free_port(5), free_port()
    options = ["--metrics-port", port, "--metrics-file-sd", "targets", "--metrics-sites", 3]
    dcgm = {"job_name": "dcgm", "static_configs": [{"targets": [f"127.0.0.1:{dcgm_port}"]}]}
    on_a_gpu = [*MEMVIZ, "run", "--metrics-port", port + 4, *options[2:4]]
    with (
        shipped_prometheus(tmp_path, "memviz", None, dcgm) as server,
        torchrun(tmp_path, *options, "-o", "run.memviz"),
        running([*on_a_gpu, script(tmp_path, ON_A_GPU, "gpu.py")], tmp_path, **faked_driver),
    ):
        (uuid,) = wait_for(lambda: values(at(port + 4), "memviz_outside_bytes", "UUID"), 90)
        with dcgm_stand_in(dcgm_port, uuid):
            pids = check_the_leak_and_the_ledgers(server, tmp_path)
            for n in range(4):
                assert server.by("rank", f'up{{instance="127.0.0.1:{port + n}"}}') == {str(n): 1}
            wait_for(lambda: server.by("pod", "DCGM_FI_DEV_FB_USED"))
            check_the_dashboards(server)

        os.kill(pids["1"], signal.SIGKILL)
        up = {"0": 1, "1": 0, "2": 1, "3": 1}
        wait_for(lambda: server.by("rank", 'up{job="memviz", rank!=""}') == up)
        assert wait_for(lambda: firing(server, "MemvizProcessLost", "rank")) == {"1"}
    told = json.loads(call([*MEMVIZ, "summary", "--json", "."], tmp_path).stdout)
    assert [outlier["rank"] for outlier in told["outliers"]] == [2]


def test_a_job_that_runs_out_of_memory_between_scrapes_is_left_with_an_alert(tmp_path):
    code = """import sys, memviz
pool = memviz.DirectAllocator(memviz.HostDevice(1024))
pool.allocate(8), input(), pool.allocate(int(sys.argv[1]))
"""
    port, name = free_port(2), script(tmp_path, code)

    def job(port, nbytes):
        options = ["--metrics-port", port, "--metrics-file-sd", "targets"]
        return running([*MEMVIZ, "run", *options, name, nbytes], tmp_path, f"log{port}")

    with (
        shipped_prometheus(tmp_path, "memviz") as server,
        job(port, 8) as fits,
        job(port + 1, 2048) as fails,
    ):
        wait_for(lambda: server.by("", "sum(up)") == {None: 2})
        for each in (fits, fails):
            each.communicate(b"\n", timeout=60)
        # Prometheus takes up to 5 s to drop the other's target, which is over a minute here.
        wait_for(lambda: server.by("instance", "up") == {f"127.0.0.1:{port + 1}": 0})
        wait_for(
            lambda: firing(server, "MemvizProcessLost", "instance") == {f"127.0.0.1:{port + 1}"}
        )


def check_the_dashboards(server):
    def result(query, **chosen):
        query = as_grafana_sends(query, **chosen)
        window = {"start": time.time() - 600, "end": time.time(), "step": 1}
        return server.api("query_range", query=query, **window)["result"]

    boards = {path.stem: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}
    for name, board in boards.items():
        for variable in board["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert any(label in each["metric"] for each in result(series)), (name, label)
        for panel in board["panels"]:
            for target in panel["targets"]:
                found, where = result(target["expr"]), (name, panel["title"], target["refId"])
                assert any(v != "NaN" for each in found for _, v in each["values"]), where
                for label in re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]):
                    assert any(label in each["metric"] for each in found), (where, label)

    def latest(board, title, **chosen):
        (panel,) = (panel for panel in boards[board]["panels"] if title in panel["title"])
        queries = (as_grafana_sends(target["expr"], **chosen) for target in panel["targets"])
        return [server.api("query", query=query)["result"] for query in queries]

    used, live = (float(found[0]["value"][1]) for found in latest("fleet", "dcgm-exporter"))
    assert (used, live) == (320 * MiB, 4 * MiB)
    ((highest, *rest),) = latest("job", "against the median", pool="a.*\\\\n.*")
    assert highest["metric"]["rank"] == "2"
    assert [round(float(each["value"][1]), 1) for each in rest] == [1, 1, 1]
    (buckets,) = latest("process", "In use, by bucket", rank="0")
    assert [str(128 * MiB)] == [
        b["value"][1] for b in buckets if b["metric"]["bucket"] == "128 MiB"
    ]


@pytest.mark.smoke
def test_torchrun_is_found_through_a_pushgateway(tmp_path):
    with (
        pushgateway(tmp_path) as port,
        shipped_prometheus(tmp_path, "pushgateway", port) as server,
        torchrun(tmp_path, "--metrics-push", at(port, "")),
    ):
        pids = check_the_leak_and_the_ledgers(server, tmp_path)
        os.kill(pids["1"], signal.SIGKILL)
        assert wait_for(lambda: firing(server, "MemvizProcessLost", "rank")) == {"1"}
        query = json.loads((FOLDER / "fleet.json").read_text())["panels"][0]["targets"][0]["expr"]
        assert server.by("", as_grafana_sends(query).replace("> 180", "> 9")) == {None: 3}


# Nothing here or in Dask knows of memviz. What the tasks keep is NumPy's arrays.
DASK = """
    import os, time
    import numpy
    from dask.distributed import Client, LocalCluster

    def work(leaks):
        kept, start = [numpy.empty(128 << 20, "uint8")], time.monotonic()
        while not os.path.exists("rest"):
            [numpy.empty(1 << 20, "uint8") for _ in range(8)]
            while leaks and len(kept) < (time.monotonic() - start) * 20:
                kept.append(numpy.empty(LEAK_BYTES, "uint8"))
            time.sleep(0.05)
        with open(f"{os.getpid()}.part", "w") as file:
            file.write(str(sum(array.nbytes for array in kept)))
        os.rename(file.name, f"{os.getpid()}.held")
        time.sleep(300)

    if __name__ == "__main__":
        quiet = {"dashboard_address": None, "memory_limit": 0}
        with LocalCluster(n_workers=4, threads_per_worker=1, **quiet) as cluster:
            client = Client(cluster)
            pids = client.run(os.getpid)
            tasks = [client.submit(work, n == 2, workers=w, pure=False) for n, w in enumerate(pids)]
            print("workers", *pids.values(), flush=True)
            time.sleep(300)
"""


def test_dasks_unmodified_workers_are_found_from_one_port_by_variables_alone(tmp_path):
    needs("distributed")
    # The pages are never touched. At this pace the host's memory would last a minute, and the
    # rule looks a minute and a half ahead.
    leak_bytes = memviz.HostDevice().capacity_bytes // 1200
    port, name = free_port(), script(tmp_path, DASK.replace("LEAK_BYTES", str(leak_bytes)))
    variables = {"MEMVIZ_METRICS_PORT": port, "MEMVIZ_METRICS_WINDOW": 1, "MEMVIZ_WATCH": "numpy"}
    with (
        shipped_prometheus(tmp_path, "memviz-hosts", port) as server,
        running([sys.executable, name], tmp_path, **variables) as job,
    ):
        told = wait_for(lambda: re.search("workers (.*)\n", job.log.read_text()), 90)
        pids = told[1].split()
        wait_for(lambda: firing(server, "MemvizOutOfMemoryPredicted", "pid"), 60)
        (tmp_path / "rest").touch()
        assert ever_predicted_to_fill(server, "pid") == {pids[2]}
        wait_for(lambda: len(list(tmp_path.glob("*.held"))) == 4)
        held = {pid: int((tmp_path / f"{pid}.held").read_text()) for pid in pids}

        def unexplained():
            """Dask and pandas keep a few small arrays of their own."""
            seen = server.by("pid", 'memviz_in_use_bytes{pool="numpy"}')
            return {pid for pid in pids if not 0 <= seen.get(pid, -1) - held[pid] < 2**16}

        wait_for(lambda: not unexplained())
        os.kill(int(pids[0]), signal.SIGKILL)
        wait_for(lambda: unexplained() == {pids[0]})
        assert "warning" not in job.log.read_text()


def test_promtool_accepts_the_config_and_each_alert_fires_and_stays_quiet():
    for command in (
        "check config prometheus.yml",
        "check rules alerts.yml",
        "test rules alerts_test.yml",
    ):
        subprocess.run([program("promtool"), *command.split()], cwd=FOLDER, check=True)
    rules = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
    tests = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    cases = {(c["alertname"], bool(c["exp_alerts"])) for t in tests for c in t["alert_rule_test"]}
    assert cases == {(r["alert"], fires) for r in rules if "alert" in r for fires in (True, False)}


def test_the_rules_ask_only_for_metrics_that_the_docs_list():
    names = set(re.findall(r"(?<![:\w])memviz_\w+", (FOLDER / "alerts.yml").read_text()))
    assert [n for n in names if f"`{n}`" not in (ROOT / "docs" / "metrics.md").read_text()] == []


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # which needs Grafana 12
def test_the_dashboards_json_is_not_stale(monkeypatch):
    needs("grafana_foundation_sdk")
    monkeypatch.syspath_prepend(FOLDER)
    from generate import files

    saved = {path.name: path.read_text() for path in FOLDER.glob("*.json")}
    assert saved == files(), "Run python dashboards/generate.py"


def test_the_pod_monitor_keeps_a_pod_that_failed_as_a_target():
    (endpoint,) = yaml.safe_load((FOLDER / "podmonitor.yml").read_text())["spec"][
        "podMetricsEndpoints"
    ]
    (drop,) = (rule["regex"] for rule in endpoint["relabelings"] if rule.get("action") == "drop")
    phases = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
    kept = [phase for phase in phases if not re.fullmatch(drop, phase)]
    assert (endpoint["filterRunning"], kept) == (False, ["Running", "Failed", "Unknown"])
