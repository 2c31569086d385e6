"""Where NVML does not name the process, its share is unknown."""

import memviz
from tests.support.live import MiB, device_of, empty, scrape

watch = memviz.watch()
import torch  # noqa: F401

kept, gpu = empty(64 * MiB), device_of(watch)
assert gpu.process_bytes is gpu.outside_bytes is gpu.other_processes_bytes is None
assert gpu.free_bytes == (4096 - 464) * MiB and "containers" in repr(watch.summary())
assert "outside_bytes" not in scrape(watch.serve_metrics(port=0))
