"""CuPy's part of `libraries/controls.py`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from memviz.devices.default import gpu_is_present


def out_of_memory_error() -> type[BaseException]:
    error: type[BaseException] = sys.modules["cupy"].cuda.memory.OutOfMemoryError
    return error


def release_cache() -> None:
    if gpu_is_present():
        sys.modules["cupy"].fft.config.get_plan_cache().clear()
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()


@contextmanager
def capped(nbytes: int) -> Iterator[None]:
    if not gpu_is_present():
        yield
        return
    pool = sys.modules["cupy"].get_default_memory_pool()
    before = pool.get_limit()
    pool.set_limit(min(nbytes, before or nbytes))
    try:
        yield
    finally:
        pool.set_limit(before)
