"""A history that wraps leaves a gap and whole figures. Takes a file to save to."""

import sys

import memviz
from tests.support.live import MiB, agree, churn, here, sites_of

watch = memviz.watch()
import torch

kept, line = torch.empty(MiB, device="cuda"), here()
agree(watch)
torch.empty(100 * MiB, device="cuda")
made_in_the_gap, other = torch.empty(2 * MiB, device="cuda"), here()
churn(40_000, live := [], most=21)
pool, sites = agree(watch), sites_of(watch)
assert pool.gaps == 1 and pool.lower_bounds == ("flushes",) and not pool.unattributed_bytes
assert (sites[line].at_peak_bytes, sites[other].in_use_bytes) == (4 * MiB, 8 * MiB)
assert sites["(unattributed)"].at_peak_bytes == 400 * MiB
assert "its history has a gap" in repr(watch.summary())
churn(100, live)
assert agree(watch).gaps == 1
events = watch.to_pandas().query("pool == 'pytorch'")
assert events.time_ns.is_monotonic_increasing and "gap" in set(events.kind)
assert events.pool_in_use_bytes.iloc[0] == 0 <= events.pool_in_use_bytes.min()
watch.stop()
watch.save(sys.argv[1])
assert memviz.open(sys.argv[1]).summary().to_dict() == watch.summary().to_dict()
