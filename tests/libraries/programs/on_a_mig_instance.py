"""dcgm-exporter labels a MIG instance by its GPU's UUID, and by its number on that GPU."""

import memviz
from tests.support.live import MiB, empty, scrape

import torch  # noqa: F401

watch = memviz.watch("pytorch")
kept = empty(MiB)
found = scrape(watch.serve_metrics(port=0), UUID="GPU-of-the-parent", GPU_I_ID="7")
assert found["in_use_bytes"] == found["device_in_use_bytes"] == MiB
