"""PyTorch fails on a request that JAX's idle pool would have had room for."""

import memviz
from tests.support.live import empty, fails

watch = memviz.watch()
import jax.numpy as jnp
import torch

jnp.ones(8).block_until_ready()
assert fails(torch.OutOfMemoryError, empty, torch.cuda.mem_get_info()[0] + 2**30)
first = watch.summary().findings[0]
assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in first.message, first.message
print(watch.summary())
