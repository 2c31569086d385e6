"""5,000 allocate and free pairs of 32 B, against the driver: `python benchmarks/pairs.py`."""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

from timing import compare, describe_machine, has_gpu

import memviz

PAIRS = 5000

T = TypeVar("T")


def pairs(allocate: Callable[[int], T], free: Callable[[T], object]) -> None:
    for _ in range(PAIRS):
        free(allocate(32))


def main() -> None:
    if not has_gpu():
        sys.exit("This benchmark compares with cudaMalloc, so it needs CuPy and a GPU.")
    from cupy.cuda import runtime

    print(describe_machine())
    # Without a live neighbour, the driver would map and unmap a whole page for each pair.
    neighbour = runtime.malloc(32)
    loops = {"cudaMalloc and cudaFree": functools.partial(pairs, runtime.malloc, runtime.free)}
    for allocator in (memviz.ArenaPool(), memviz.BucketPool(), memviz.DirectAllocator()):
        loop = functools.partial(pairs, allocator.allocate, allocator.free)
        loops[type(allocator).__name__] = loop
    compare("a pair of 32 B", PAIRS, {name: (nullcontext, loop) for name, loop in loops.items()})
    runtime.free(neighbour)


if __name__ == "__main__":
    main()
