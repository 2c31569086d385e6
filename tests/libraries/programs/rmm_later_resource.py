"""A block is freed through a later resource, as PyTorch does."""

import memviz
from tests.support.live import GiB, KiB, MiB, pool_of
from tests.libraries.programs.rmm_on_the_host import current, resource

watch = memviz.watch("rmm")
import rmm

rmm.mr.set_per_device_resource(0, below := resource())
first, second = current().allocate(MiB), current().allocate(KiB)
rmm.mr.set_per_device_resource(0, rmm.mr.LimitingResourceAdaptor(below, GiB))
current().deallocate(first, MiB)
assert (pool_of(watch, "rmm").in_use_bytes, pool_of(watch, "rmm").frees) == (KiB, 1)
watch.stop()
current().deallocate(second, KiB)
assert not [pool for pool in memviz.watch("rmm").summary().pools if pool.in_use_bytes]
