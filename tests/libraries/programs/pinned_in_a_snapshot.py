"""A snapshot's pinned memory is a pool of its own, also in a file from torch.save()."""

import sys

import memviz
from tests.support.live import MiB, empty, pool_of

import torch

torch.cuda.init()
torch.cuda.memory._record_memory_history(stacks="python", record_pinned_host_memory=True)
kept = empty(MiB), torch.empty(64 * MiB, dtype=torch.uint8, pin_memory=True)
torch.empty(8 * MiB, dtype=torch.uint8, pin_memory=True)
torch.save(torch.cuda.memory._snapshot(), sys.argv[1])
run = memviz.open(sys.argv[1])
pinned = pool_of(run, "pytorch-pinned", "host")
assert (pinned.in_use_bytes, pinned.reserved_bytes) == (64 * MiB, 72 * MiB), pinned
assert pool_of(run).in_use_bytes == MiB
