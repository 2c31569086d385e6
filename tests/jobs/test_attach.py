"""Looking into a running job from outside: `attach()`, `--pid` and `memviz top`."""

import fcntl
import json
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import sys
import termios

import pytest

import memviz
from memviz.capture import sockets
from memviz.views.state.dashboard import DashboardState
from tests.support.runs import DATA, MEMVIZ, call, script
from tests.support.tools import ROOT, MiB, wait_for

JOB = """
import sys, numpy as np
kept = []
print("ready", flush=True)
for line in sys.stdin:
    for _ in range(int(line)):
        kept.append(np.empty(2**20, "u1"))
    for _ in range(50_000):
        np.empty(8)
    print("done", flush=True)
"""


@pytest.fixture
def start(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MEMVIZ_ATTACH_DIR", str(tmp_path_factory.mktemp("s")))
    jobs, pipes = [], dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def started(mebibytes, launcher=(*MEMVIZ, "run"), code=JOB, **variables):
        environment = os.environ | {"MEMVIZ_WATCH": "numpy", "PYTHONPATH": str(ROOT)} | variables
        command = [*launcher, script(tmp_path, code)]
        jobs.append(
            job := subprocess.Popen(command, cwd=tmp_path, text=True, env=environment, **pipes)
        )
        assert job.stdout.readline() == "ready\n"
        grow(job, mebibytes)
        return job

    yield started
    for job in jobs:
        with job:
            job.kill()


def grow(job, mebibytes):
    print(mebibytes, file=job.stdin, flush=True)
    assert job.stdout.readline() == "done\n"


def test_it_follows_a_job_until_that_ends_and_then_says_so(start, tmp_path):
    job = start(3)
    with memviz.attach(job.pid) as run:
        dashboard = DashboardState(run.data)
        dashboard.update(thoroughly=True)
        grow(job, 4)
        site = run.summary().sites[0]
        assert (site.in_use_bytes, site.code) == (7 * MiB, 'kept.append(np.empty(2**20, "u1"))')
        dashboard.update(thoroughly=True)
        (pool,) = dashboard.pools()
        assert (pool["allocations"], pool["jumps"][0]["bytes"]) == (100_007, 7 * MiB + 64)
        assert dashboard.moment(pool["id"], pool["jumps"][0])["in_use"] == 7 * MiB + 64
        assert len(run.to_pandas()) == 200_007

        told = call([*MEMVIZ, "summary", "--json", "--pid", str(job.pid)], tmp_path)
        assert json.loads(told.stdout)["pools"] == run.summary().to_dict()["pools"]
        call([*MEMVIZ, "report", "--pid", str(job.pid), "-o", "now.html"], tmp_path)
        assert f"memviz: process {job.pid}" in (tmp_path / "now.html").read_text()

        job.communicate("")
        assert "has gone. These are its last figures" in repr(run.summary())
        assert (job.returncode, run.data.is_live, sockets.pids()) == (0, False, [])


def test_one_variable_turns_on_only_that(start):
    job = start(2, [sys.executable], MEMVIZ_ATTACH="1")
    with memviz.attach(job.pid) as run:
        assert run.summary().pools[0].in_use_bytes == 2 * MiB
    assert job.communicate("") == ("", "")


def test_readers_that_stall_or_talk_nonsense_hold_nothing_up(start):
    job = start(1)
    with socket.socket(socket.AF_UNIX) as stalled, socket.socket(socket.AF_UNIX) as odd:
        for reader, question in ((stalled, b'{"events": true}\n'), (odd, b"GET / HTTP/1.1\n")):
            for _ in range(4):
                grow(job, 0)
            reader.connect(str(sockets.path_of(job.pid)))
            reader.sendall(question)
        assert odd.recv(9) == b""
        grow(job, 1)
        with memviz.attach(job.pid) as run:
            assert run.summary().pools[0].in_use_bytes == 2 * MiB
        assert "memviz: warning" not in job.communicate("", timeout=20)[1]


def test_only_its_own_user_can_reach_it(start):
    job = start(1)
    assert sockets.folder().stat().st_mode & 0o777 == 0o700
    if os.geteuid() != 0:
        return  # only root can be another user
    folder = os.open(sockets.folder(), os.O_RDONLY)
    reader = f"""import os, socket
os.fchdir({folder}), os.setuid(65534)
(reader := socket.socket(socket.AF_UNIX)).connect("{job.pid}.sock")
print(reader.recv(9))"""
    options = {"pass_fds": [folder], "capture_output": True, "text": True, "timeout": 30}
    assert "PermissionError" in subprocess.run([sys.executable, "-c", reader], **options).stderr
    for path in (sockets.folder(), sockets.path_of(job.pid)):
        path.chmod(0o777)
    assert subprocess.run([sys.executable, "-c", reader], **options).stdout == "b''\n"
    os.close(folder)


def test_a_process_that_is_not_watched_is_named_with_the_cure(start, tmp_path):
    with pytest.raises(ProcessLookupError, match="MEMVIZ_ATTACH=1"):
        memviz.attach(os.getpid())
    told = call([*MEMVIZ, "summary", "--pid", str(2**31 - 1)], tmp_path)
    assert (told.returncode, told.stderr) == (2, f"memviz: There is no process {2**31 - 1}.\n")
    assert "memviz run train.py" in call([*MEMVIZ, "top"], tmp_path).stdout


def test_a_stopped_job_is_named_at_once_and_answers_when_it_is_resumed(start, tmp_path):
    job = start(1)
    command = [*MEMVIZ, "summary", "--pid", job.pid]
    job.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)
    told = call(command, tmp_path, seconds=25)
    assert (told.returncode, told.stdout) == (2, "")
    assert f"is stopped, so it can't answer. Resume it with `kill -CONT {job.pid}`" in told.stderr
    job.send_signal(signal.SIGCONT)
    assert "1.0 MiB" in call(command, tmp_path).stdout


def test_top_refuses_a_number_that_is_too_large_for_a_pid(tmp_path):
    told = call([*MEMVIZ, "top", 2**40], tmp_path)
    assert (told.returncode, told.stderr.startswith("memviz: pid must be from 1")) == (2, True)


def test_top_prints_a_recording_once_within_80_columns(tmp_path):
    told = call([*MEMVIZ, "top", DATA / "recordings/v4-layers.memviz"], tmp_path)
    for words in (
        "pytorch cuda:0",
        "3.3 GiB",
        "model.layers.*.mlp",
        "train.py:19",
        "out of memory",
    ):
        assert words in told.stdout
    assert max(map(len, told.stdout.splitlines())) <= 80


@pytest.mark.slow
def test_top_follows_two_ranks_in_a_terminal(start):
    pyte = pytest.importorskip("pyte")
    ranks = [start(5 + 4 * rank, RANK=str(rank), WORLD_SIZE="2") for rank in range(2)]
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    stream = pyte.ByteStream(screen := pyte.Screen(80, 24))
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    top = subprocess.Popen([*MEMVIZ, "top"], cwd=ROOT, env=environment | {"TERM": "xterm"}, **ends)

    def shows(row, words):
        def is_there():
            while select.select([ours], [], [], 0)[0]:
                stream.feed(os.read(ours, 2**16))
            return words in screen.display[row]

        wait_for(is_there, 30)

    try:
        shows(3, "9.0 MiB")
        assert screen.display[2].split()[:2] == [str(ranks[0].pid), "0"]
        shows(23, "q quit")
        shows(10, "5.0 MiB")
        os.write(ours, b"j")
        shows(10, "9.0 MiB")
        grow(ranks[1], 3)
        shows(10, "12.0 MiB")
        os.write(ours, b"M")
        shows(2, str(ranks[1].pid))
        os.write(ours, b"q")
        wait_for(lambda: shows(0, "") or top.poll() is not None, 30)
        assert top.returncode == 0
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(theirs)


def test_a_job_that_closes_every_descriptor_keeps_the_files_that_it_opens_next(start):
    code = """import os, time, numpy
print("ready", flush=True), input(), print("done", flush=True), input()
os.closerange(3, 256)
files = [open(f"{n}.txt", "w") for n in range(8)]
time.sleep(1)
[(file.write("x"), file.close()) for file in files]
print("done", flush=True)
"""
    job = start(0, [sys.executable], code, MEMVIZ_ATTACH="1")
    with memviz.attach(job.pid):
        grow(job, 0)


def test_top_tells_apart_files_of_one_name(tmp_path):
    for machine in ("n0", "n1"):
        (tmp_path / machine).mkdir()
        memviz.open(DATA / "pytorch/leak.pickle.gz").save(tmp_path / machine / "run.memviz")
    rows = call([*MEMVIZ, "top", "."], tmp_path).stdout.splitlines()[1:3]
    assert [row.split()[0] for row in rows] == ["n0/run", "n1/run"]
