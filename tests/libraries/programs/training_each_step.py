"""A transformer's figures at every step. Given `compiled`, under torch.compile."""

import random
import sys

import memviz
from tests.support.live import agree, scrape, sites_of, stats_as_ours

watch = memviz.watch(detail="full")
server = watch.serve_metrics(port=0)
import torch  # noqa: F401
from tests.support.transformer import Training

training, chance = Training(compiled="compiled" in sys.argv), random.Random(0)
for step in range(40):
    training.step(chance.randrange(16, 512))
    metrics, true = scrape(server, pool="pytorch"), stats_as_ours()
    for name in ("requested_bytes", "in_use_bytes", "reserved_bytes", "allocations", "misses"):
        assert metrics[name] == true[name], (step, name)
    pool = agree(watch, but=("peak",) if "compiled" in sys.argv else ())
    assert pool.peak_in_use_bytes >= true["peak_in_use_bytes"]
assert (pool.gaps, pool.unattributed_bytes, pool.lower_bounds) == (0, 0, ())
gradients = sum(weights.grad.nbytes for weights in training.model.parameters())
sites = sites_of(watch)
roles = {role.name: role.requested_bytes for role in watch.breakdown("end").roles}
assert roles["gradient"] == gradients, roles
assert not [site for site in sites if site.startswith(("(", "<"))], sites
assert (watch.to_pandas().name == "optimizer step").sum() == 40
