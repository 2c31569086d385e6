"""Settings that the program changes stay in force until it sets them again, in a replay too."""

import random

import memviz
from tests.support.live import agree, churn

import torch

CHANGES = [
    "expandable_segments:True",
    "expandable_segments:False",
    "roundup_power2_divisions:4",
    "max_split_size_mb:32",
    "expandable_segments:True,roundup_power2_divisions:2",
    "",
]
watch, live, chance = memviz.watch("pytorch"), [], random.Random(1)
for seed in range(12):
    torch.cuda.memory._set_allocator_settings(chance.choice(CHANGES))
    churn(60, live, seed, most=27)
agree(watch)
result = watch.what_if()
(baseline,) = result.baselines
assert baseline.replayed_peak_reserved_bytes == torch.cuda.max_memory_reserved(), result
assert "changed PyTorch's settings 12 times" in " ".join(baseline.notes)
