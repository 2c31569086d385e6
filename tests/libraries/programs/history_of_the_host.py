"""Prints how many entries the program's own history of pinned memory has, in and after a watch."""

import sys

import memviz
from tests.support.live import MiB, empty, pool_of

import torch


def entries():
    torch.empty(MiB, dtype=torch.uint8, pin_memory=True)
    return sum(e["action"] == "alloc" for e in torch.cuda.memory._snapshot()["host_traces"])


torch.cuda.init()
watch = memviz.watch("pytorch") if sys.argv[1] == "during" else None
torch.cuda.memory._record_memory_history(
    stacks="python", record_cuda=False, record_pinned_host_memory=True
)
print(entries())
watch = memviz.watch("pytorch") if sys.argv[1] == "after" else watch
kept = empty(MiB)
if watch:
    assert pool_of(watch).in_use_bytes == MiB
print(entries())
if watch:
    watch.stop()
print(entries())
