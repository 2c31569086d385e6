"""Optimiser steps become marks, and torch.compile does not notice."""

from pathlib import Path

import pytest

from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")

JOB = PROGRAMS / "steps_compiled.py"


@pytest.mark.parametrize("watch_comes", ["first", "after compiling"])
def test_steps_are_marked_with_no_warning_break_or_recompile(watch_comes):
    needs("torch")
    told = run_job(JOB, watch_comes).stderr
    assert "memviz" not in told


def test_steps_do_not_push_out_the_users_own_marks():
    needs("torch")
    run_job(PROGRAMS / "steps_and_marks.py")
