"""The lines that a what-if gives, run as they are under the capacity that it was given."""

import memviz
from tests.support.live import MiB, fails

import torch
from tests.support.models import Model, tokens

CAPACITY = 1000 * MiB


def train(*lines):
    model = Model(depth=8, words=100).cuda()
    exec("\n".join(lines), {"model": model})
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(tokens(16384)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


with memviz.watch("pytorch") as watch:
    train()
plan = watch.what_if(checkpoint=True, capacity_bytes=CAPACITY).checkpointing
assert plan.fits and 2 < len(plan.layers) < 8, plan
fewer = watch.what_if(checkpoint=plan.layers[:-2]).checkpointing
torch.cuda.empty_cache()
torch.cuda.reset_peak_memory_stats()
torch.cuda.set_per_process_memory_fraction(CAPACITY / torch.cuda.mem_get_info()[1])
train(*plan.lines)
peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
assert abs(plan.peak_requested_bytes / peak - 1) < 0.02, (plan, peak)
assert fails(torch.cuda.OutOfMemoryError, train, *fewer.lines)
