"""Scrapes, ports, jobs that serve, and Debian's Prometheus programs."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import urllib.parse
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.runs import environment
from tests.support.tools import program, wait_for

AWKWARD = 'a "naïve"\npool\\'


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=20) as reply:
        return reply.read().decode()


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def scrape(server, **labels):
    """{(name, the other labels' values): value} of the samples that have these labels."""
    return {
        (s.name, *(v for k, v in sorted(s.labels.items()) if k not in labels)): s.value
        for s in samples(get(server.url))
        if labels.items() <= s.labels.items()
    }


def values(url, name, by, **labels):
    """{the label `by`: value}, or nothing while nothing answers."""
    try:
        found = [s for s in samples(get(url)) if s.name == name]
    except OSError:
        return {}
    return {s.labels.get(by): s.value for s in found if labels.items() <= s.labels.items()}


def at(port, path="/metrics"):
    return f"http://127.0.0.1:{port}{path}"


def is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def free_port(in_a_row=1):
    """Below those that the system hands out, so that no client is given it meanwhile."""
    while True:
        first = random.SystemRandom().randrange(20_000, 32_000)
        with contextlib.suppress(OSError):
            for port in range(first, first + in_a_row):
                socket.create_server(("127.0.0.1", port)).close()
            return first


@contextlib.contextmanager
def running(command, folder, name="log", **variables):
    """Its output is in `process.log`. It ends with all that it started."""
    with open(folder / name, "w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment(**{key: str(value) for key, value in variables.items()}),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    process.log = folder / name
    try:
        yield process
    finally:
        process.terminate()  # torchrun ends its ranks, which are in sessions of their own
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        print(process.log.read_text()[-1500:])


def finish(process):
    """For a job that waits for a line."""
    process.communicate(b"\n", timeout=60)
    assert process.returncode == 0
    return process.log.read_text()


class Prometheus:
    def __init__(self, port):
        self.port = port

    def api(self, route, **parameters):
        url = at(self.port, f"/api/v1/{route}?{urllib.parse.urlencode(parameters)}")
        return json.loads(get(url))["data"]

    def by(self, label, query):
        """{that label: value}"""
        result = self.api("query", query=query)["result"]
        found = {series["metric"].get(label): float(series["value"][1]) for series in result}
        assert len(found) == len(result), result
        return found


@contextlib.contextmanager
def _server(name, folder, port, *options):
    command = [program(name), f"--web.listen-address=127.0.0.1:{port}", *options]
    with running(command, folder, f"{name}.log"):
        wait_for(lambda: is_open(port))
        yield port


@contextlib.contextmanager
def prometheus(folder, config):
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with _server("prometheus", folder, free_port(), *options) as port:
        wait_for(lambda: _is_ready(port))
        yield Prometheus(port)


def _is_ready(port):
    with contextlib.suppress(OSError):
        return get(at(port, "/-/ready"))


def pushgateway(folder, port=None):
    return _server("prometheus-pushgateway", folder, port or free_port(), "--persistence.file=")


def node_exporter(folder, textfiles):
    options = ["--collector.disable-defaults", "--collector.textfile"]
    options.append(f"--collector.textfile.directory={textfiles}")
    return _server("prometheus-node-exporter", folder, free_port(), *options)
