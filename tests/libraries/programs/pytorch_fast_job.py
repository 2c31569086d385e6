"""A job that nobody reads for a while loses nothing. Takes a file to save to."""

import sys

import memviz
from tests.support.live import MiB, agree, churn, here, sites_of

watch = memviz.watch()
import torch

kept, line = torch.empty(MiB, device="cuda"), here()
agree(watch)
brief = torch.empty(100 * MiB, device="cuda") is None or here()
later, other = torch.empty(2 * MiB, device="cuda"), here()
churn(40_000, live := [], most=21)
pool, sites = agree(watch), sites_of(watch)
assert (pool.gaps, pool.lower_bounds, pool.unattributed_bytes) == (0, (), 0)
assert (sites[line].at_peak_bytes, sites[other].in_use_bytes) == (4 * MiB, 8 * MiB)
assert sites[brief].at_peak_bytes == 400 * MiB
events = watch.to_pandas().query("pool == 'pytorch'")
assert events.time_ns.is_monotonic_increasing and (events.kind == "allocate").sum() == 40_003
watch.stop()
watch.save(sys.argv[1])
assert memviz.open(sys.argv[1]).summary().to_dict() == watch.summary().to_dict()
