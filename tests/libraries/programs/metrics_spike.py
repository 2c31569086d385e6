"""A spike below the highest peak, between scrapes. Takes the detail."""

import sys
import time

import memviz
from tests.support.live import MiB, empty, scrape

detail = sys.argv[1]
import torch  # noqa: F401

empty(512 * MiB)
server = memviz.watch("torch", detail=detail).serve_metrics(port=0)
spike = empty(64 * MiB)
time.sleep(1)
del spike
for _ in range(2):
    seen = scrape(server, pool="pytorch")
    assert (seen["in_use_bytes"], seen["recent_peak_in_use_bytes"]) == (0, 64 * MiB)
