"""Keeps a model's outputs in several ways, of which one keeps a graph."""

import memviz

watch = memviz.watch("torch")
import torch
from tests.findings.programs.mlp import batch, build, found, train

model, optimizer = build()


def evaluate(keep, grad, hooked=()):
    global watch
    watch, kept = memviz.watch("torch"), []
    train(model, optimizer, 10)
    hooks = [m.register_forward_hook(lambda m, i, o: kept.append(o)) for m in hooked]
    with torch.set_grad_enabled(grad):
        for _ in range(40):
            kept.append(keep(model(batch())))
    messages = [(f.kind, "graph" in f.message, "no_grad" in f.message) for f in found(watch)]
    [hook.remove() for hook in hooks]
    return messages


assert evaluate(torch.sum, True) == [("leak", True, True)]
assert evaluate(lambda output: output, False) == [("leak", False, False)]
assert evaluate(torch.Tensor.detach, True) == [("leak", False, False)]
assert evaluate(len, False, hooked=model) == [("leak", False, False)]
assert evaluate(len, True) == []
