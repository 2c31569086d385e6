"""Fails in its first forward pass, and prints the finding beside what the step really needs."""

import json
import sys

import memviz
from tests.support.live import MiB, fails

watch = memviz.watch("pytorch")
import torch
from tests.support.models import Model, tokens

model = Model(depth=12, words=100).cuda()
model.layers[1].requires_grad_(False)
trained = [weights for weights in model.parameters() if weights.requires_grad]
optimizer = torch.optim.AdamW(trained) if sys.argv[1] == "train" else None


def step():
    model(tokens(16384)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


torch.cuda.set_per_process_memory_fraction(800 * MiB / torch.cuda.mem_get_info()[1])
assert fails(torch.cuda.OutOfMemoryError, step)
finding = watch.summary().to_dict()["findings"][0]
if optimizer:
    torch.cuda.set_per_process_memory_fraction(1.0)
    step()
    step()
truth = {"real_need_bytes": torch.cuda.max_memory_allocated()}
print(json.dumps(finding | truth | {"trained_mib": sum(w.nbytes for w in trained) / MiB}))
