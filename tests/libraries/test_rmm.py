"""RMM, live. The truth is its own statistics adaptor and `pool_size()`."""

from pathlib import Path

import pytest

from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(autouse=True)
def _needs_rmm():
    needs("rmm")


def test_requests_are_counted_under_each_resource_that_the_user_sets():
    run_job(PROGRAMS / "rmm_each_resource.py")


def test_a_replaced_resource_is_not_kept_alive():
    run_job(PROGRAMS / "rmm_replaced_resource.py")


def test_a_resource_set_behind_our_back_is_said_to_be_missed_and_then_followed():
    run_job(PROGRAMS / "rmm_set_unseen.py")


@pytest.mark.gpu
def test_counters_go_on_through_reinitialize_and_rmms_own_tools_still_work(tmp_path):
    run_job(PROGRAMS / "rmm_reinitialize.py", str(tmp_path / "log.csv"))


def test_an_adaptors_peak_counts_only_when_it_is_reached():
    run_job(PROGRAMS / "rmm_adaptor_peak.py")


def test_a_block_may_be_freed_through_a_later_resource_as_pytorch_does():
    run_job(PROGRAMS / "rmm_later_resource.py")


def test_once_the_resource_is_in_the_users_hands_the_figures_are_lower_bounds():
    run_job(PROGRAMS / "rmm_in_users_hands.py")
