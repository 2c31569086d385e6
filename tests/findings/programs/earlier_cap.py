"""A cap from before the watch, and then a failure with no cap."""

import memviz
from tests.support.live import MiB, empty, fails, pool_of

watch = memviz.watch("torch")
import torch
from tests.findings.programs.mlp import build, cap, found

model, optimizer = build()

watch.stop()
cap(3000)
assert pool_of(memviz.watch("torch")).limit_bytes == 3000 * MiB
torch.cuda.set_per_process_memory_fraction(1.0)
watch = memviz.watch("torch")
# Never free, whatever other processes do meanwhile, since this one's context takes more.
assert fails(torch.OutOfMemoryError, empty, torch.cuda.mem_get_info()[1] - 100 * MiB)
assert (pool_of(watch).limit_bytes, found(watch)[0].capped) == (None, False)
