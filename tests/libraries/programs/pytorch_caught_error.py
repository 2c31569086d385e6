"""A caught error is recorded with the state at that moment. Takes the detail."""

import sys

import memviz
from memviz.model.sites import shorten
from tests.support.live import MiB, agree, churn, empty, here

detail = sys.argv[1]
watch = memviz.watch(detail=detail)
import torch

held = empty(64 * MiB)
empty(32 * MiB)
line = shorten(here(2))
try:
    torch.empty(2**40, dtype=torch.uint8, device="cuda")
except torch.cuda.OutOfMemoryError:
    del held
churn(40_000, [], most=12)
pool = agree(watch)
what = f"was for 1.0 TiB at {line}"
if detail == "counters":
    what = "needed a segment of 1.0 TiB"
assert f"It {what}, with 64.0 MiB in use of 64.0 MiB" in pool.notes[0]
assert (pool.failures, pool.retries) == (1, 1)
assert (watch.to_pandas().kind == "failure").sum() == 1
