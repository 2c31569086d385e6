"""A replaced resource is not kept alive."""

import weakref

import memviz
from tests.support.live import pool_of
from tests.libraries.programs.rmm_on_the_host import current, resource

import rmm

watch, release = memviz.watch("rmm"), lambda *_: None
rmm.mr.set_per_device_resource(0, rmm.mr.CallbackMemoryResource(lambda *_: 4096, release))
alive, release = weakref.ref(release), None
current().deallocate(current().allocate(1000), 1000)
held = current()
rmm.mr.set_per_device_resource(0, resource())
assert alive() is not None
del held
assert alive() is None and pool_of(watch, "rmm").allocations == 1
