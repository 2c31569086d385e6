"""An optimiser whose temporaries do not fit. Takes `foreach`: True or False."""

import sys

import memviz
from tests.support.live import fails

foreach = sys.argv[1] == "True"
watch = memviz.watch("torch")
import torch
from torch import nn
from tests.findings.programs.mlp import build, cap, found, train

model, optimizer = build()

del model, optimizer
cap(1200)
model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(64)]).cuda()
optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)
assert fails(torch.OutOfMemoryError, train, model, optimizer, 3) == foreach, found(watch)
for failure in found(watch):
    assert "optimiser state 512.0 MiB, parameters 256.0 MiB" in failure.message, failure
    assert "foreach=False" in failure.message
assert len(found(watch)) == foreach, found(watch)
