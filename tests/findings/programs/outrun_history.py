"""A run that outruns its history. Takes the detail, and True if it is to leak."""

import sys

import memviz
from tests.support.live import churn, here, strip_symbols

detail, leaks = sys.argv[1], sys.argv[2] == "True"
import torch

if detail == "counters":
    strip_symbols()
watch, kept = memviz.watch(detail=detail, history_events=20_000), []
for step in range(400):
    churn(150, [], step % 3, most=22)
    kept[len(kept) if leaks else 0 :] = [torch.empty(20_000, device="cuda")]
    line = here(-1)
    if detail == "counters":
        watch.data.read()
found = [(f.kind, f.site) for f in watch.summary().findings if f.pool == "pytorch"]
site = line if detail == "full" else None
assert found == [("leak", site)] * leaks, found
