"""An adaptor's peak counts only when it is reached."""

import memviz
from tests.support.live import GiB, pool_of
from tests.libraries.programs.rmm_on_the_host import current, resource

import rmm

first, second = resource(), resource()
with memviz.watch("rmm"):
    rmm.mr.set_per_device_resource(0, first)
    held = current()
    held.deallocate(held.allocate(GiB), GiB)
watch = memviz.watch("rmm")
rmm.mr.set_per_device_resource(0, second)
current().deallocate(current().allocate(1000), 1000)
current().allocate(600)
rmm.mr.set_per_device_resource(0, first)
pool = pool_of(watch, "rmm")
assert (pool.in_use_bytes, pool.peak_in_use_bytes, pool.lower_bounds) == (600, 1000, ())
