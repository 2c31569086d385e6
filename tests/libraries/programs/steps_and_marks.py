"""Optimiser steps do not push out the user's own marks."""

import memviz
from tests.support.live import frame_of

watch = memviz.watch()
import torch

watch.mark("loaded")
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
for _ in range(1500):
    optimizer.step()
watch.stop()
assert [mark["name"] for mark in frame_of(watch)["run"]["marks"]] == ["loaded"]
assert (watch.to_pandas().name == "optimizer step").sum() == 1500
