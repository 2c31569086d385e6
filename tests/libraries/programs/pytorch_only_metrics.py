"""A job that only serves metrics runs no recorder."""

import memviz
from tests.support.live import empty, scrape

import torch

for options, records in [({}, False), ({"detail": "full"}, True), ({}, False)]:
    watch = memviz.watch(**options)
    server = watch.serve_metrics(port=0)
    kept = empty(1000)
    assert torch._C._cuda_isHistoryEnabled() == records
    metrics = scrape(server, pool="pytorch")
    assert (metrics["requested_bytes"], metrics["allocations"]) == (1000, 1)
    assert ('ask for detail="full"' in repr(watch.summary())) != records
