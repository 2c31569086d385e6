"""A loop over one input that fills the pool."""

import memviz

watch = memviz.watch("torch")
import torch
from torch import nn
from tests.findings.programs.mlp import batch, build, cap, found

model, optimizer = build()


def fill(make, grad):
    global watch
    watch, kept = memviz.watch("torch"), []
    layers = make().cuda()
    x = batch()
    with torch.set_grad_enabled(grad), contextlib.suppress(torch.OutOfMemoryError):
        for _ in range(1000):
            kept.append(layers(x))
    return found(watch)[0].message


import contextlib


def layer():
    return nn.Linear(1024, 1024), nn.ReLU()


cap(400)
message = fill(lambda: nn.Sequential(*layer()), False)
assert "a leak" in message and "no_grad" not in message and "graph" not in message, message
message = fill(lambda: nn.Sequential(*[m for _ in range(4) for m in layer()]), True)
assert "a leak" in message and "autograd graph" in message, message
