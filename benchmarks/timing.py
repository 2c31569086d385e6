"""Times variants of one loop, interleaved, and prints each as a ratio to the first."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import numpy as np

import memviz

ROUNDS = 101
DEPTH = 25

Loop = Callable[[], object]
Setting = Callable[[], AbstractContextManager[object]]


def has_gpu() -> bool:
    return isinstance(memviz.DirectAllocator().device, memviz.CudaDevice)


def describe_machine() -> str:
    parts = [f"Python {platform.python_version()}", f"NumPy {np.__version__}"]
    if has_gpu():
        import cupy

        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        parts += [f"CuPy {cupy.__version__}", name]
    return ", ".join(parts)


def seconds_at_depth(loop: Loop, depth: int) -> float:
    if depth > 1:
        return seconds_at_depth(loop, depth - 1)
    start = time.perf_counter()
    loop()
    return time.perf_counter() - start


def compare(title: str, steps: int, variants: Mapping[str, tuple[Setting, Loop]]) -> None:
    """Each round runs every variant once. The first round warms up, and is left out."""
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(ROUNDS + 1):
        for name, (setting, loop) in variants.items():
            with setting():
                times[name].append(seconds_at_depth(loop, DEPTH))
    baseline = next(iter(times.values()))[1:]
    print(f"\n{title}")
    for name, (_, *seconds) in times.items():
        ratios = [ours / theirs for ours, theirs in zip(seconds, baseline, strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4)
        step_us = statistics.median(seconds) / steps * 1e6
        print(f"  {name:<26}{step_us:9.2f} µs {median:7.2f}×  (quartiles {low:.2f} to {high:.2f})")
