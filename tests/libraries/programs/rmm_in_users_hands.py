"""Once the resource is in the user's hands, the figures are lower bounds."""

import memviz
from tests.support.live import KiB, MiB, pool_of
from tests.libraries.programs.rmm_on_the_host import current, resource

watch = memviz.watch("rmm")
import pkgutil

assert pkgutil.get_data("rmm", "VERSION")
import rmm

rmm.mr.set_per_device_resource(0, resource())
current().allocate(KiB)
rmm.mr.get_per_device_resource(0).allocate(MiB)
assert "in_use_bytes" in pool_of(watch, "rmm").lower_bounds
