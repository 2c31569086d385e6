"""Counters go on through `reinitialize`. Takes the name of RMM's log."""

import sys

import memviz
from tests.support.live import GiB, MiB, device_of, fails, nvml_says, pool_of

import rmm
import rmm.statistics
from rmm import reinitialize

watch = memviz.watch()
direct = rmm.DeviceBuffer(size=MiB)
pool = pool_of(watch, "rmm")
assert (pool.in_use_bytes, pool.reserved_bytes, pool.lower_bounds) == (MiB, MiB, ())
del direct
for lap in (1, 2):
    reinitialize(pool_allocator=True, initial_pool_size=lap * GiB)
    grown = rmm.DeviceBuffer(size=1000)
    grown.resize(3 * GiB)  # from C++
    with rmm.statistics.statistics():
        inner = rmm.DeviceBuffer(size=512)
        assert rmm.statistics.get_statistics().current_bytes == 512
        assert pool_of(watch, "rmm").in_use_bytes == 3 * GiB + 512
    assert fails(MemoryError, lambda: rmm.DeviceBuffer(size=2**40))
    pool = pool_of(watch, "rmm")
    assert pool.reserved_bytes == rmm.mr.get_current_device_resource().pool_size()
    assert (pool.allocations, pool.failures) == (1 + 3 * lap, lap), pool
    assert device_of(watch).outside_bytes == nvml_says() - pool.reserved_bytes < GiB
    del grown, inner
reinitialize(logging=True, log_file_name=sys.argv[1])
assert rmm.get_log_filenames()[0].endswith("log.dev0.csv") and nvml_says() < GiB
rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
kept = rmm.DeviceBuffer(size=MiB)
assert pool_of(watch, "rmm").reserved_bytes is device_of(watch).outside_bytes is None
