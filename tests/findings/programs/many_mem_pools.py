"""Fills the device with the caches of private pools."""

import os

import memviz
from tests.support.live import MiB, empty, fails

watch = memviz.watch("torch")
import torch
from tests.findings.programs.mlp import build, cap, found

model, optimizer = build()

cap(2048)
pools = []


def fill(count):
    for _ in range(count):
        pools.append(torch.cuda.MemPool())
        with torch.cuda.use_mem_pool(pools[-1]):
            empty(300 * MiB)


fill(1)
assert not found(watch)
fill(5)
assert [f.kind for f in found(watch)] == ["private_pools"]
assert watch.what_if().advice is None
assert fails(torch.OutOfMemoryError, empty, 600 * MiB)
(failure,) = found(watch)
assert failure.cause == "full" and "private pools" in failure.message.partition("\n")[0]
os._exit(0)
