"""Several libraries in one process. The truth is their own counters, and NVML."""

import sys
import types
from pathlib import Path

import pytest

import memviz
from tests.support.tools import needs, run_job

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.gpu
def test_each_pool_is_its_librarys_own_and_the_parts_add_up_to_nvmls_figure():
    needs("rmm")
    run_job(PROGRAMS / "together_own_pools.py")


@pytest.mark.gpu
def test_libraries_on_top_of_rmm_are_counted_once():
    needs("rmm", "numba")
    run_job(PROGRAMS / "together_on_rmm.py")


@pytest.mark.gpu
@pytest.mark.parametrize("context_comes", ["before", "after"])
def test_numbas_blocks_and_the_frees_that_it_puts_off(context_comes):
    needs("numba")
    run_job(PROGRAMS / "together_numba.py", context_comes)


@pytest.mark.gpu
def test_a_process_that_has_not_used_the_gpu_is_not_on_it_after_a_scrape():
    needs("rmm", "numba")
    run_job(PROGRAMS / "together_unused_gpu.py")


def test_a_library_that_we_cannot_see_into_is_named(monkeypatch, no_gpu):
    watch = memviz.watch()
    assert not watch.summary().notes
    for name in ("tensorflow", "mxnet"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert "can't see into TensorFlow or MXNet" in repr(watch.summary())
    assert not memviz.watch("numpy").summary().notes
