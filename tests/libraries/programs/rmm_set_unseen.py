"""A resource set behind our back is said to be missed, and then followed."""

import memviz
from tests.support.live import pool_of
from tests.libraries.programs.rmm_on_the_host import current, resource

import rmm  # noqa: F401
from rmm.mr import set_per_device_resource

watch = memviz.watch()
set_per_device_resource(0, resource())
current().allocate(1000)
watch.summary()
current().allocate(500)
pool = pool_of(watch, "rmm")
assert pool.in_use_bytes == 500 and "in_use_bytes" in pool.lower_bounds
assert "requests were missed" in pool.notes[0]
