import subprocess
import sys

import pytest

from tests.support.tools import ROOT, run_python

AS_MAIN = "import runpy; runpy.run_module('memviz', run_name='__main__')"


@pytest.mark.parametrize("device", ["host", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_the_demo_does_real_work_and_prints_the_summary(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "host" else {}
    result = run_python(AS_MAIN, "demo", PYTHONIOENCODING="ascii", **hidden)
    assert result.stderr == ""
    rows = [line.split() for line in result.stdout.splitlines()]
    assert {("frames", device), ("solver", device), ("weights", device)} <= {
        tuple(r[:2]) for r in rows
    }
    assert float(rows[1][-1].rstrip(".")) < 1e-4
    assert "cli/demo.py:" in result.stdout


@pytest.mark.parametrize("arguments", [[], ["dance"]])
def test_bad_usage_exits_2(arguments):
    command = [sys.executable, "-m", "memviz", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2
    assert "usage: memviz" in result.stderr
