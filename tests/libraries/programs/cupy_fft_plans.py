"""The FFT plans of every thread are named."""

import memviz
from tests.support.live import pool_of

watch = memviz.watch()
import cupy
from concurrent.futures import ThreadPoolExecutor
from memviz.model.units import format_bytes


def transform(length):
    cupy.fft.fft(cupy.ones(length, "complex64"))
    return cupy.fft.config.get_plan_cache().get_curr_memsize()


with ThreadPoolExecutor(1) as elsewhere:
    theirs, ours = elsewhere.submit(transform, 1_000_003).result(), transform(2_000_003)
    assert theirs and ours and pool_of(watch, "cupy").in_use_bytes == theirs + ours
    assert f"FFT plans hold {format_bytes(theirs + ours)}" in repr(watch.summary())
    cupy.fft.config.get_plan_cache().clear()
    assert f"FFT plans hold {format_bytes(theirs)}" in repr(watch.summary())
