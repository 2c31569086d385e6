"""PyTorch with options of its own. Its counters, and what it does unwatched, are the truth."""

import json
from pathlib import Path

import pytest

from tests.support.runs import MEMVIZ, call
from tests.support.tools import needs_pytorch

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")


def test_settings_that_change_are_replayed_as_they_changed(cuda):
    cuda(PROGRAMS / "changing_settings.py")


def test_a_snapshot_that_cannot_be_replayed_gets_no_advice(cuda):
    cuda(PROGRAMS / "settings_in_a_snapshot.py")


def test_a_pool_that_never_splits_is_replayed_as_one(cuda):
    needs_pytorch(10)
    cuda(PROGRAMS / "no_split_pool.py")


def test_the_programs_history_of_pinned_memory_is_left_on(faked):
    needs_pytorch(14)
    starts = ("never", "during", "after")
    counts = [faked(PROGRAMS / "history_of_the_host.py", start).stdout.split() for start in starts]
    assert counts == [["1", "2", "3"]] * 3


def test_a_snapshots_pinned_memory_is_shown(faked, tmp_path):
    needs_pytorch(14)
    faked(PROGRAMS / "pinned_in_a_snapshot.py", tmp_path / "snapshot.pt")


@pytest.mark.parametrize(("how", "status"), [("uncaught", 1), ("caught", 2)])
def test_a_rejected_request_is_a_failure_that_no_gate_passes(how, status, faked_driver, tmp_path):
    needs_pytorch(14)
    variables = {**faked_driver, "PYTORCH_CUDA_ALLOC_CONF": "throw_on_cudamalloc_oom:True"}
    call([*MEMVIZ, "run", "-o", "run.memviz", PROGRAMS / "rejected.py", how], tmp_path, **variables)
    gate = call(
        [*MEMVIZ, "summary", "run.memviz", "--json", "--fail-on", "out_of_memory"], tmp_path
    )
    summary = json.loads(gate.stdout)
    assert (gate.returncode, summary["pools"][0]["failures"]) == (status, 1)
    if how == "uncaught":
        assert summary["findings"][0]["site"].endswith("rejected.py:9")


def test_with_no_caching_the_summary_says_why_it_sees_nothing(cuda):
    cuda(PROGRAMS / "no_caching.py", PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def test_a_mig_instance_has_the_labels_that_dcgm_exporter_gives_it(faked):
    faked(PROGRAMS / "on_a_mig_instance.py", FAKE_MIG="1")
