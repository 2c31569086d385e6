"""Each block's activations are what autograd saves in it, and the backward pass has its line."""

from collections import Counter
from pathlib import Path

import memviz
from tests.support.runs import line_in

import torch
from tests.support import models
from tests.support.models import Model, blocks_by_layer, tokens

model, batch = Model().cuda(), tokens()
weights = {t.untyped_storage().data_ptr() for t in (*model.parameters(), *model.buffers(), batch)}
made_in, saved, inside = {}, {}, ["embed"]


def pack(tensor):
    storage = tensor.untyped_storage()
    if storage.data_ptr() not in weights:
        saved[storage.data_ptr()] = made_in.get(storage.data_ptr(), inside[-1]), storage.nbytes()
    return tensor


def enter(name):
    def before(module, arguments):
        made_in[arguments[0].data_ptr()] = inside[-1]  # a layer's input is the last one's
        inside.append(name)

    return before


parts = {f"layers.{n}": block for n, block in enumerate(model.layers)} | {"head": model.head}
hooks = [module.register_forward_pre_hook(enter(name)) for name, module in parts.items()]
with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
    output = model(batch)
truth = Counter(head=output.nbytes)
for name, nbytes in saved.values():
    truth[name] += nbytes
for hook in hooks:
    hook.remove()
del output

watch = memviz.watch("pytorch")
for _ in range(2):
    output = model(batch)
    found = Counter()
    for layer, nbytes in blocks_by_layer(watch, "activation").items():
        found[".".join(layer.split(".")[:2])] += nbytes
    assert found == truth, (found, truth)
    output.backward(torch.ones_like(output))
    del output

head_line = line_in(Path(models.__file__), "return self.head")
made = watch.to_pandas().query("kind == 'allocate' and role == 'gradient'")
forward = watch.to_pandas().query("kind == 'allocate' and role in ('activation', 'temporary')")
assert set(made.site) <= set(forward.site) and all("models.py:" in site for site in made.site)
assert set(made[made.layer == "head"].site) == {f"{models.__file__}:{head_line}"}
gradients = Counter()
for name, parameter in model.named_parameters():
    gradients[name.rpartition(".")[0]] += parameter.nbytes
assert made.groupby("layer").requested_bytes.sum().to_dict() == gradients
phases = {phase.name: phase.bytes for phase in watch.breakdown("end").phases}
assert phases["backward"] >= gradients.total()
assert "layers.*.mlp" in repr(watch.summary()) and "3 layers" in repr(watch.breakdown())
