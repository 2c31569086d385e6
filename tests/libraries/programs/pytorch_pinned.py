"""Pinned memory is shown as far as PyTorch knows it."""

import sys

import memviz
from tests.support.live import MiB, pool_of

import torch

watch = memviz.watch()
torch.cuda.init()
kept = torch.empty(3 * MiB, dtype=torch.uint8, pin_memory=True)
for _ in range(3):
    torch.empty(MiB, dtype=torch.uint8, pin_memory=True)
if not hasattr(torch.cuda, "host_memory_stats"):
    assert "pinned host memory is not shown" in repr(watch.summary())
    sys.exit()
pool = pool_of(watch, "pytorch-pinned", "host")
assert pool.reserved_bytes == 5 * MiB
torch.cuda.reset_accumulated_host_memory_stats()
for _ in range(7):
    torch.empty(MiB, dtype=torch.uint8, pin_memory=True)
assert pool_of(watch, "pytorch-pinned", "host").allocations in (11, None)
assert pool.in_use_bytes == (4 * MiB if torch.__version__ >= "2.13" else None)
