"""A watch begun after a caught error names the holders."""

import memviz
from tests.support.live import MiB, empty, fails

import torch

model = torch.nn.Linear(1, 1)
model.weight = torch.nn.Parameter(torch.empty(64 * MiB, device="cuda"))
outputs = [empty(200 * MiB) for _ in range(3)]
assert fails(torch.cuda.OutOfMemoryError, empty, 2**40)
(failure,) = (f for f in memviz.watch().summary().findings if f.pool)
assert (failure.cause, failure.figures["requested_bytes"]) == ("full", None)
assert "outputs 600.0 MiB, model 256.0 MiB" in failure.message
assert "parameters 256.0 MiB" in failure.message
