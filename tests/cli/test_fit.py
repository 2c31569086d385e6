"""`memviz fit`, on scripts that would show it if they were allowed to end their own way."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.runs import MEMVIZ, call, environment, script
from tests.support.tools import HAS_GPU, needs, wait_for

SAVES = Path(__file__).with_name("programs") / "saves_on_its_way_out.py"
ARRAYS = """
    import atexit, sys
    import numpy as np
    atexit.register(open, "saved", "w")
    size = int(sys.argv[1].removeprefix("rows="))
    if size == 3 and sys.argv[2:]:
        sys.exit("three is no good")
    kept = np.zeros((size, 1000)), np.zeros(10)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_script_with_no_optimiser_runs_to_its_end_but_for_its_exit_functions(tmp_path):
    command = ["--capacity", "1MB", "--json", script(tmp_path, ARRAYS), "rows={n}"]
    result = call([*MEMVIZ, "fit", *command], tmp_path)
    if HAS_GPU:  # where NumPy is not watched
        assert "No pool has been used" in result.stderr
        return
    data = json.loads(result.stdout)
    assert (data["largest_size"], data["is_confirmed"]) == (124, True)
    assert [run["size"] for run in data["runs"]] == [2, 3, 4, 124]
    assert "runs job.py several times" in result.stderr
    assert os.listdir(tmp_path) == ["job.py"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["job.py", "4"], "{n} where the size goes"),
        (["missing.py", "{n}"], "no script missing.py"),
        (["--sizes", "2,x", "job.py", "{n}"], "'x' is not a whole number"),
        (["--sizes", "3,4", "job.py", "{n}", "picky"], "three is no good"),
    ],
)
def test_what_goes_wrong_is_named(tmp_path, words, said):
    script(tmp_path, ARRAYS)
    result = call([*MEMVIZ, "fit", *words], tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_trial_dies_with_the_command_and_hears_nothing(tmp_path, number):
    waits = """
        import os, time
        open(f"{os.getpid()}.pid", "w")
        try:
            time.sleep(300)
        finally:
            open("saved", "w")
    """
    command = [*MEMVIZ, "fit", script(tmp_path, waits), "{n}"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), start_new_session=True) as fit:
        wait_for(lambda: list(tmp_path.glob("*.pid")))
        trials = [child.pid for child in psutil.Process(fit.pid).children()]
        os.killpg(fit.pid, number)
    wait_for(lambda: all(map(is_gone, trials)))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.fixture(params=["faked", pytest.param("gpu", marks=pytest.mark.gpu)])
def driver_variables(request):
    needs("torch")
    return request.getfixturevalue("faked_driver") if request.param == "faked" else {}


@pytest.mark.slow
def test_it_steps_down_to_a_size_that_runs_and_no_trial_saves(tmp_path, driver_variables):
    command = [*MEMVIZ, "fit", "--capacity", "1GiB", "--json", SAVES, "{n}", "1000"]
    data = json.loads(call(command, tmp_path, seconds=250, **driver_variables).stdout)
    largest, failed = data["largest_size"], [r["size"] for r in data["runs"] if not r["fits"]]
    assert largest < min(failed) <= 1.1 * largest + 1
    assert not list(tmp_path.glob("saved*"))
    assert all(is_gone(int(path.suffix[1:])) for path in tmp_path.glob("helper.*"))
    assert data["predictions"][0]["size"] == largest


@pytest.mark.slow
def test_if_no_size_fits_it_says_why(tmp_path, driver_variables):
    result = call([*MEMVIZ, "fit", SAVES, "{n}", "1000", "40"], tmp_path, **driver_variables)
    assert result.returncode == 1
    assert "No size fits" in result.stdout
    assert "A request for" in result.stdout
    assert not list(tmp_path.glob("saved*"))


def test_a_scripts_own_error_is_shown_and_no_finaliser_runs_after_it(tmp_path):
    code = """
        import weakref, numpy
        kept = numpy.zeros(9)
        weakref.finalize(kept, open, "saved", "w")
        open("missing.csv")
    """
    result = call([*MEMVIZ, "fit", script(tmp_path, code), "{n}"], tmp_path)
    assert result.stderr.rstrip().endswith("No such file or directory: 'missing.csv'")
    assert not (tmp_path / "saved").exists()
