"""Each of two swapped devices is matched to its GPU by UUID."""

import memviz
from tests.support.live import GiB, MiB, agree, device_of, empty, scrape

watch = memviz.watch()
import torch  # noqa: F401

kept = empty(64 * MiB, "cuda:0")
assert [d.device for d in watch.summary().devices if d.uuid] == ["cuda:0"]
more = empty(128 * MiB, "cuda:1")
for index, (digit, pools, others) in enumerate([("2", 64, 200), ("1", 128, 100)]):
    agree(watch, index)
    gpu = device_of(watch, f"cuda:{index}")
    assert gpu.uuid.startswith(f"GPU-{digit * 8}-")
    parts = gpu.reserved_bytes, gpu.outside_bytes, gpu.other_processes_bytes, gpu.free_bytes
    assert parts[:3] == (pools * MiB, 300 * MiB, others * MiB)
    assert sum(parts) == gpu.capacity_bytes == 4 * GiB
assert scrape(watch.serve_metrics(port=0), device="cuda:1")["outside_bytes"] == 300 * MiB
