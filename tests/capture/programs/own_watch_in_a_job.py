"""A script's own watches of PyTorch, inside a job's that has only counters."""

import memviz

import torch
from memviz.api.watch import Watch
from memviz.libraries.choice import choose


def make(mib):
    return torch.empty(mib * 2**20, dtype=torch.uint8, device="cuda")


job = Watch(choose(("torch",)), "counters")
make(100)
with memviz.watch("torch") as own:
    make(30), make(1)
    assert own.data.read().pools[0].counters.allocations == 2
with memviz.watch("torch", detail="counters") as blind:
    make(30)
make(2)
ours, theirs, least = (watch.summary().pools[0] for watch in (own, job, blind))
assert (ours.peak_in_use_bytes, ours.allocations, ours.lower_bounds) == (31 << 20, 2, ())
assert own.summary().sites[0].site.startswith(f"{__file__}:")
assert (theirs.peak_in_use_bytes, theirs.allocations) == (100 << 20, 5)
assert "peak_in_use_bytes" not in theirs.lower_bounds
assert (least.peak_in_use_bytes, least.lower_bounds) == (30 << 20, ())
assert [site.site for site in blind.summary().sites] == ["(no stack)"]
