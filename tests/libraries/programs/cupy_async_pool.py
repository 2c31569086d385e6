"""The async pool's figures are the driver's, also during a capture."""

import random

import memviz
from tests.support.live import MiB, device_of, nvml_says, pool_of, scrape

watch = memviz.watch()
import cupy

pool, chance, live = cupy.cuda.MemoryAsyncPool(), random.Random(0), []
cupy.cuda.set_allocator(pool.malloc)
for step in range(60):
    live.append(cupy.ones(chance.randrange(1, 20 * MiB), "uint8"))
    if step % 3:
        del live[chance.randrange(len(live))]
    if step % 20 == 19:
        pool.free_all_blocks()
    seen = pool_of(watch, "cupy-async")
    assert seen.in_use_bytes == pool.used_bytes()
    assert seen.reserved_bytes == pool.total_bytes()
assert seen.requested_bytes == sum(array.nbytes for array in live), seen
assert device_of(watch).outside_bytes == nvml_says() - pool.total_bytes()
server, stream = watch.serve_metrics(port=0), cupy.cuda.Stream(non_blocking=True)
with stream:
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    assert scrape(server, pool="cupy-async")["in_use_bytes"] == seen.in_use_bytes
    live[0].fill(7)
    stream.end_capture().launch()
    assert int(live[0][0]) == 7
