import asyncio
from pathlib import Path

import numpy as np
import pytest

import memviz
from tests.support.live import frame_of
from tests.support.tools import MiB, figures, here, in_threads, run_python

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def watch():
    return memviz.watch("numpy")


def added(watch):
    seen = figures(watch, "numpy")
    return seen.in_use_bytes - seen.before_watch_bytes


def test_live_bytes_equal_tracemallocs_on_a_scipy_workload():
    run_python(PROGRAMS / "numpy_scipy_workload.py")


def test_arrays_are_charged_to_the_users_line_and_not_numpys(watch):
    array, line = np.ones((512, 256)), here()
    top = watch.summary().sites[0]
    assert (top.site, top.in_use_bytes, top.blocks) == (line, array.nbytes, 1)
    assert top.code.startswith("array, line = np.ones")


def test_it_reaches_threads_that_were_running_and_tasks(watch):
    arrays = []

    async def task():
        await asyncio.sleep(0)
        arrays.append(np.empty(MiB, "uint8"))

    asyncio.run(task())
    in_threads(lambda _: arrays.extend(np.empty(10, "uint8") for _ in range(500)), 8)
    assert added(watch) == MiB + 40_000
    in_threads(lambda _: arrays.clear())
    assert added(watch) == 0


def test_an_array_from_before_is_ignored_until_it_is_resized():
    dropped, resized = np.empty(MiB, "uint8"), np.empty(10, "uint8")
    watch = memviz.watch("numpy")
    del dropped
    assert (added(watch), figures(watch, "numpy").frees) == (0, 0)
    resized.resize(5000, refcheck=False)
    assert added(watch) == 5000


def test_the_next_watch_starts_from_the_blocks_then_live(watch):
    base = figures(watch, "numpy").in_use_bytes
    kept, dropped = np.empty(1000, "uint8"), np.empty(MiB, "uint8")
    watch.stop()
    del dropped
    seen = figures(memviz.watch("numpy"), "numpy")
    assert seen.in_use_bytes == seen.before_watch_bytes == seen.peak_in_use_bytes
    assert (seen.in_use_bytes - base, seen.allocations) == (kept.nbytes, 0)


def test_a_failure_is_recorded_and_unknowns_are_none(watch):
    with pytest.raises(MemoryError):
        np.empty(2**60, "uint8")
    seen = figures(watch, "numpy")
    assert (seen.failures, seen.hits, seen.misses, seen.device) == (1, None, None, "host")


def test_reading_adds_no_arrays_of_its_own(watch):
    buffer = memviz.SyncedMemory(64, device=memviz.HostDevice())
    buffer.mutable_cpu_data(), buffer.gpu_data()
    repr(watch.summary()), frame_of(watch)
    assert figures(watch, "numpy").allocations == 0


def test_stop_gives_numpy_its_own_handler_back():
    run_python(PROGRAMS / "numpy_own_handler.py")
