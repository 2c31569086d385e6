"""One deep pass that fails, with weights that were made by workers."""

import memviz
from tests.support.live import fails

watch = memviz.watch("torch")
import torch
from torch import nn
from tests.findings.programs.mlp import batch, build, cap, found

model, optimizer = build()

from concurrent.futures import ThreadPoolExecutor

del model, optimizer
cap(1024)
with torch.device("meta"):
    layers = [m for _ in range(60) for m in (nn.Linear(1024, 1024), nn.GELU())]
model = nn.Sequential(*layers)
with ThreadPoolExecutor(2) as workers:
    for layer in model[::2]:
        layer.weight, layer.bias = nn.Parameter(workers.submit(batch, 1024).result()), None
assert fails(torch.OutOfMemoryError, lambda: model(batch(2048)))
(failure,) = found(watch)
assert "parameters 240.0 MiB" in failure.message, failure.message
assert [change.name for change in failure.changes] == ["no_grad", "smaller_batch"]
