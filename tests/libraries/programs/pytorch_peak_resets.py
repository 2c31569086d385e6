"""Peaks survive PyTorch's resets, and are never reset. Takes `full`, or `untracked`."""

import sys

import memviz
from tests.support.live import MiB, empty, pool_of, strip_symbols

import torch

if is_untracked := sys.argv[1] == "untracked":
    strip_symbols()

empty(500 * MiB)
watch = memviz.watch()
empty(64 * MiB)
hidden = pool_of(watch)
assert torch.cuda.max_memory_allocated() == 500 * MiB
if not is_untracked:
    assert (hidden.peak_in_use_bytes, hidden.lower_bounds) == (64 * MiB, ())
else:
    is_a_bound = "peak_in_use_bytes" in hidden.lower_bounds
    assert (hidden.peak_in_use_bytes, is_a_bound) in [(0, True), (64 * MiB, False)]  # if sampled
for size in (32, 128, 16):
    torch.cuda.reset_peak_memory_stats()
    empty(size * MiB)
    torch.cuda.reset_accumulated_memory_stats()
pool = pool_of(watch)
assert (pool.peak_in_use_bytes, pool.allocations, pool.frees) == (128 * MiB, 4, 4)
assert pool.lower_bounds == () and torch.cuda.max_memory_allocated() == 16 * MiB
