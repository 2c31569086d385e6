"""The size that `fit` gives runs under the cap, and one a tenth larger does not."""

import memviz
from tests.support.live import GiB, fails

import torch
from tests.support.models import Model, tokens

model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters())


def step(size):
    model(tokens(512 * size)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


step(1)
torch.cuda.empty_cache()
before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
largest = memviz.fit(step, capacity_bytes=GiB)
assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == before
step(2 * largest)
torch.cuda.empty_cache()
torch.cuda.set_per_process_memory_fraction(GiB / torch.cuda.mem_get_info()[1])
step(largest)
assert fails(torch.cuda.OutOfMemoryError, step, largest + 1 + largest // 10), largest.forecast
