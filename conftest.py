"""Keeps each test, and each example in a docstring, from changing the figures of the next."""

import gc
import sys
import time

import pytest

from memviz.api import watch as api
from memviz.capture.recorder import HISTORY_EVENTS, RECORDER


@pytest.fixture(autouse=True)
def _leave_nothing_behind():
    yield
    if api._active is not None:
        api._active.stop()
    RECORDER.history.resize(HISTORY_EVENTS)
    gc.collect()
    _forget_surviving_arrays()


def _forget_surviving_arrays():
    """A library that is first used under a watch may keep some, which later watches would count."""
    if source := sys.modules.get("memviz.libraries.numpy.source"):
        for reading in RECORDER.read_pool(source._pool, "layout", named=False):
            for block in reading.blocks:
                source._ledger.free(time.monotonic_ns(), block.address, 0)
