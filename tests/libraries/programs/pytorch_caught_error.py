"""A caught error is recorded with the state at that moment. Takes `full`, or `untracked`."""

import sys

import memviz
from memviz.model.sites import shorten
from tests.support.live import MiB, agree, churn, empty, here, strip_symbols

if is_untracked := sys.argv[1] == "untracked":
    strip_symbols()
watch = memviz.watch()
import torch

held = empty(64 * MiB)
empty(32 * MiB)
line = shorten(here(2))
try:
    torch.empty(2**40, dtype=torch.uint8, device="cuda")
except torch.cuda.OutOfMemoryError:
    del held
churn(4000, [], most=12)
pool = agree(watch)
what = f"was for 1.0 TiB at {line}"
if is_untracked:
    what = f"needed a segment of 1.0 TiB at {line}"
assert f"It {what}, with 64.0 MiB in use of 64.0 MiB" in pool.notes[0]
assert (pool.failures, pool.retries) == (1, 1)
assert (watch.to_pandas().kind == "failure").sum() == 1
assert watch.breakdown("failure").sites[0].bytes == 64 * MiB
assert "live.py" in watch.breakdown("failure").sites[0].name
