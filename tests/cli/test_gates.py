"""`memviz summary` and the pytest marker as gates."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import memviz
from memviz.cli.main import main
from tests.formats.test_pytorch import truth
from tests.support.runs import DATA, MEMVIZ, call, line_in, script

PROGRAMS = Path(__file__).with_name("programs")

PEAK = truth("steady")["peak_in_use_bytes"]


@pytest.mark.parametrize(
    ("name", "options", "status"),
    [
        ("leak", [], 0),
        ("leak", ["--fail-on", "leak"], 1),
        ("steady", ["--fail-on", "leak", "--fail-on", "out_of_memory", "--max-peak", "8GiB"], 0),
        ("steady", ["--max-peak", PEAK], 0),
        ("steady", ["--max-peak", PEAK - 1], 1),
        ("oomfrag", ["--fail-on", "fragmentation"], 1),
        ("oomfull", ["--fail-on", "fragmentation"], 0),
        ("churn_capped_expandable", ["--fail-on", "out_of_memory"], 0),
        ("varlen_wrapped", ["--max-peak", "1GiB"], 1),
        ("leak", ["--fail-on", "leaks"], 2),
        ("leak", ["--at", "nowhere"], 2),
    ],
)
def test_the_status_tells_whether_a_gate_failed(name, options, status, tmp_path):
    file = DATA / "pytorch" / f"{name}.pickle.gz"
    result = call([*MEMVIZ, "summary", "--json", file, *options], tmp_path)
    assert result.returncode == status
    assert ("failed on" in result.stderr and "train.py" in result.stderr) == (status == 1)
    assert status == 2 or json.loads(result.stdout)["pools"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("short_nohistory", ["--max-peak", "300MiB"], "is only a lower bound"),
        ("short_nohistory", ["--fail-on", "leak"], "only its state at one moment"),
        ("short_nohistory", ["--fail-on", "out_of_memory"], "only its state at one moment"),
        ("varlen_wrapped", ["--max-peak", "8GiB"], "starts in mid-run"),
        ("varlen_wrapped", ["--fail-on", "leak"], None),
        ("short_nohistory", [], None),
    ],
)
def test_a_gate_does_not_pass_on_a_bound_or_without_a_history(name, options, cause, capfd):
    status = main(["summary", str(DATA / "pytorch" / f"{name}.pickle.gz"), *options])
    told = capfd.readouterr().err
    assert (status, "the gate can't tell" in told) == ((2, True) if cause else (0, False))
    assert not cause or (cause in told and "memviz run" in told)


@pytest.mark.parametrize("gate", [["--max-peak", "1GiB"], ["--fail-on", "leak"]])
@pytest.mark.parametrize(("size", "cut", "cause"), [(0, 0, "nothing"), (9, 9, "cut"), (9, 0, "")])
def test_a_gate_does_not_pass_on_an_empty_or_a_cut_recording(
    gate, size, cut, cause, tmp_path, capfd, no_gpu
):
    with memviz.watch("numpy") as watch:
        arrays = [np.empty(size)] if size else []
    watch.save(path := tmp_path / "run.memviz")
    os.truncate(path, path.stat().st_size - cut)
    assert main(["summary", str(path), *gate]) == (2 if cause else 0), arrays
    assert cause in capfd.readouterr().err
    (pool,) = (pool for pool in memviz.open(path).summary().pools if pool.name == "numpy")
    assert pool.printed("peak_in_use_bytes").startswith("≥") == bool(cut)


def test_a_cut_recording_that_shows_the_fault_fails_on_it(tmp_path):
    memviz.open(DATA / "pytorch" / "leak.pickle.gz").save(path := tmp_path / "run.memviz")
    os.truncate(path, path.stat().st_size - 1000)
    assert main(["summary", str(path), "--fail-on", "leak"]) == 1


def test_an_ordinary_trainer_passes_though_its_pinned_pool_tells_little():
    gates = ["--max-peak", "3GiB", "--fail-on", "leak", "--fail-on", "out_of_memory"]
    assert main(["summary", str(DATA / "jobs" / "healthy_trainer.memviz"), *gates]) == 0


def test_a_gate_does_not_pass_on_work_that_was_done_in_a_worker(tmp_path):
    code = """
        import multiprocessing, numpy as np
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(np.linalg.norm, [range(10**6)])
        np.arange(3)
    """
    call([*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", script(tmp_path, code)], tmp_path)
    assert main(["summary", str(tmp_path / "run.memviz"), "--max-peak", "1MiB"]) == 2


def test_a_gate_fails_on_a_peak_from_before_the_scripts_own_watch(tmp_path):
    code = """
        import memviz, numpy as np
        np.empty(2**27, "uint8")
        with memviz.watch("numpy"):
            np.empty(2**21, "uint8")
    """
    call([*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", script(tmp_path, code)], tmp_path)
    assert main(["summary", str(tmp_path / "run.memviz"), "--max-peak", "64MiB"]) == 1


def test_a_script_whose_leak_ends_with_its_main_is_still_caught(tmp_path):
    job = """
        import numpy as np
        def main():
            kept = []
            for step in range(50):
                kept.append((np.ones(10**6) * 2)[:2000].copy())
        main()
    """
    told = call(
        [*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", script(tmp_path, job)], tmp_path
    ).stderr
    assert "leak: Memory allocated at" in told
    assert call([*MEMVIZ, "summary", "run.memviz", "--fail-on", "leak"], tmp_path).returncode == 1


def test_the_marker_fails_a_test_above_a_peak_or_on_a_leak_and_prints_the_sites(tmp_path):
    tests = PROGRAMS / "marked_tests.py"
    name = script(tmp_path, tests, "test_it.py")
    options = ["-p", "memviz.pytest_plugin", "--strict-markers", "-q"]
    report = call([sys.executable, "-m", "pytest", *options, name], tmp_path).stdout
    assert "5 failed, 1 passed" in report
    assert "can't tell: no watched pool was used" in report
    high, leak = (f"test_it.py:{line_in(tests, code)}" for code in ("2**21", "kept.append"))
    for told in (f"{high} 2.0 MiB", f"{leak} keeps growing", "'laek' is not a kind"):
        assert told in report
    assert "rose by 2.0 MiB" in report
    assert "rose by 72 B" not in report
