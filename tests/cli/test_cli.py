import subprocess
import sys

import pytest

from memviz.cli.main import main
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


def test_the_demos_report_replaces_only_html(tmp_path, capfd):
    (mine := tmp_path / "train.py").write_text("mine")
    assert (main(["demo", "--report", str(mine)]), mine.read_text()) == (2, "mine")
    assert "is not HTML" in capfd.readouterr().err


def test_a_command_does_not_import_the_others():
    code = """import sys, memviz.cli.main
memviz.cli.main.main(["run"])
print(*sorted(name for name in sys.modules if name.startswith(("memviz.cli.", "memviz.api"))))"""
    assert run_python(code).stdout.split() == ["memviz.cli.main", "memviz.cli.run"]


@pytest.mark.parametrize("arguments", [[], ["dance"]])
def test_bad_usage_exits_2(arguments):
    command = [sys.executable, "-m", "memviz", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2
    assert "usage: memviz" in result.stderr
