"""Prints the line that a live watch advises, and the peak that it predicts."""

import os

import memviz

import torch
from tests.libraries.programs.whatif_work import work

watch = memviz.watch()
work()
result = watch.what_if()
assert result.baselines[0].replay_error_bytes == 0
outside = result.baselines[0].outside_bytes  # a real NVML may not name a container's process
assert outside is not None or "FAKED_DRIVER" not in os.environ
assert ("outside the pools" in str(result)) == (outside is not None)
print(result.advice.line, torch.cuda.max_memory_reserved() - result.advice.saving_bytes)
