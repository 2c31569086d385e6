"""Small blocks pin large segments under a cap, with a watch and then without."""

import memviz
from memviz.model.sites import shorten
from tests.support.live import MiB, empty, fails, here

import torch

torch.cuda.set_per_process_memory_fraction(1024 * MiB / torch.cuda.mem_get_info()[1])
watch, small, large = memviz.watch(), [], []
for _ in range(7):
    empty(128 * MiB)
    small.append(torch.empty(2 * MiB, dtype=torch.uint8, device="cuda"))
    line = shorten(here(-1))
    large.append(empty(126 * MiB))
del large
assert fails(torch.cuda.OutOfMemoryError, empty, 512 * MiB)
(failure,) = (f for f in watch.summary().findings if f.pool)
assert (failure.cause, failure.capped) == ("fragmentation", True)
assert f"{line} 882.0 MiB" in failure.message and "capped at" in failure.message
watch.stop()
assert "out_of_memory" not in [f.kind for f in memviz.watch().summary().findings]
memviz.watch("numpy")
try:
    empty(512 * MiB)
except torch.cuda.OutOfMemoryError:
    (late,) = (f for f in memviz.watch().summary().findings if f.pool)
assert (late.cause, late.capped) == ("fragmentation", True)
assert late.figures["requested_bytes"] == 512 * MiB
