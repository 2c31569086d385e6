"""Peaks survive PyTorch's resets, and are never reset. Takes the detail."""

import sys

import memviz
from tests.support.live import MiB, empty, pool_of

detail = sys.argv[1]
import torch

empty(500 * MiB)
watch = memviz.watch(detail=detail)
empty(64 * MiB)
hidden = pool_of(watch)
assert torch.cuda.max_memory_allocated() == 500 * MiB
if detail == "full":
    assert (hidden.peak_in_use_bytes, hidden.lower_bounds) == (64 * MiB, ())
else:
    assert hidden.peak_in_use_bytes == 0 and "peak_in_use_bytes" in hidden.lower_bounds
for size in (32, 128, 16):
    torch.cuda.reset_peak_memory_stats()
    empty(size * MiB)
    torch.cuda.reset_accumulated_memory_stats()
pool = pool_of(watch)
assert (pool.peak_in_use_bytes, pool.allocations, pool.frees) == (128 * MiB, 4, 4)
assert pool.lower_bounds == () and torch.cuda.max_memory_allocated() == 16 * MiB
