"""A model's tensors go by their own names."""

import memviz
from tests.support.live import MiB

import torch

model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 2))
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
model(torch.ones(1024)).sum().backward()
optimizer.step()
first = torch.empty(8 * MiB, dtype=torch.bfloat16)[:10]
nothing = torch.empty(2**40, device="meta"), torch.ones(3).to_sparse()
holders = memviz.watch().holders(4)
assert (holders[0].name, holders[0].dtype) == ("first", "bfloat16") and holders[0].is_view
assert {holder.name for holder in holders[1:]} == {
    "model[0].weight",
    "model[0].weight.grad",
    "optimizer.state[<Parameter>]['momentum_buffer']",
}, holders
