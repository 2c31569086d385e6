"""Sums a loss at each step. Takes what to add: `loss` or `loss.item()`."""

import sys

import memviz
from tests.support.live import here

keep = sys.argv[1]
watch = memviz.watch()
import torch

model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU()).cuda()
total = 0
for _ in range(40):
    loss = model(torch.randn(512, 512, device="cuda")).square().mean()
    line = here(-1)
    total += loss if keep == "loss" else loss.item()
found = [f for f in watch.summary().findings if f.pool]
assert [(f.kind, f.site) for f in found] == [("leak", line)] * (keep == "loss")
assert all("loss.item()" in f.message and f.figures["seconds_until_full"] for f in found)
