"""Who held the peak is pulled before the history loses it."""

import time

import memviz
from tests.support.live import MiB, agree, churn, here, sites_of

watch = memviz.watch()
import torch

optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
for step in range(40):
    if step == 2:
        line = torch.empty(100 * MiB, device="cuda") is None or here()
    churn(2000, [], most=12)
    optimizer.step()
    time.sleep(0.02)
assert agree(watch).gaps and sites_of(watch)[line].at_peak_bytes == 400 * MiB
