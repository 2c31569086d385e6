"""A snapshot has only the last settings. Its segments show some of the earlier ones."""

import memviz
from tests.support.live import MiB, empty

import torch

change = torch.cuda.memory._set_allocator_settings


def what_if_after(settings):
    torch.cuda.memory._record_memory_history(stacks="python")
    change(settings)
    for size in range(30, 230, 10):
        empty(size * MiB)
    change("expandable_segments:False")
    empty(MiB)
    run = memviz.open(torch.cuda.memory._snapshot())
    torch.cuda.memory._record_memory_history(None)
    torch.cuda.empty_cache()
    return run, run.what_if()


_, result = what_if_after("expandable_segments:True")
assert result.baselines[0].replayed_peak_reserved_bytes == torch.cuda.max_memory_reserved()
assert result.advice is None, result

run, result = what_if_after("roundup_power2_divisions:2")  # which leaves no such sign
assert abs(result.baselines[0].replay_error_bytes) > 500 * MiB, result
assert result.advice is None, result
assert "PYTORCH_CUDA_ALLOC_CONF" not in str(run.summary())
