"""Prints each loss, and what compiling did. Given `watched`, it also checks the roles."""

import sys
import warnings

import memviz
from tests.support.live import agree

mode, *watched = sys.argv[1:]
watch = memviz.watch("pytorch") if watched else None
import torch
from torch._dynamo.utils import counters
from tests.support.models import Model, held_by, roles_of

torch.manual_seed(0)
model = Model().cuda()
model.embed.requires_grad_(False)  # its gradient is summed in no fixed order
optimizer = torch.optim.AdamW(model.parameters())
forward = torch.compile(model, fullgraph=True, mode=mode)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(6):
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = forward(torch.randint(1000, (2048,), device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        print(loss.item().hex())
print(counters["stats"]["unique_graphs"], dict(counters["graph_break"]))
print(counters["inductor"]["cudagraph_skips"], sorted({str(w.message) for w in caught}))
if watch:
    pool, end, truth = agree(watch), watch.breakdown("end"), held_by(model, optimizer)
    assert (pool.gaps, bool(pool.private_bytes)) == (0, mode == "reduce-overhead")
    if pool.private_bytes:  # PyTorch does not count what a graph's replay hands out
        truth["gradient"] = roles_of(end)["gradient"]
    assert roles_of(end) == truth, (end, truth)
    peak = watch.breakdown("peak")
    assert not any(site.name.startswith("<") or "inductor" in site.name for site in peak.sites)
