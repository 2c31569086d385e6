"""`memviz run` leaves a script as it is. The truth is plain Python."""

import os
import re
import signal
import socket
import subprocess
import sys
import zipfile

import pytest

from tests.support.runs import MEMVIZ, call, environment, script
from tests.support.tools import needs

RUN = [*MEMVIZ, "run", "--watch", "numpy"]

SHOW_ALL = """
    import atexit, inspect, os, signal, sys, threading
    print(__name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()))
    print(sys.argv, sys.path, sys.flags, sys.warnoptions, vars(sys.modules[__name__]) is globals())
    print(repr(sys.stdin.read()), sys.stdout.write_through, len(inspect.stack()))
    print([signal.getsignal(n) for n in sorted(signal.valid_signals())], threading.enumerate()[1:])
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []), sys.excepthook, "numpy" in sys.modules)
    atexit.register(print, "at exit", file=sys.stderr)
"""


def assert_as_plain(folder, *command, options=(), **more):
    plain = call([sys.executable, *options, *command], folder, "in\n", **more)
    run = [sys.executable, *options, *RUN[1:], "-o", "run.memviz", *command]
    ours = call(run, folder, "in\n", **more)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert ours.stderr.partition("memviz: summary of")[0] == plain.stderr
    return ours


@pytest.mark.parametrize("how", [["job.py"], ["-m", "job"], ["-mjob"], ["app"], ["app.zip"]])
def test_a_script_sees_what_it_would_under_plain_python(tmp_path, how):
    script(tmp_path, SHOW_ALL)
    (tmp_path / "app").mkdir()
    script(tmp_path, SHOW_ALL, "app/__main__.py")
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.write(tmp_path / "job.py", "__main__.py")
    ours = assert_as_plain(tmp_path, *how, "-o", "--", "--help", "-m", "a b", "")
    assert "at exit\nmemviz: summary of process" in ours.stderr


@pytest.mark.parametrize("options", [["-u", "-W", "error", "-O"], ["-X", "dev"]])
def test_the_interpreters_own_options_pass_on(tmp_path, options):
    ours = assert_as_plain(tmp_path, script(tmp_path, SHOW_ALL), options=options)
    assert ours.stderr.rstrip().endswith("memviz summary run.memviz")


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("sys.exit(3)", 3),
        ("sys.exit('gave up')", 1),
        ("os._exit(4)", 4),
        ("def f(): 1 / 0\nf()", 1),
        ("if", 1),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
        ("signal.signal(15, lambda *_: sys.exit(5)); os.kill(os.getpid(), 15); time.sleep(60)", 5),
        ("sys.stdout.close(); sys.stderr = None; os.chdir('/')", 0),
    ],
)
def test_it_ends_as_it_would_and_then_the_summary_is_printed(tmp_path, ending, code):
    ours = assert_as_plain(tmp_path, script(tmp_path, f"import os, signal, sys, time\n{ending}"))
    assert ours.returncode == code
    assert ours.stderr.count("memviz: summary of") == 1
    assert "cut short" not in call([*MEMVIZ, "summary", "run.memviz"], tmp_path).stdout


def test_a_summary_that_cannot_be_written_leaves_the_exit_code(tmp_path):
    command, (reading, writing) = [*RUN, script(tmp_path, "")], os.pipe()
    os.close(reading)
    buffered = environment(PYTHONUNBUFFERED="")
    assert subprocess.call(command, cwd=tmp_path, env=buffered, stderr=writing) == 0
    os.close(writing)


def test_a_signal_that_the_script_waits_for_is_not_taken_by_our_threads(tmp_path):
    name = script(tmp_path, """
        import os, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [15])
        os.kill(os.getpid(), 15)
        time.sleep(0.3)
        print(int(signal.sigwait([15])), flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [15])
        os.kill(os.getpid(), 15)
    """)  # fmt: skip
    ours = call([*RUN, "-o", "run", "--metrics-port", "0", name], tmp_path)
    assert (ours.returncode, ours.stdout) == (-signal.SIGTERM, "15\n")


@pytest.mark.parametrize("command", [["missing.py"], ["-m", "missing"]])
def test_a_missing_script_leaves_no_recording(tmp_path, command):
    assert assert_as_plain(tmp_path, *command).returncode
    assert not list(tmp_path.iterdir())


def test_the_scripts_own_modules_and_sitecustomize_still_come_first(tmp_path):
    (tmp_path / "site").mkdir()
    script(tmp_path, "print('customized')", "site/sitecustomize.py")
    script(tmp_path, "MINE = 1", "json.py")
    name = script(tmp_path, "import json, sitecustomize; print(json.MINE, sitecustomize.__file__)")
    paths = f"{tmp_path / 'site'}:{environment()['PYTHONPATH']}"
    ours = call([*RUN, tmp_path / name], "/", PYTHONPATH=paths)
    assert ours.stdout.splitlines()[-2:] == ["customized", f"1 {tmp_path}/site/sitecustomize.py"]


def test_the_summary_names_the_scripts_lines(tmp_path):
    name = script(tmp_path, "import numpy as np\nkept = np.zeros(2**20, 'uint8')")
    assert re.search(r"job.py:2 +numpy +1.0 MiB .* kept = np", call([*RUN, name], tmp_path).stderr)
    assert "job.py" not in call([*RUN, "--detail=counters", name], tmp_path).stderr


def test_running_out_of_memory_prints_the_state_at_that_moment_a_few_times(tmp_path):
    name = script(tmp_path, """
        import memviz, sys
        pool = memviz.DirectAllocator(memviz.HostDevice(capacity_bytes=2**22), name="small")
        def attempt():
            held = pool.allocate(3 * 2**20)
            try:
                pool.allocate(2**21)
            finally:
                pool.free(held)
        for _ in range(20):
            try:
                attempt()
            except MemoryError:
                print("caught", file=sys.stderr)
    """)  # fmt: skip
    ours = call([*RUN, name], tmp_path)
    first = ours.stderr.partition("caught")[0]
    assert re.match(
        r"memviz: out of memory .* for 2.0 MiB failed at .*job.py:6 \(small on host", first
    )
    assert re.search(r"job.py:4 +small +3.0 MiB", first)
    assert (ours.returncode, ours.stderr.count("memviz: out of memory")) == (0, 3)
    assert "20 requests ran out of memory" in ours.stderr


def test_it_serves_metrics_and_a_taken_port_does_not_end_the_job(tmp_path):
    from urllib.request import urlopen

    name = script(tmp_path, "import numpy as np\nkept = np.zeros(999)\nprint(flush=True)\ninput()")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*RUN, "--metrics-port", "0", name]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), text=True, **pipes) as job:
        url = job.stderr.readline().split()[-1]
        job.stdout.readline()
        with urlopen(url) as page:
            assert b'memviz_in_use_bytes{device="host",pool="numpy"} 7992' in page.read()
        job.communicate("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ours = call([*RUN, "--metrics-port", taken.getsockname()[1], name], tmp_path, "\n")
    assert (ours.returncode, "already in use" in ours.stderr) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a script"),
        (["-m"], "needs a script"),
        (["--watch", "caffe", "job.py"], "is not one of"),
        (["--max-size", "lots", "job.py"], "'lots' is not a size"),
        (["--max-size", "1k", "job.py"], "64 KiB or more"),
        (["--metrics-port", "99999", "job.py"], "not a port"),
        (["-o", "nowhere/run", "job.py"], "folder does not exist"),
        (["-o", "-", "job.py"], "standard output"),
        (["-u", "job.py"], "python -u -m memviz run"),
        (["sh", "job.py"], "sh is a program"),
        (["-o", ".", "job.py"], "is a folder"),
        (["-o", "job.py", "--overwrite", "job.py"], "the script itself"),
    ],
)
def test_bad_usage_exits_2_before_the_script_runs(tmp_path, arguments, message):
    script(tmp_path, "print('ran')")
    ours = call([*MEMVIZ, "run", *arguments], tmp_path)
    assert (ours.returncode, ours.stdout) == (2, "")
    assert message in ours.stderr


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["--watch", "numpy", "job.py", "-o", "run.memviz"], "nothing is recorded"),
        (["--metrics-sites", "3", "job.py"], "no metrics are served"),
    ],
)
def test_an_option_that_does_nothing_is_warned_of(tmp_path, arguments, warning):
    script(tmp_path, "print('ran')")
    result = call([*MEMVIZ, "run", *arguments], tmp_path)
    assert (result.returncode, result.stdout, warning in result.stderr) == (0, "ran\n", True)


def test_pytorch_with_no_gpu_is_said_to_be_unseen(tmp_path):
    needs("torch")
    job = script(tmp_path, "import torch; kept = torch.ones(1000)")
    result = call([*MEMVIZ, "run", "--watch", "torch", job], tmp_path, CUDA_VISIBLE_DEVICES="")
    assert "does not see PyTorch's CPU tensors" in result.stderr
