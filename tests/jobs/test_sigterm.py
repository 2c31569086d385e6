"""SIGTERM, by which schedulers end jobs. What the job does alone is the truth."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import memviz
from tests.support.runs import MEMVIZ, call
from tests.support.scraping import at, finish, get, pushgateway, running, values
from tests.support.tools import MiB, figures, needs, wait_for

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")
WAITS = PROGRAMS / "waits_for_sigterm.py"
RUN = [*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with pushgateway(tmp_path_factory.mktemp("gateway")) as port:
        yield port


def every_outlet(gateway):
    files = ["--metrics-file-sd", "out", "--metrics-textfile", "out"]
    return ["--metrics-port", 0, *files, "--metrics-push", at(gateway, ""), "--metrics-window", 1]


def left_behind(folder, gateway):
    groups = values(at(gateway), "memviz_info", "pid")
    return len([*(folder / "out").glob("memviz-*")]) + len(groups)


def terminated(command, folder, is_ready=lambda: True):
    """Gives its exit status, and all that it printed."""
    with running(command, folder) as job:
        wait_for(lambda: "ready" in job.log.read_text() and is_ready())
        job.terminate()
        return job.wait(30), job.log.read_text()


@pytest.mark.parametrize("how", ["sleep", "spin", "in_c_without_the_gil", "in_c_with_the_gil"])
def test_a_job_is_summed_up_and_tidied_away_and_then_dies_by_the_signal(how, gateway, tmp_path):
    command = [*RUN, *every_outlet(gateway), WAITS, how]
    status, said = terminated(command, tmp_path, lambda: left_behind(tmp_path, gateway) == 3)
    assert (status, left_behind(tmp_path, gateway)) == (-signal.SIGTERM, 0)
    assert said.count("memviz: summary") == 1
    assert "4.9 KiB" in said
    recording = memviz.open(tmp_path / "run.memviz")
    assert figures(recording, "numpy").in_use_bytes == 5000
    assert recording.summary().cut_short == (how == "in_c_with_the_gil")


@pytest.mark.parametrize(
    "how",
    [
        "exit_from_own_handler",
        "raise_again_from_own_handler",
        "go_on_after_own_handler",
        "put_the_earlier_handler_back",
        "ignore",
        "in_an_event_loop",
    ],
)
def test_a_scripts_own_handling_ends_as_it_would_alone(how, tmp_path):
    alone = terminated([sys.executable, "-u", WAITS, how], tmp_path)
    status, said = terminated([sys.executable, "-u", *RUN[1:], WAITS, how], tmp_path)
    before, _, summary = said.partition("memviz: summary")
    assert (status, before.strip()) == (alone[0], alone[1].strip())
    assert "4.9 KiB" in summary
    assert not memviz.open(tmp_path / "run.memviz").summary().cut_short


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pools_workers_count_only_their_own_arrays_and_end_whole(method, gateway, tmp_path):
    def held():
        return sorted(values(at(gateway), "memviz_in_use_bytes", "pid", pool="numpy").values())

    command = [*RUN, *every_outlet(gateway), PROGRAMS / "pool_of_workers.py", method]
    with running(command, tmp_path) as job:
        wait_for(lambda: held() == [MiB, MiB, 8 * MiB])
        finish(job)
    assert left_behind(tmp_path, gateway) == 0, get(at(gateway))
    workers = [memviz.open(path) for path in tmp_path.glob("run.pid*.memviz")]
    assert [figures(each, "numpy").in_use_bytes for each in workers] == [MiB, MiB]
    assert not any(each.summary().cut_short for each in workers)


def test_a_child_that_is_terminated_as_it_is_forked_leaves_its_parents_work_alone(tmp_path):
    options = ["--metrics-port", 0, "--metrics-file-sd", "out"]
    job = call([*RUN, *options, PROGRAMS / "terminates_new_children.py"], tmp_path)
    assert (job.stdout, job.stderr.count("memviz: summary")) == ("1\n", 1), job.stderr
    assert not memviz.open(tmp_path / "run.memviz").summary().cut_short


@pytest.mark.parametrize("how", ["pool", "subprocesses"])
def test_nothing_outlives_a_job_whose_whole_group_is_signalled(how, tmp_path):
    def survivors():
        alive = (p for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie")
        return [p for p in alive if group_of(p.pid) == job.pid]

    with running([*RUN, PROGRAMS / "starts_processes.py", how], tmp_path) as job:
        wait_for(lambda: "ready" in job.log.read_text())
        assert len(survivors()) > 2
        os.killpg(job.pid, signal.SIGTERM)
        assert job.wait(30) == -signal.SIGTERM
        wait_for(lambda: not survivors(), 10)


def group_of(pid):
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(pid)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_workers_finish_their_recordings(method, tmp_path):
    needs("torch")
    job = call([*RUN, PROGRAMS / "persistent_loader.py", method], tmp_path)
    assert (job.returncode, "Error" in job.stderr) == (0, False), job.stderr
    workers = [memviz.open(path) for path in tmp_path.glob("run.pid*.memviz")]
    assert [figures(each, "numpy").peak_in_use_bytes // MiB for each in workers] == [16, 16]
    assert not any(each.summary().cut_short for each in workers)
