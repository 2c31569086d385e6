"""Each role is what the model and its optimiser hold, at the end, at the peak and in between."""

import itertools
import sys

import memviz
from tests.support.live import agree, scrape

import torch
from tests.support.models import Model, held_by, roles_of, tokens

OPTIMIZERS = [
    lambda weights: torch.optim.AdamW(weights, foreach=True),
    lambda weights: torch.optim.AdamW(weights, fused=True),
    lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, foreach=False),
]


def train(optimizer_of, to_none, reentrant, autocast, is_late):
    watch = None if is_late else memviz.watch("pytorch")
    model = Model(reentrant=reentrant).cuda()
    optimizer, truths = optimizer_of(model.parameters()), {}

    def mark(name):
        if watch is not None:
            watch.mark(name)
            truths[name] = held_by(model, optimizer)

    for step in range(3):
        watch = watch or (memviz.watch("pytorch") if step else None)
        for part in range(2):
            with torch.autocast("cuda", torch.float16, enabled=autocast):
                loss = model(tokens()).square().mean()
            mark(f"forward {step} {part}")
            loss.backward()
            mark(f"backward {step} {part}")
        optimizer.step()
        mark(f"step {step}")
        optimizer.zero_grad(set_to_none=to_none)
    # Nothing has read the watch so far, and what it knows must not depend on that.
    watch.stop()
    watch.save(sys.argv[1], overwrite=True)
    for run in (watch, memviz.open(sys.argv[1])):
        for name, truth in truths.items():
            assert roles_of(run.breakdown(name)) == truth, (name, run.breakdown(name), truth)
        peak = run.breakdown("peak")
        assert roles_of(peak)["parameter"] == held_by(model)["parameter"]
        assert roles_of(peak)["optimizer_state"] == held_by(model, optimizer)["optimizer_state"]
        lineless = sum(site.bytes for site in peak.sites if site.name.startswith("("))
        assert is_late or lineless <= peak.in_use_bytes / 100 or not is_first, peak


ways = [(None, False), (True, False), (False, True), (None, True)]
for number, ((reentrant, autocast), is_late) in enumerate(itertools.product(ways, (False, True))):
    is_first = number == 0
    train(OPTIMIZERS[number % 3], number % 4 < 2, reentrant, autocast, is_late)

torch.cuda.reset_peak_memory_stats()
torch.cuda.reset_accumulated_memory_stats()
watch = memviz.watch("pytorch")
server = watch.serve_metrics(port=0)
with torch.device("cuda"):
    model = Model()
assert roles_of(watch.breakdown("end")) == held_by(model), "it has not been called"
model.half()
model(tokens()).sum().backward()
assert scrape(server, role="parameter")["role_bytes"] >= held_by(model)["parameter"]
assert roles_of(watch.breakdown("end")) == held_by(model), "it has been converted"
assert scrape(server, pool="pytorch")["role_bytes"] == agree(watch).in_use_bytes
workspaces = next(role.bytes for role in watch.breakdown("end").roles if role.name == "workspace")
before = torch.cuda.memory_allocated()
torch._C._cuda_clearCublasWorkspaces()
assert workspaces == before - torch.cuda.memory_allocated()
weights = model.head.weight.detach()
del model
assert roles_of(watch.breakdown("end"))["parameter"] == 0, "a tensor has outlived its model"
assert roles_of(watch.breakdown("peak"))["parameter"] > weights.nbytes
