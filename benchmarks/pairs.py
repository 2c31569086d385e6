"""Pools and synced memory against the bare driver: `python benchmarks/pairs.py`."""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
from timing import Loop, Setting, compare, describe_machine, has_gpu, in_service

import memviz

PAIRS = 5000
COPY_BYTES = 256 * 2**20

T = TypeVar("T")

WATCHED = functools.partial(in_service, "cupy")


def pairs(allocate: Callable[[int], T], free: Callable[[T], object], steps: int) -> None:
    for _ in range(steps * PAIRS):
        free(allocate(32))


def small_blocks() -> None:
    from cupy.cuda import runtime

    # Without a live neighbour, the driver would map and unmap a whole page for each pair.
    neighbour = runtime.malloc(32)
    bare = functools.partial(pairs, runtime.malloc, runtime.free)
    variants: dict[str, tuple[Setting, Loop]] = {"cudaMalloc and cudaFree": (nullcontext, bare)}
    for pool in (memviz.BucketPool(), memviz.ArenaPool()):
        variants[type(pool).__name__] = WATCHED, functools.partial(pairs, pool.allocate, pool.free)
    compare(f"{PAIRS:,} pairs of 32 B", variants)
    runtime.free(neighbour)


def repeated(step: Callable[[], object], steps: int) -> None:
    for _ in range(steps):
        step()


def copies() -> None:
    import cupy
    import cupyx

    pinned, on_gpu = cupyx.zeros_pinned(COPY_BYTES, np.uint8), cupy.zeros(COPY_BYTES, np.uint8)
    synced = memviz.SyncedMemory(COPY_BYTES)

    def bare(to: int, source: int) -> None:
        cupy.cuda.runtime.memcpy(to, source, COPY_BYTES, cupy.cuda.runtime.memcpyDefault)

    def write_and_upload() -> None:
        synced.mutable_cpu_data()[0] ^= 1
        synced.gpu_data()

    # Each first takes the side that it has for writing, which copies nothing.
    ways = {
        "to the device": (
            functools.partial(bare, on_gpu.data.ptr, pinned.ctypes.data),
            write_and_upload,
        ),
        "to the host": (
            functools.partial(bare, pinned.ctypes.data, on_gpu.data.ptr),
            lambda: (synced.mutable_gpu_data(), synced.cpu_data()),
        ),
    }
    for way, (theirs, ours) in ways.items():
        variants = {
            "a bare pinned copy": (nullcontext, functools.partial(repeated, theirs)),
            "SyncedMemory": (WATCHED, functools.partial(repeated, ours)),
        }
        compare(f"256 MiB {way}", variants, 5)


if __name__ == "__main__":
    if not has_gpu():
        sys.exit("This benchmark compares with the CUDA driver, so it needs CuPy and a GPU.")
    print(describe_machine())
    small_blocks()
    copies()
