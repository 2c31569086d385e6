"""Requests are counted under each resource that the user sets."""

import memviz
from tests.support.live import MiB, fails, pool_of
from tests.libraries.programs.rmm_on_the_host import current, resource

watch = memviz.watch()
import rmm

theirs = rmm.mr.StatisticsResourceAdaptor(resource())
rmm.mr.set_per_device_resource(0, theirs)
assert rmm.mr.get_per_device_resource(0) is theirs
first = current()
kept = first.allocate(1000)
first.deallocate(first.allocate(MiB), MiB)
pool, true = pool_of(watch, "rmm"), theirs.allocation_counts
assert (pool.in_use_bytes, pool.peak_in_use_bytes) == (true.current_bytes, true.peak_bytes)
assert (pool.allocations, pool.frees, pool.reserved_bytes) == (2, 1, None)
assert not pool.lower_bounds and not pool.notes
theirs.push_counters()
assert pool_of(watch, "rmm").in_use_bytes == 1000
theirs.pop_counters()

rmm.mr.set_per_device_resource(0, rmm.mr.LimitingResourceAdaptor(resource(), 8 * MiB))
current().allocate(2 * MiB)
first.deallocate(kept, 1000)
assert fails(MemoryError, current().allocate, 7 * MiB)
pool = pool_of(watch, "rmm")
assert (pool.in_use_bytes, pool.allocations, pool.limit_bytes) == (2 * MiB, 3, 8 * MiB)
assert "It was for 7.0 MiB at" in pool.notes[0]
watch.stop()
assert type(current()) is rmm.mr.LimitingResourceAdaptor
