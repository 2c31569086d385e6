"""A failure names its layer, its phase and its step, and a leak its layer. Takes a file."""

import gc
import sys
from pathlib import Path

import memviz
from tests.support.live import MiB, fails
from tests.support.runs import line_in

import torch
from tests.support import models
from tests.support.models import Model, held_by, roles_of, tokens


def cap(nbytes):
    torch.cuda.set_per_process_memory_fraction(nbytes / torch.cuda.mem_get_info()[1])


def shrink(gradient):
    """Leaves no room for the next operator of the backward pass."""
    torch.cuda.empty_cache()
    cap(torch.cuda.memory_reserved() / 2)
    while not fails(torch.OutOfMemoryError, lambda: filler.append(torch.empty_like(gradient))):
        pass


watch, filler = memviz.watch("pytorch"), []
model = Model(depth=4).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(3):
    optimizer.zero_grad()
    if step == 2:
        down = model.layers[1].mlp.down
        down.register_forward_hook(lambda module, x, y: y.register_hook(shrink) and None)
    loss = model(tokens(8192)).square().mean()
    if fails(torch.OutOfMemoryError, loss.backward):
        break
    optimizer.step()
truth = held_by(model, optimizer)
filler.clear()
cap(2048 * MiB)
line = line_in(Path(models.__file__), "return self.down")
watch.save(sys.argv[1])
for run in (watch, memviz.open(sys.argv[1])):
    finding = run.summary().findings[0]
    place = f"in the backward pass of layers.1.mlp.down (support/models.py:{line}, step 3)"
    assert place in finding.message, finding.message
    assert (finding.layer, finding.site) == ("layers.1.mlp.down", f"{models.__file__}:{line}")
    assert "By layer: layers.*.mlp" in finding.message and "That is about" not in finding.message
    assert (
        roles_of(run.breakdown("failure")) == truth and 0 < truth["gradient"] < truth["parameter"]
    )
watch.stop()

watch, kept = memviz.watch("pytorch"), []
model = Model().cuda()
model.layers[2].mlp.up.register_forward_hook(lambda module, x, y: kept.append(y.detach()))
watch.mark("before")
with torch.no_grad():
    for _ in range(40):
        model(tokens(512))
(leak,) = watch.summary().findings
assert (leak.kind, leak.layer) == ("leak", "layers.2.mlp"), leak
changes = watch.diff("before")
assert (changes.layers[0].name, changes.layers[0].change_bytes) == ("layers.*.mlp", 80 * MiB)
assert (changes.roles[0].name, changes.roles[0].change_bytes) == ("activation", 80 * MiB)
watch.stop()


def main():
    """Its leak goes as it returns, as a script's does."""
    outputs = []
    with torch.no_grad():
        for _ in range(40):
            outputs.append(plain(tokens(512)))


del model, optimizer, down, loss
gc.collect()
plain, watch = Model().cuda(), memviz.watch("pytorch")
main()
watch.data.note_the_programs_end()
watch.save(sys.argv[1], overwrite=True)
assert [(f.kind, f.layer) for f in memviz.open(sys.argv[1]).summary().findings] == [
    ("leak", "head")
]
