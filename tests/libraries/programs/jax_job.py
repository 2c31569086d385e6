"""JAX's totals, lines, holders, leak and failure. With no GPU, the CPU's device poses as one."""

import resource
import sys
import time

import memviz
from tests.support.live import MiB, fails, here, pool_of, sites_of

watch = memviz.watch("jax")
import jax
import jax.numpy as jnp

assert not watch.summary().pools and not jax._src.xla_bridge.backends_are_initialized()
(device, *_), peak = jax.devices(), [0]
if device.platform == "cpu":
    resource.setrlimit(resource.RLIMIT_AS, (2**45, 2**45))  # Linux may grant any request

    def memory_stats(self):
        used = sum(array.nbytes for array in jax.live_arrays()) + 512
        peak[0] = max(peak[0], used)
        sizes = {"bytes_in_use": used, "peak_bytes_in_use": peak[0], "num_allocs": used // 512}
        return sizes | {"pool_bytes": 1024 * MiB, "bytes_limit": 1024 * MiB}

    type(device).memory_stats, type(device).platform = memory_stats, "gpu"

weights, made_at = jnp.ones((2048, 2048)).block_until_ready(), here()
step, kept = jax.jit(lambda x: x + 1), []
for _ in range(24):
    weights, leaks_at = step(weights).block_until_ready(), here()
    if sys.argv[1] == "leak":
        kept.append(weights)
    time.sleep(0.11)
pool, stats = pool_of(watch, "jax"), device.memory_stats()
ours = pool.in_use_bytes, pool.peak_in_use_bytes, pool.reserved_bytes, pool.limit_bytes
names = "bytes_in_use", "peak_bytes_in_use", "pool_bytes", "bytes_limit"
assert ours == tuple(map(stats.get, names)), (pool, stats)
assert (pool.hits, pool.requested_bytes, pool.lower_bounds) == (None, None, ())
assert sites_of(watch, "jax")[leaks_at].in_use_bytes == max(len(kept), 1) * 16 * MiB
findings = [(f.kind, f.site) for f in watch.summary().findings if f.pool == "jax"]
assert findings == [("leak", leaks_at)] * bool(kept), watch.summary()
holder = watch.holders()[0]
assert (holder.library, holder.shape, holder.size_bytes) == ("jax", (2048, 2048), 16 * MiB)
assert fails(ValueError, watch.what_if)

if not kept:
    make, fails_at = lambda: jnp.zeros((2**22, 2**22)).block_until_ready(), here()
    assert fails(jax.errors.JaxRuntimeError, make)
    first = watch.summary().findings[0]
    assert (first.kind, first.site, pool_of(watch, "jax").failures) == (
        "out_of_memory",
        fails_at,
        1,
    )
    assert first.figures["requested_bytes"] == 2**46, first
print(watch.summary())
watch.save(sys.argv[2])
assert pool_of(memviz.open(sys.argv[2]), "jax") == pool_of(watch, "jax")
late = memviz.watch("jax")
assert sites_of(late, "jax")["(before the watch)"].in_use_bytes >= 16 * MiB
