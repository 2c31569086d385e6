"""A job under `memviz run` does what it would alone, and its sites are its own code as it ran."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")
RUN = [*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz"]
MAKE = "import numpy\ndef make():\n    return numpy.zeros(1000, 'uint8')\n"


def sites_in(folder):
    sites = memviz.open(folder / "run.memviz").summary().sites
    return {s.in_use_bytes: (Path(s.site).name, s.code) for s in sites if s.in_use_bytes}


def test_pytest_runs_where_warnings_are_errors(tmp_path):
    script(tmp_path, "def test_nothing(): pass", "test_it.py")
    script(tmp_path, "[pytest]\nfilterwarnings = error", "pytest.ini")
    result = call([*RUN, "-m", "pytest", "-W", "error", "-p", "no:benchmark"], tmp_path)
    assert (result.returncode, "1 passed" in result.stdout) == (0, True), result.stderr


def test_a_python_that_the_job_starts_loads_nothing_until_it_imports_a_library(tmp_path):
    listing = "import sys, json; print(json.dumps([*sys.modules]))"
    name = script(
        tmp_path, f"import subprocess as s, sys; s.run([sys.executable, '-c', {listing!r}])"
    )
    alone, watched = (
        set(json.loads(call([*start, name], tmp_path).stdout)) for start in ([sys.executable], RUN)
    )
    assert watched - alone <= {"sitecustomize", "_memviz_autostart"}


def test_an_edited_files_sites_have_the_code_that_ran_or_none(tmp_path):
    shutil.copy(PROGRAMS / "edits_itself.py", tmp_path)
    script(tmp_path, MAKE, "layers.py")
    assert call([*RUN, "edits_itself.py"], tmp_path).returncode == 0
    assert sites_in(tmp_path) == {
        2000: ("edits_itself.py:10", 'from_the_script = numpy.zeros(2000, "uint8")'),
        1000: ("layers.py:3", None),
    }


@pytest.mark.parametrize(("listed", "site"), [("layers.py", "job.py:2"), ("x.pth", "layers.py:3")])
def test_a_package_that_pip_put_in_any_folder_is_not_the_users_code(listed, site, tmp_path):
    """An editable install lists only a .pth file."""
    (records := tmp_path / "deps" / "layers-1.0.dist-info").mkdir(parents=True)
    (records / "RECORD").write_text(f"{listed},sha256=x,1\n")
    script(records.parent, MAKE, "layers.py")
    name = script(tmp_path, "import sys; sys.path.append('deps'); import layers\nx = layers.make()")
    assert call([*RUN, name], tmp_path).returncode == 0
    assert sites_in(tmp_path)[1000][0] == site
