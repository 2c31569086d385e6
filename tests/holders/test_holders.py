"""`watch.holders()`, each in a process of its own so that no other test's arrays are about."""

import sys
from pathlib import Path

import numpy as np
import pytest

import memviz
from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")


def test_it_names_variables_items_attributes_views_and_cycles():
    run_job(PROGRAMS / "kinds_of_holder.py")


def test_a_local_variable_is_not_kept_alive_by_having_been_looked_at():
    run_job(PROGRAMS / "local_variable.py")


def test_it_stops_when_its_time_is_up_and_says_so():
    run_job(PROGRAMS / "out_of_time.py")


def test_in_a_notebook_outputs_and_the_last_traceback_are_named_and_the_fixes_work(tmp_path):
    needs("IPython")
    run_job(PROGRAMS / "notebook_outputs.py", IPYTHONDIR=str(tmp_path))


def test_in_a_notebook_the_call_tree_is_of_cells_also_once_saved(tmp_path):
    needs("IPython")
    run_job(PROGRAMS / "notebook_call_tree.py", tmp_path / "run.memviz", IPYTHONDIR=str(tmp_path))


def test_in_a_notebook_the_answer_prints_below_the_traceback(tmp_path):
    needs("IPython")
    printed = run_job(PROGRAMS / "notebook_failures.py", IPYTHONDIR=str(tmp_path)).stdout
    before, after, within = printed.split("why it ran out of memory")
    assert "OutOfMemoryError" in before
    assert "Cell [4], line 1" in after
    assert "Cell [2], line 1: 9.5 MiB" in after
    assert "more than the device has" in within


def test_a_models_tensors_go_by_their_own_names():
    needs("torch")
    run_job(PROGRAMS / "model_tensors.py")


@pytest.mark.gpu
def test_gpu_arrays_and_the_graph_that_a_loss_keeps():
    run_job(PROGRAMS / "gpu_arrays.py")


def test_arrays_inside_other_things_are_found_and_following_the_advice_frees_them():
    run_job(PROGRAMS / "nested_arrays.py")


def test_a_program_beside_the_interpreter_is_not_taken_for_a_library():
    """As /usr/src/app is, with Debian's Python."""
    names = {"np": np, "watch": memviz.watch("numpy")}
    code = "def main():\n    big = np.zeros(2**26)\n    return watch.holders(1)[0].name"
    exec(compile(code, f"{sys.base_prefix}/src/app/train.py", "exec"), names)
    assert names["main"]() == "main(): big"
