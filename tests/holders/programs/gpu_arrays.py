"""GPU arrays, and the graph that a loss keeps."""

import memviz
from tests.support.live import MiB

watch = memviz.watch()
import cupy
import torch

results = {"row": cupy.zeros((64, MiB), "uint8")[0]}
weights = torch.ones(8 * MiB, device="cuda", requires_grad=True)
total = sum(weights.exp().sum() for _ in range(8))
holders = watch.holders()
assert [(h.name, h.library, h.device) for h in holders[:2]] == [
    ("results['row']", "cupy", "cuda:0"),
    ("weights", "pytorch", "cuda:0"),
]
assert holders[0].is_view and "These keep a graph alive: total" in repr(holders)
