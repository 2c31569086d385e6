"""Metrics from processes of their own: under `memviz run`, and by variables alone."""

import json
import os
import platform
import signal
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.support.runs import MEMVIZ, call, script
from tests.support.scraping import (
    AWKWARD,
    at,
    finish,
    free_port,
    get,
    is_open,
    node_exporter,
    prometheus,
    pushgateway,
    running,
    samples,
    values,
)
from tests.support.tools import MiB, wait_for

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow

RUN = [*MEMVIZ, "run", "--watch", "numpy"]
HOLDS = "import sys, numpy\nkept = numpy.zeros(int(sys.argv[1]), 'uint8')\ninput()"


def held(url, by="pid"):
    return values(url, "memviz_in_use_bytes", by, pool="numpy")


def rank(number, local):
    return {"RANK": number, "LOCAL_RANK": local, "WORLD_SIZE": 16, "SLURM_JOB_ID": AWKWARD}


def test_each_rank_has_its_own_port_and_target_and_the_first_answers_for_all(tmp_path):
    port, name = free_port(3), script(tmp_path, HOLDS)
    command = [*RUN, "--metrics-port", port, "--metrics-file-sd", "new/targets", name]
    with (
        running([*command, 800], tmp_path, "a", **rank(8, 0)) as first,
        running([*command, 1000], tmp_path, "b", **rank(10, 2)) as third,
    ):
        wait_for(lambda: held(at(port, "/metrics/all"), "rank") == {"8": 800, "10": 1000})
        assert (held(at(port), "rank"), held(at(port + 2), "rank")) == ({"8": 800}, {"10": 1000})
        assert held(at(port), "job_id") == {AWKWARD: 800}
        files = sorted((tmp_path / "new" / "targets").iterdir())
        labels = {"host": platform.node(), "job_id": AWKWARD, "rank": "10"}
        assert json.loads(files[1].read_text()) == [
            {"targets": [f"127.0.0.1:{port + 2}"], "labels": labels}
        ]
        assert f"serving metrics at {at(port + 2)}" in finish(third)
        assert [file.exists() for file in files] == [True, False]
        finish(first)
    assert not any((tmp_path / "new" / "targets").iterdir())


def test_a_job_that_dies_of_a_failure_leaves_its_target_so_that_it_shows_as_down(tmp_path):
    code = "import memviz; memviz.DirectAllocator(memviz.HostDevice(1024)).allocate(2048)"
    options = ["--metrics-port", free_port(), "--metrics-file-sd", "targets"]
    assert "OutOfMemoryError" in call([*RUN, *options, script(tmp_path, code)], tmp_path).stderr
    assert len(os.listdir(tmp_path / "targets")) == 1


def test_processes_share_a_port_and_it_outlives_each_of_them(tmp_path):
    port, command = free_port(), [sys.executable, script(tmp_path, HOLDS)]
    variables = {
        "MEMVIZ_METRICS_PORT": port,
        "MEMVIZ_METRICS_FILE_SD": "t",
        "MEMVIZ_WATCH": "numpy",
    }
    with running([*command, 1], tmp_path, "a", **variables) as a:
        wait_for(lambda: held(at(port)))
        with (
            running([*command, 2], tmp_path, "b", **variables) as b,
            running([*command, 3], tmp_path, "c", **variables) as c,
        ):
            everyone = {str(a.pid): 1, str(b.pid): 2, str(c.pid): 3}
            wait_for(lambda: held(at(port)) == everyone)
            assert get(at(port)).count("# TYPE memviz_in_use_bytes ") == 1

            b.send_signal(signal.SIGSTOP)
            assert sorted(held(at(port)).values()) == [1, 3]
            assert values(at(port), "memviz_unanswered_processes", "pid") == {str(a.pid): 1}
            b.send_signal(signal.SIGCONT)

            a.kill()
            wait_for(lambda: sorted(held(at(port)).values()) == [2, 3])
            finish(b)
            wait_for(lambda: held(at(port)) == {str(c.pid): 3} and os.listdir(tmp_path / "t"))
            assert "warning" not in finish(c)
    assert not is_open(port)
    assert not os.listdir(tmp_path / "t")


def test_a_taken_port_is_told_of_once_and_used_when_it_comes_free(tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())) as taken:
        command = [*RUN, "--metrics-port", port, script(tmp_path, HOLDS), 5]
        with running(command, tmp_path) as job:
            wait_for(job.log.read_text)
            time.sleep(0.6)
            taken.close()
            wait_for(lambda: held(at(port)) == {None: 5})
            warning = f"can't serve metrics on 127.0.0.1:{port}: Address already in use"
            assert finish(job).count(warning) == 1


WORKERS = """
    import multiprocessing, sys, time
    import numpy

    def work(nbytes):
        kept = numpy.zeros(nbytes, "uint8") if nbytes else None
        time.sleep(100)

    if __name__ == "__main__":
        start = multiprocessing.get_context(sys.argv[1]).Process
        workers = [start(target=work, args=(n,), daemon=True) for n in (0, 2**20, 2**21)]
        for worker in workers:
            worker.start()
        input()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("way", ["variables", "run", "both"])
def test_workers_that_use_a_library_are_found_from_one_port(method, way, tmp_path):
    port, name = free_port(), script(tmp_path, WORKERS)
    variables = {} if way == "run" else {"MEMVIZ_METRICS_PORT": port, "MEMVIZ_WATCH": "numpy"}
    start = {"variables": [sys.executable], "run": [*RUN, "--metrics-port", port], "both": RUN}[way]
    with running([*start, name, method], tmp_path, **variables) as job:
        wait_for(lambda: sorted(filter(None, held(at(port)).values())) == [MiB, 2 * MiB])
        if way == "variables":
            assert len(held(at(port))) == 2
        assert "warning" not in finish(job)


def test_a_script_that_serves_for_itself_gets_the_jobs_port(tmp_path):
    code = """
        import sys, memviz, numpy
        with memviz.watch("numpy") as watch:
            print("own", watch.serve_metrics(int(sys.argv[1]), sites=1).url, flush=True)
        kept = numpy.zeros(77, "uint8")
        input()
    """
    port = free_port(2)
    command = [sys.executable, script(tmp_path, code), port]
    with running(command, tmp_path, MEMVIZ_METRICS_PORT=port, **rank(1, 1)) as job:
        wait_for(lambda: values(at(port + 1), "memviz_site_in_use_bytes", "rank") == {"1": 77})
        assert f"own {at(port + 1)}" in finish(job)


LOADED = "import sys; {}; print([m for m in ('_memviz_autostart', 'memviz') if m in sys.modules])"


def test_nothing_is_loaded_unless_asked_for_nor_before_a_library_is(tmp_path):
    def loaded(code, **variables):
        result = call([sys.executable, "-c", LOADED.format(code)], tmp_path, **variables)
        assert result.stderr == ""
        return result.stdout.strip()

    asked = {"MEMVIZ_METRICS_PORT": str(free_port())}
    assert loaded("import numpy") == "[]"
    assert (
        loaded("import importlib.util as u; u.find_spec('numpy')", **asked)
        == "['_memviz_autostart']"
    )
    assert loaded("import numpy", **asked) == "['_memviz_autostart', 'memviz']"


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"MEMVIZ_METRICS_PORT": "http"}, "MEMVIZ_METRICS_PORT: 'http' is not a port"),
        ({"MEMVIZ_METRICS_PORT": "0", "MEMVIZ_WATCH": "tf"}, "MEMVIZ_WATCH: 'tf' is not one of"),
        ({"MEMVIZ_METRICS_PUSH": "ftp://x"}, "MEMVIZ_METRICS_PUSH: It must be a URL"),
        ({"MEMVIZ_METRICS_TEXTFILE": sys.executable}, "is not a folder"),
        ({"MEMVIZ_METRICS_PORT": "tcp://10.0.0.1:9464"}, ""),
        ({"MEMVIZ_METRICS_PORT": ""}, ""),
    ],
)
def test_a_bad_variable_is_named_and_the_job_goes_on(variables, warning, tmp_path):
    result = call(
        [sys.executable, "-c", "import numpy; print(numpy.ones(2))"], tmp_path, **variables
    )
    assert (result.returncode, result.stdout) == (0, "[1. 1.]\n")
    assert warning in result.stderr
    assert result.stderr.count("\n") == bool(warning)


def test_a_variable_records_each_process_but_not_memvizs_own_commands(tmp_path):
    variables = {"MEMVIZ_OUTPUT": "run.memviz", "MEMVIZ_WATCH": "numpy"}
    call([sys.executable, script(tmp_path, HOLDS), 4321], tmp_path, "\n", **variables)
    (recording,) = tmp_path.glob("run.pid*.memviz")
    told = call([*MEMVIZ, "summary", "--json", recording], tmp_path, **variables)
    assert json.loads(told.stdout)["pools"][0]["peak_in_use_bytes"] == 4321
    assert call([*MEMVIZ, "demo"], tmp_path, **variables).returncode == 0
    assert list(tmp_path.glob("*.memviz")) == [recording]


def test_node_exporter_serves_each_processs_textfile_until_it_ends(tmp_path):
    (folder := tmp_path / "text").mkdir()
    for name in ("memviz-old-1.prom", "others.prom"):
        (folder / name).write_text("")
        os.utime(folder / name, (0, 0))
    command = [*RUN, "--metrics-textfile", folder, "--metrics-window", 1, script(tmp_path, HOLDS)]
    with (
        node_exporter(tmp_path, folder) as port,
        running([*command, 1], tmp_path, "a", MEMVIZ_JOB_ID=AWKWARD) as a,
        running([*command, 2], tmp_path, "b") as b,
    ):
        wait_for(lambda: held(at(port), "job_id").get(AWKWARD) == 1 and len(held(at(port))) == 2)
        assert values(at(port), "node_textfile_scrape_error", "") == {None: 0}
        finish(a), finish(b)
    assert os.listdir(folder) == ["others.prom"]


FAILS = """
    import memviz
    memviz.DirectAllocator(memviz.HostDevice(1024), name="small").allocate(2048)
"""


def test_a_gateway_that_comes_late_gets_the_metrics_and_keeps_only_those_of_a_failure(tmp_path):
    port = free_port()
    command = [*RUN, "--metrics-push", f"127.0.0.1:{port}", "--metrics-window", 1]
    with running([*command, script(tmp_path, HOLDS), 9], tmp_path, MEMVIZ_JOB_ID=AWKWARD) as job:
        wait_for(job.log.read_text)
        time.sleep(0.6)
        with pushgateway(tmp_path, port):
            wait_for(lambda: held(at(port), "job_id") == {AWKWARD: 9})
            assert values(at(port), "memviz_publish_errors_total", "job")["memviz"] > 1
            assert finish(job).count(f"send metrics to {at(port, '')}: Connection refused") == 1
            assert not [s for s in samples(get(at(port))) if s.name.startswith("memviz")]

            assert call([*command, script(tmp_path, FAILS)], tmp_path).returncode == 1
            assert values(at(port), "memviz_failures_total", "pool")["small"] == 1


def test_a_gateway_that_never_answers_does_not_hold_up_the_job(tmp_path):
    code = """
        import numpy, memviz.metrics.outlets as outlets
        outlets.PUSH_SECONDS = 1000  # so only an end that does not wait for a push comes in time
        numpy.zeros(9), input()
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, script(tmp_path, code)]
        variables = {"MEMVIZ_METRICS_PUSH": url, "MEMVIZ_WATCH": "numpy"}
        with running(command, tmp_path, **variables) as job, silent.accept()[0] as push:
            assert push.recv(4) == b"PUT "
            assert finish(job) == ""


def test_a_gateways_password_is_sent_and_not_printed(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            logins.append(self.headers["Authorization"])
            self.send_error(403)

    logins = []
    with HTTPServer(("127.0.0.1", 0), Refusing) as gateway:
        Thread(target=gateway.handle_request, daemon=True).start()
        url = f"http://me:s%40cret@127.0.0.1:{gateway.server_port}"
        with running([*RUN, "--metrics-push", url, script(tmp_path, HOLDS), 1], tmp_path) as job:
            wait_for(job.log.read_text)
            log = finish(job)
    assert logins == ["Basic bWU6c0BjcmV0"]
    assert ("403" in log, "cret" in log) == (True, False)


def test_a_member_does_not_get_the_rank_of_the_holders_target(tmp_path):
    port, name = free_port(), script(tmp_path, HOLDS)
    (tmp_path / "t").mkdir()
    command = [*RUN, "--metrics-port", port, "--metrics-file-sd", "t", name]
    found = [{"files": [f"{tmp_path}/t/*.json"]}]
    jobs = [{"job_name": "memviz", "honor_labels": True, "file_sd_configs": found}]
    with running([*command, 1], tmp_path, "a", **rank(8, 0)):
        wait_for(lambda: held(at(port)))
        with (
            running([*command, 2], tmp_path, "b"),
            prometheus(tmp_path, {"scrape_configs": jobs}) as server,
        ):
            query = "max by (rank) (memviz_in_use_bytes)"
            assert wait_for(lambda: server.by("rank", query)) == {"8": 1, None: 2}


def test_the_first_rank_answers_for_the_others_though_it_allocates_nothing(tmp_path):
    port, variables = free_port(2), {"MEMVIZ_WATCH": "numpy"}
    variables["MEMVIZ_METRICS_PORT"] = port
    idle, busy = (
        [sys.executable, "-c", "import numpy; input()"],
        [sys.executable, script(tmp_path, HOLDS), 6],
    )
    with (
        running(idle, tmp_path, "a", **variables, **rank(0, 0)),
        running(busy, tmp_path, "b", **variables, **rank(1, 1)),
    ):
        wait_for(lambda: held(at(port, "/metrics/all"), "rank") == {"0": 0, "1": 6})


def test_a_scripts_own_modules_and_prometheus_client_are_left_for_it_to_import(tmp_path):
    for name in ("statistics", "html", "gzip", "socketserver"):
        script(tmp_path, f"print('my {name}')", f"{name}.py")
    code = """
        import numpy, sys, time
        numpy.ones(9), time.sleep(0.6)
        print("prometheus_client" in sys.modules)
        import statistics
    """
    variables = {"MEMVIZ_METRICS_PUSH": at(free_port(), ""), "MEMVIZ_WATCH": "numpy"}
    result = call([sys.executable, script(tmp_path, code)], tmp_path, **variables)
    assert result.stdout == "False\nmy statistics\n"
    assert "Connection refused" in result.stderr


@pytest.mark.parametrize(
    "code",
    [
        # One that fails after it has imported NumPy.
        "try: import cupy\nexcept ImportError: import numpy\nkept = numpy.ones(5)\ninput()",
        PROGRAMS / "own_watch_first.py",
    ],
    ids=["a failed import", "own watch first"],
)
def test_it_starts_whatever_the_order_of_imports(code, tmp_path):
    script(tmp_path, "import numpy, no_such_driver", "cupy.py")
    script(tmp_path, "import time; time.sleep(1)", "rmm.py")
    command = [sys.executable, script(tmp_path, code)]
    with running(
        command, tmp_path, MEMVIZ_METRICS_PORT=(port := free_port()), MEMVIZ_WATCH="numpy"
    ) as job:
        wait_for(lambda: held(at(port)) == {str(job.pid): 40})
        finish(job)


POOL = """
    import multiprocessing, os, time, numpy

    def work(_):
        numpy.ones(9), time.sleep(1)
        return len(os.listdir("out"))

    if __name__ == "__main__":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(max(pool.map(work, range(2), 1)), flush=True)
"""


def test_the_files_of_a_pools_killed_workers_go_with_their_parent(tmp_path):
    variables = dict.fromkeys(("MEMVIZ_METRICS_TEXTFILE", "MEMVIZ_METRICS_FILE_SD"), "out")
    variables |= {"MEMVIZ_METRICS_PORT": "0", "MEMVIZ_WATCH": "numpy"}
    result = call([sys.executable, script(tmp_path, POOL)], tmp_path, **variables)
    assert (result.stdout, os.listdir(tmp_path / "out")) == ("4\n", [])


def test_a_worker_whose_first_request_fails_is_heard_of(tmp_path):
    code = """
        import memviz, os
        pool = memviz.DirectAllocator(memviz.HostDevice(1024))
        for _ in range(3):
            if not os.fork():
                try:
                    pool.allocate(2048)
                finally:
                    os._exit(1)
            os.wait()
    """
    call([sys.executable, script(tmp_path, code)], tmp_path, MEMVIZ_METRICS_TEXTFILE="out")
    texts = [path.read_text() for path in (tmp_path / "out").iterdir()]
    failures = [
        s.value for text in texts for s in samples(text) if s.name == "memviz_failures_total"
    ]
    assert sum(failures) == 3
