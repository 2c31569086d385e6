"""Fragments the pool, after inputs of one size and after inputs that vary."""

import memviz
from tests.support.live import MiB, empty  # noqa: F401 (the evaluated lines use them)

watch = memviz.watch("torch")
import torch
from tests.findings.programs.mlp import batch, build, found

model, optimizer = build()


def advice(rows):
    global watch
    torch.cuda.empty_cache()
    watch = memviz.watch("torch")
    with torch.no_grad():
        for count in rows:
            model(batch(count))
        for mib in range(100, 260, 20):
            eval("\n" * mib + "empty(mib * MiB)")  # each on a line of its own
    return [("pad" in f.message) for f in found(watch) if f.kind == "fragmentation"]


assert advice([4000] * 12) == [False], found(watch)
assert advice(range(4000, 16000, 1000)) == [True], found(watch)
